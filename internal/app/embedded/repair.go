package embedded

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services/coordinator"
)

// withRun makes the refusal of a damaged store show the command that repairs this store.
func (s Store) withRun(err error) error {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || refusal.Code != api.CodeStoreDamaged || s.runID() == "" || !strings.HasSuffix(refusal.Message, "muster repair") {
		return err
	}
	return api.Errorf(refusal.Code, "%s %s", refusal.Message, s.runID())
}

// Repairable tells whether there is a store, even one that has lost its store.json.
func (s Store) Repairable() bool {
	_, err := os.Stat(s.path(checkpointFile))
	return err == nil && !s.isDraft() || s.Exists()
}

// Repair sets aside the runs that damage to the store affects. No worker runs, and no other run goes on.
// It also returns the directories that hold the damaged files.
func (l *Lock) Repair(ctx context.Context, layout store.Layout, log zerolog.Logger) (*api.Repaired, []string, error) {
	restored, err := l.restoreNote()
	if err != nil {
		return nil, nil, l.unwritable(err, tryAgain)
	}
	h, err := l.Open(nil, "", nil, log)
	if err != nil {
		return nil, nil, err
	}
	defer h.Close()
	if err := h.layOut(ctx, layout); err != nil {
		return nil, nil, err
	}
	err = h.Serve(ctx, Coordinator(coordinator.Config{ReadOnly: true}))
	if err != nil && !errors.Is(err, &api.Error{Code: api.CodeStoreDamaged}) {
		return nil, nil, err
	}
	repaired, err := client.New(h.Conn).Repair(ctx)
	if err != nil {
		return nil, nil, err
	}
	if restored && repaired.Cause == "" {
		repaired.Cause = noteFile + " was damaged or missing, and is restored from its copy"
	}
	var kept []string
	err = h.updateCheckpoint(ctx, func(c *checkpoint) { kept, c.Kept, c.Damage = c.Kept, nil, nil })
	return repaired, kept, err
}

// restoreNote undoes the damage to store.json that Open cannot tell from somebody's intention.
func (l *Lock) restoreNote() (bool, error) {
	saved, _ := l.readCheckpoint() // without one there is nothing to restore
	data, _ := os.ReadFile(l.path(noteFile))
	if _, err := l.Note(); err == nil || saved.Note == nil || l.Exists() && !differInOneByte(data, saved.Note) {
		return false, nil
	}
	return true, l.writeFile(noteFile, saved.Note)
}

// Examine returns what would keep `muster up` or a run from using the store: damage, or a disk that takes no writes.
// It is nil for a store that is well or has not been made. Like any command that reads a store that nobody serves, it
// checks the files, and keeps and reports those that are damaged. No run goes on.
func (s Store) Examine(ctx context.Context, layout store.Layout) error {
	if !s.Exists() {
		return nil
	}
	lock, conn, err := s.Reach(ctx)
	if err != nil {
		return err
	}
	if lock == nil {
		defer conn.Close()
		_, err = client.New(conn).Runs(ctx)
		return s.withRun(err)
	}
	defer lock.Release()
	h, err := lock.Open(nil, "", nil, zerolog.Nop())
	if err != nil {
		return err
	}
	defer h.Close()
	if err := h.Prepare(ctx, layout); err != nil {
		return err
	}
	return h.Serve(ctx, Coordinator(coordinator.Config{ReadOnly: true}))
}
