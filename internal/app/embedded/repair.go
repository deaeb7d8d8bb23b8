package embedded

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services/coordinator"
)

// completeRepairCommand appends the run's id to an error that advises `muster repair`. Without the id, that command
// would repair the store of `muster up`. Any other error is returned as it is.
func (s Store) completeRepairCommand(err error) error {
	apiErr, ok := errors.AsType[*api.Error](err)
	advisesRepair := ok && apiErr.Code == api.CodeStoreDamaged && strings.HasSuffix(apiErr.Message, "muster repair")
	if !advisesRepair || s.runID() == "" {
		return err
	}
	return api.Errorf(apiErr.Code, "%s %s", apiErr.Message, s.runID())
}

// Repairable is like Exists, but is also true for a store that has lost its store.json and still has its checkpoint.
func (s Store) Repairable() bool {
	_, err := os.Stat(s.path(checkpointFile))
	return s.Exists() || (err == nil && !s.isDraft())
}

// Repair makes a damaged store usable again, by ending the runs that the damage affects (they are "set aside"). It starts
// no worker, and advances no run. backupDirs are the directories that hold copies of the damaged files.
func (l *Lock) Repair(
	ctx context.Context, layout store.Layout, cfg HostConfig,
) (_ *api.Repaired, backupDirs []string, _ error) {
	restored, err := l.restoreMetadata()
	if err != nil {
		return nil, nil, l.writeError(err, tryAgain)
	}
	h, err := l.Open(cfg)
	if err != nil {
		return nil, nil, err
	}
	defer h.Close()
	if err := h.ensureStreams(ctx, layout); err != nil {
		return nil, nil, err
	}
	err = h.Serve(ctx, h.Coordinator(coordinator.Config{ReadOnly: true}))
	if err != nil && !errors.Is(err, &api.Error{Code: api.CodeStoreDamaged}) {
		return nil, nil, err
	}
	repaired, err := client.New(h.Conn).Repair(ctx)
	if err != nil {
		return nil, nil, err
	}
	if restored && repaired.Cause == "" {
		repaired.Cause = metadataFile + " was damaged or missing, and is restored from its copy"
	}
	err = h.updateCheckpoint(ctx, func(c *checkpoint) {
		backupDirs = c.BackupDirs
		c.BackupDirs, c.Damage = nil, nil
	})
	return repaired, backupDirs, err
}

// restoreMetadata restores store.json from its copy in the checkpoint, if the file is missing, or if one changed byte has
// made it unreadable. Open, in contrast, leaves store.json alone if the file is missing or names a newer version, since
// the operator may have intended either.
func (l *Lock) restoreMetadata() (restored bool, _ error) {
	saved, _ := l.readCheckpoint() // without a checkpoint, there is no copy to restore
	if _, err := l.Metadata(); err == nil || saved.Metadata == nil {
		return false, nil
	}
	data, _ := os.ReadFile(l.path(metadataFile))
	if l.Exists() && !differInOneByte(data, saved.Metadata) {
		return false, nil
	}
	return true, l.writeFile(metadataFile, saved.Metadata)
}

// Check returns the error that would keep `muster up` or a run from using the store: damage, or a disk that cannot be
// written. It returns nil if the store is healthy or does not exist.
//
// If no process serves the store, Check opens it, which backs up and fixes any damaged files. Check advances no run.
func (s Store) Check(ctx context.Context, layout store.Layout, cfg HostConfig) error {
	if !s.Exists() {
		return nil
	}
	lock, conn, err := s.LockOrConnect(ctx)
	if err != nil {
		return err
	}
	if lock == nil {
		defer conn.Close()
		_, err = client.New(conn).Runs(ctx)
		return s.completeRepairCommand(err)
	}
	defer lock.Release()
	h, err := lock.Open(cfg)
	if err != nil {
		return err
	}
	defer h.Close()
	if err := h.Prepare(ctx, layout); err != nil {
		return err
	}
	return h.Serve(ctx, h.Coordinator(coordinator.Config{ReadOnly: true}))
}
