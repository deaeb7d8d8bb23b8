package files_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/natsserver/broker/files"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

var config = jetstream.StreamConfig{Name: api.StreamLog, Subjects: []string{"muster.>"}, AllowAtomicPublish: true}

// disk is a store directory with one stream. A real NATS server writes and reads it.
type disk struct {
	t   testing.TB
	dir string
}

func (d disk) path(names ...string) string {
	return filepath.Join(append([]string{broker.StreamDir(d.dir, config.Name)}, names...)...)
}

func (d disk) serve(cfg jetstream.StreamConfig, use func(jetstream.JetStream, jetstream.Stream)) {
	server, err := broker.Start(broker.Config{Dir: d.dir})
	require.NoError(d.t, err)
	defer server.Stop()
	conn, err := server.Connect(access.Admin)
	require.NoError(d.t, err)
	defer conn.Close()
	js, _ := jetstream.New(conn)
	stream, err := js.CreateOrUpdateStream(d.t.Context(), cfg)
	require.NoError(d.t, err)
	use(js, stream)
}

// messages starts NATS on the store, and returns each of the stream's messages as "sequence subject body".
func (d disk) messages() (all []string) {
	d.serve(config, func(_ jetstream.JetStream, stream jetstream.Stream) {
		for sequence := range stream.CachedInfo().State.LastSeq {
			if m, err := stream.GetMsg(d.t.Context(), sequence+1); !errors.Is(err, jetstream.ErrMsgNotFound) {
				require.NoError(d.t, err)
				all = append(all, fmt.Sprintf("%d %s %s", m.Sequence, m.Subject, m.Data))
			}
		}
	})
	return all
}

func (d disk) check() *files.Stream {
	s, err := files.Check(d.path())
	require.NoError(d.t, err)
	return s
}

func (d disk) write(data []byte, names ...string) {
	require.NoError(d.t, os.WriteFile(d.path(names...), data, 0o600))
}

func (d disk) block() []byte {
	data, err := os.ReadFile(d.path("msgs", "1.blk"))
	require.NoError(d.t, err)
	return data
}

// small creates a store with three writes: a command, a batch of three messages, and a cursor. ends holds the size of the
// block file after each write.
func small(t *testing.T) (d disk, ends []int) {
	d = disk{t, t.TempDir()}
	d.serve(config, func(js jetstream.JetStream, _ jetstream.Stream) {
		for _, subjects := range [][]string{{api.CommandCancel}, {"muster.a", "muster.b", "muster.c"}, {store.CursorSubject}} {
			var batch []*nats.Msg
			for _, subject := range subjects {
				batch = append(batch, &nats.Msg{Subject: subject, Data: []byte(`{"run":"job"}`)})
			}
			_, err := store.Append(t.Context(), js, batch)
			require.NoError(t, err)
			ends = append(ends, len(d.block()))
		}
	})
	return d, ends
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	t.Parallel()
	d, _ := small(t)
	whole := d.block()
	var corrected int
	for bit := range len(whole) * 8 {
		flipped := slices.Clone(whole)
		flipped[bit/8] ^= 1 << (bit % 8)
		d.write(flipped, "msgs", "1.blk")
		if s := d.check(); len(s.Losses) == 0 {
			corrected++
			require.NotEmpty(t, s.Flaws, "bit %d", bit)
			require.NoError(t, s.Repair())
			require.Equal(t, whole, d.block(), "bit %d", bit)
		}
	}
	assert.Greater(t, corrected, 3*32, "the lengths of three messages' headers, and some of the subjects'")
}

func TestMendingLosesOnlyTheBadRecord(t *testing.T) {
	t.Parallel()
	d, ends := small(t)
	before, data := d.messages(), d.block()
	data[ends[0]-10] ^= 1
	d.write(data, "msgs", "1.blk")
	s := d.check()
	assert.Equal(t, []string{"1.blk is unreadable at byte 0"}, s.Losses)
	assert.Contains(t, s.Affected(), d.path("msgs", "1.blk"))
	assert.Equal(t, data, d.block(), "a check changes nothing")
	require.NoError(t, s.Repair())
	assert.Empty(t, d.check().Losses)
	assert.Equal(t, before[1:], d.messages())
}

