package embedded

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/natsserver/broker/files"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

const checkpointFile = "checkpoint.json"

// checkpoint records what a store's streams held, at most a second before the serving process ended. The next process
// compares the streams with the checkpoint to detect lost messages. The checkpoint is kept outside NATS, because NATS
// itself cannot tell that a stream has been deleted or truncated.
type checkpoint struct {
	// LastSeqs holds each stream's last sequence number. Every message up to that number had been synced.
	LastSeqs map[string]uint64 `json:"ends"`
	// Blocks lists, by stream, the numbers of the N.blk files that NATS has finished writing. The log stream is left out,
	// because purging a run deletes some of its files. The coordinator detects losses from the log by itself.
	Blocks map[string][]int `json:"blocks,omitempty"`
	// Metadata is a backup copy of store.json.
	Metadata []byte `json:"note"`
	// Damage lists the losses that `muster repair` has not dealt with yet. A loss is recorded here before any damaged
	// file is changed, and is reported to the services at every start.
	Damage []store.Damage `json:"damage,omitempty"`
	// BackupDirs are the directories that hold copies of the damaged files.
	BackupDirs []string `json:"kept,omitempty"`
}

// checkpointEnvelope is the content of checkpoint.json: a checkpoint and its CRC-32.
type checkpointEnvelope struct {
	State json.RawMessage `json:"state"`
	Sum   uint32          `json:"sum"`
}

var errBadCheckpoint = errors.New(checkpointFile + " is not valid JSON, or has a wrong checksum")

// readCheckpoint reads checkpoint.json. If the file does not exist, the checkpoint is empty.
func (s Store) readCheckpoint() (c checkpoint, _ error) {
	data, err := os.ReadFile(s.path(checkpointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, fmt.Errorf("open the store %s: %w", s, err)
	}
	var envelope checkpointEnvelope
	if err := json.Unmarshal(data, &envelope); err != nil || crc32.ChecksumIEEE(envelope.State) != envelope.Sum {
		return checkpoint{}, errBadCheckpoint
	}
	if err := json.Unmarshal(envelope.State, &c); err != nil {
		return checkpoint{}, errBadCheckpoint
	}
	return c, nil
}

// writeCheckpoint writes checkpoint.json if its content has changed. It writes nothing for a draft (a store that is not
// complete yet), because a draft's streams may still be replaced.
func (s Store) writeCheckpoint(c checkpoint) error {
	state, _ := json.Marshal(c) // cannot fail
	data, _ := json.Marshal(checkpointEnvelope{state, crc32.ChecksumIEEE(state)})
	if old, _ := os.ReadFile(s.path(checkpointFile)); bytes.Equal(old, data) || s.isDraft() {
		return nil
	}
	return s.writeFile(checkpointFile, data)
}

// writeFile replaces one of the store's files atomically, and syncs the change so that it survives a power cut.
func (s Store) writeFile(name string, data []byte) error {
	if err := renameio.WriteFile(s.path(name), data, 0o600, renameio.WithTempDir(string(s))); err != nil {
		return err
	}
	return syncFile(string(s))
}

// aroundSweep calls sweep, which deletes old objects. The checkpoint lists the block files that must exist, so
// aroundSweep first removes the object stores' files from that list. Otherwise, after a kill during the sweep, the next
// process would report the deleted files as lost.
func (h *Host) aroundSweep(sweep func() error) error {
	h.checkpointLock.Lock()
	defer h.checkpointLock.Unlock()
	maps.DeleteFunc(h.checkpoint.Blocks, func(stream string, _ []int) bool { return isObjectStore(stream) })
	if err := h.store.writeCheckpoint(h.checkpoint); err != nil {
		return err
	}
	return sweep()
}

func isObjectStore(stream string) bool { return strings.HasPrefix(stream, "OBJ_") }

// updateCheckpoint records each stream's last sequence, and the block files that NATS has finished writing. If change is
// not nil, it is called to edit the checkpoint before the file is written.
func (h *Host) updateCheckpoint(ctx context.Context, change func(*checkpoint)) error {
	h.checkpointLock.Lock()
	defer h.checkpointLock.Unlock()
	lastSeqs := map[string]uint64{}
	for _, name := range append(slices.Clone(dataStreams), api.StreamMarks, api.StreamHistory) {
		stream, err := h.coordinatorJS.Stream(ctx, name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			continue // an admin has deleted the stream
		}
		if err == nil {
			info := stream.CachedInfo()
			lastSeqs[name] = info.State.LastSeq
			// The last message may belong to a batch that is still being written. Reading the message blocks until the
			// batch is synced.
			if info.Config.AllowAtomicPublish && lastSeqs[name] > h.checkpoint.LastSeqs[name] {
				_, err = stream.GetMsg(ctx, lastSeqs[name])
			}
		}
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return fmt.Errorf("read the last sequence of the stream %s: %w", name, err)
		}
	}
	blocks := map[string][]int{}
	for _, name := range dataStreams {
		full, err := files.FullBlocks(broker.StreamDir(string(h.store), name))
		if err != nil {
			return err
		}
		if len(full) > 0 && name != api.StreamLog {
			blocks[name] = full
		}
	}
	// After a failed write, the sequences that NATS reports may include messages that never reached the disk.
	if cause := context.Cause(h.diskCtx); cause != nil {
		return cause
	}
	h.checkpoint.LastSeqs, h.checkpoint.Blocks = lastSeqs, blocks
	if change != nil {
		change(&h.checkpoint)
	}
	return h.store.writeCheckpoint(h.checkpoint)
}
