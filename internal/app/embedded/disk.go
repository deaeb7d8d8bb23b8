package embedded

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// diskCheckInterval is how often a host tests its disk and updates its checkpoint.
	diskCheckInterval = time.Second
	// minSpaceToOpen is the free space, in bytes, that opening a store requires. It is more than minSpaceToRun, so that a
	// store whose disk has filled up does not open only to fail again at its first commit.
	minSpaceToOpen = 256 << 10
	// minSpaceToRun is the free space, in bytes, below which a running host stops.
	minSpaceToRun = 16 << 10
)

// probeDisk writes and removes a file of the given size. It does not sync the file, because a full file system already
// fails the write.
func (s Store) probeDisk(size int) error {
	err := os.WriteFile(s.path("probe"), make([]byte, size), 0o600)
	_ = os.Remove(s.path("probe")) // the file may not have been created
	return err
}

// tryAgain is the advice to pass to writeError if the write failed before any run was under way.
const tryAgain = "try again"

// writeError returns the error for a failed write to the store. nextStep tells the user what to do after fixing the cause.
func (s Store) writeError(cause error, nextStep string) *api.Error {
	if descriptors.Exhausted(cause) {
		return api.Errorf(api.CodeUnavailable, "cannot write to the store %s: %s, and then %s",
			s, descriptors.Shortage(), nextStep)
	}
	shortCause := strings.ReplaceAll(cause.Error(), string(s)+string(filepath.Separator), "")
	return api.Errorf(api.CodeUnavailable,
		"cannot write to the store %s: %s. Make room on its disk or fix the disk, and then %s", s, shortCause, nextStep)
}

// diskFailed stops the host's services. After one failed write, NATS stores nothing more in the affected stream.
// A coordinator that kept running would get no reports from the workers, and would wrongly fail their targets.
func (h *Host) diskFailed(cause error) {
	nextStep := "start `muster up` again; its runs go on"
	if id := h.store.runID(); id != "" {
		nextStep = "resume the run: muster resume " + id
	}
	h.cancelDiskCtx(h.store.writeError(cause, nextStep))
}

// watchDisk keeps the checkpoint up to date until the host closes. If the disk fails, watchDisk reports the failure and
// stops the server.
func (h *Host) watchDisk() {
	ticker := time.NewTicker(diskCheckInterval)
	defer ticker.Stop()
	for h.ctx.Err() == nil {
		select {
		case <-h.ctx.Done():
		case <-ticker.C:
			h.checkDisk(h.ctx)
		}
	}
	cause := context.Cause(h.diskCtx)
	if cause == nil {
		return
	}
	h.fail(cause)
	if h.onDiskFailure != nil {
		h.onDiskFailure(cause)
	}
	h.broker.Stop()
}

func (h *Host) checkDisk(ctx context.Context) {
	// The probe is needed because NATS reports no error when it has no space to stage a commit.
	err := h.store.probeDisk(minSpaceToRun)
	if err == nil {
		err = h.updateCheckpoint(ctx, nil)
	}
	// Only a failed system call means that the disk has failed; a slow answer from NATS does not. Running out of file
	// descriptors is not a disk failure either, because it is temporary.
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.EMFILE && errno != syscall.ENFILE {
		h.diskFailed(err)
	}
}