func TestAWriteThatWasCutShortIsNoDamageAndLeavesWholeCommits(t *testing.T) {
	t.Parallel()
	d, ends := small(t)
	before, whole := d.messages(), d.block()
	for size := range len(whole) {
		require.NoError(t, errors.Join(os.RemoveAll(d.path("msgs")), os.Mkdir(d.path("msgs"), 0o700)))
		d.write(whole[:size], "msgs", "1.blk")
		commits, _ := slices.BinarySearch(ends, size+1)
		s := d.check()
		require.Empty(t, append(s.Losses, s.Flaws...), size)
		require.Equal(t, []uint64{0, 1, 4}[commits], s.Last, size)
		if size%40 == 1 {
			require.NoError(t, s.Repair())
			require.ElementsMatch(t, before[:s.Last], d.messages(), size)
		}
	}
	d.write(append(whole, make([]byte, 4096)...), "msgs", "1.blk")
	assert.Empty(t, d.check().Losses, "a file that has grown without its data")
}

func TestDamagedSettingsLoseNoMessage(t *testing.T) {
	t.Parallel()
	d, _ := small(t)
	before := d.messages()
	d.serve(config, func(_ jetstream.JetStream, stream jetstream.Stream) {
		_, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "theirs"})
		require.NoError(t, err)
	})
	require.Empty(t, d.check().Flaws)
	for name, damage := range map[string]func(){
		"changed":  func() { d.write([]byte(`{"name":"other"}`), "meta.inf") },
		"deleted":  func() { require.NoError(t, os.Remove(d.path("meta.sum"))) },
		"consumer": func() { d.write([]byte(`{"durable_namd":"theirs"}`), "obs", "theirs", "meta.inf") },
	} {
		damage()
		s := d.check()
		assert.Len(t, s.Flaws, 1, name)
		require.NoError(t, s.Repair())
		assert.Equal(t, before, d.messages(), name)
		assert.Empty(t, d.check().Flaws, name)
	}
}

// Check must never report damage in files that NATS wrote normally. It must also agree with NATS on the stream's last
// sequence number.
func TestWhateverNATSWritesIsWhole(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		random, d, cfg := rand.New(rand.NewPCG(seed, 0)), disk{t, t.TempDir()}, config
		cfg.MaxBytes = 120_000 // at this limit, NATS uses its smallest block size
		cfg.MaxMsgsPerSubject = []int64{-1, 1, -1}[seed%3]
		cfg.MaxAge = []time.Duration{0, 0, 100 * time.Millisecond}[seed%3]
		for range 3 {
			d.serve(cfg, func(js jetstream.JetStream, stream jetstream.Stream) {
				for step := range 40 {
					ctx, subject := t.Context(), fmt.Sprint("muster.", random.IntN(4))
					message := func() *nats.Msg {
						return &nats.Msg{Subject: subject, Data: bytes.Repeat([]byte("x"), random.IntN(20_000))}
					}
					last := stream.CachedInfo().State.LastSeq
					// Errors from purges and deletions are ignored, since there may be nothing to delete.
					switch random.IntN(12) {
					case 0:
						_ = stream.Purge(ctx)
					case 1:
						_ = stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
					case 2:
						_ = stream.Purge(ctx, jetstream.WithPurgeSequence(last+uint64(random.IntN(2))))
					case 3:
						_ = stream.DeleteMsg(ctx, last)
					case 4:
						_ = stream.SecureDeleteMsg(ctx, last-uint64(random.IntN(2)))
					default:
						_, err := store.Append(ctx, js, []*nats.Msg{message(), message(), message()}[random.IntN(3):])
						require.NoError(t, err)
					}
					info, err := stream.Info(ctx)
					require.NoError(t, err)
					if cfg.MaxAge == 0 { // with MaxAge, NATS could expire messages during the check
						s := d.check()
						require.Empty(t, append(s.Losses, s.Flaws...), "seed %d, step %d", seed, step)
						require.Equal(t, info.State.LastSeq, s.Last, "seed %d, step %d", seed, step)
					}
				}
			})
			s := d.check()
			require.Empty(t, append(s.Losses, s.Flaws...), seed)
			d.serve(cfg, func(_ jetstream.JetStream, stream jetstream.Stream) {
				require.Equal(t, stream.CachedInfo().State.LastSeq, s.Last, seed)
			})
		}
	}
}

func BenchmarkCheckingALogOfOneGiB(b *testing.B) {
	d := disk{b, b.TempDir()}
	var size uint64
	d.serve(config, func(js jetstream.JetStream, stream jetstream.Stream) {
		for size < 1<<30 {
			batch := make([]*nats.Msg, store.BatchMessages)
			for i := range batch {
				batch[i] = &nats.Msg{Subject: "muster.run.job.ended", Data: bytes.Repeat([]byte("x"), 400)}
			}
			_, err := store.Append(b.Context(), js, batch)
			require.NoError(b, err)
			info, err := stream.Info(b.Context())
			require.NoError(b, err)
			size = info.State.Bytes
		}
	})
	b.SetBytes(int64(size))
	for b.Loop() {
		require.Empty(b, d.check().Losses)
	}
}
