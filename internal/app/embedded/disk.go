package embedded

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/natsserver/broker/files"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// watchEvery is how often a host tries its disk and writes its checkpoint.
	watchEvery = time.Second
	// A store is opened only on a disk that takes roomToStart, so that it does not fail again at its first commit.
	roomToStart = 256 << 10
	roomToGoOn  = 16 << 10
)

// tryDisk writes and removes a file. It is not synced: a file system that has no room says so at the write.
func (s Store) tryDisk(size int) error {
	err := os.WriteFile(s.path("probe"), make([]byte, size), 0o600)
	_ = os.Remove(s.path("probe")) // if it was made
	return err
}

// runID returns the id of the run that a store was made for, or "" for the store of `muster up`.
func (s Store) runID() string {
	if parent, id := filepath.Split(string(s)); filepath.Base(parent) == "runs" {
		return id
	}
	return ""
}

// unwritable returns the refusal for a store whose disk has failed a write.
func (s Store) unwritable(cause error, next string) *api.Error {
	if descriptors.Exhausted(cause) {
		return api.Errorf(api.CodeUnavailable, "cannot write to the store %s: %s, and then %s", s, descriptors.Shortage(), next)
	}
	return api.Errorf(api.CodeUnavailable, "cannot write to the store %s: %s. Make room on its disk or mend it, and then %s",
		s, strings.ReplaceAll(cause.Error(), string(s)+string(filepath.Separator), ""), next)
}

type abortKey struct{}

// WithAbort returns a context for Host.Prepare. If that host's disk fails later, abort gets the cause, so that the
// caller need not wait for answers that cannot come.
func WithAbort(ctx context.Context, abort context.CancelCauseFunc) context.Context {
	return context.WithValue(ctx, abortKey{}, abort)
}

// diskFailed ends the host's work. After one failed write NATS stores nothing more in that stream, and a coordinator
// that went on would take the workers' silence for the hosts' fault.
func (h *Host) diskFailed(cause error) {
	next := "start `muster up` again; its runs go on"
	if id := h.store.runID(); id != "" {
		next = "take the run on: muster resume " + id
	}
	h.failDisk(h.store.unwritable(cause, next))
}

// watch keeps the checkpoint up to date, and stops everything when the disk fails.
func (h *Host) watch(ctx context.Context) {
	abort, _ := ctx.Value(abortKey{}).(context.CancelCauseFunc)
	h.services.Go(func() {
		ticker := time.NewTicker(watchEvery)
		defer ticker.Stop()
		for h.ctx.Err() == nil {
			select {
			case <-h.ctx.Done():
			case <-ticker.C:
				h.lookAtDisk(h.ctx)
			}
		}
		if cause := context.Cause(h.disk); cause != nil {
			if h.fail(cause); abort != nil {
				abort(cause)
			}
			h.broker.Stop()
		}
	})
}

func (h *Host) lookAtDisk(ctx context.Context) {
	err := h.store.tryDisk(roomToGoOn) // NATS says nothing when it has no room to stage a commit
	if err == nil {
		err = h.updateCheckpoint(ctx, nil)
	}
	// A lack of descriptors passes, and a slow answer of NATS is no fault of the disk.
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.EMFILE && errno != syscall.ENFILE {
		h.diskFailed(err)
	}
}

// aroundSweep keeps the blocks of objects out of the checkpoint while a sweep may delete some. A kill just then would
// otherwise make them look lost.
func (h *Host) aroundSweep(sweep func() error) error {
	h.checkpointLock.Lock()
	defer h.checkpointLock.Unlock()
	maps.DeleteFunc(h.checkpoint.Blocks, func(stream string, _ []int) bool { return holdsObjects(stream) })
	if err := h.store.writeCheckpoint(h.checkpoint); err != nil {
		return err
	}
	return sweep()
}

func holdsObjects(stream string) bool { return strings.HasPrefix(stream, "OBJ_") }

// updateCheckpoint records where the streams end. change, if not nil, changes more.
func (h *Host) updateCheckpoint(ctx context.Context, change func(*checkpoint)) error {
	h.checkpointLock.Lock()
	defer h.checkpointLock.Unlock()
	ends := map[string]uint64{}
	for _, name := range append(slices.Clone(dataStreams), api.StreamMarks) {
		stream, err := h.own.Stream(ctx, name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			continue // an admin has deleted it
		}
		if err == nil {
			info := stream.CachedInfo()
			// That end may lie in a batch that is still being written. A read waits until the batch is synced.
			if ends[name] = info.State.LastSeq; info.Config.AllowAtomicPublish && ends[name] > h.checkpoint.Ends[name] {
				_, err = stream.GetMsg(ctx, ends[name])
			}
		}
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return fmt.Errorf("find the end of %s: %w", name, err)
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
	if cause := context.Cause(h.disk); cause != nil { // NATS may count messages that it could not write
		return cause
	}
	if h.checkpoint.Ends, h.checkpoint.Blocks = ends, blocks; change != nil {
		change(&h.checkpoint)
	}
	return h.store.writeCheckpoint(h.checkpoint)
}
