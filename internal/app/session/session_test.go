package session_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services"
)

const endlessPlan = "targets: {all: [a]}\nstages: [{name: w, action: event.wait, targets: all, with: {event: done}}]"

func newOpener(t *testing.T) *session.Opener {
	noEnv := func(string) (string, bool) { return "", false }
	loaded, err := settings.Load(services.Catalog(), map[string]string{"data": t.TempDir()}, noEnv)
	require.NoError(t, err)
	return &session.Opener{Settings: loaded}
}

// This test comes first, so that the other tests run while the server's reply timer runs out. See broker.Config.Scratch.
func TestTheServerOfAClosedCopyLeavesMemory(t *testing.T) {
	opener := newOpener(t)
	s, err := opener.Peek(t.Context(), interrupted(t, opener))
	require.NoError(t, err)
	_, err = s.Get(t.Context(), "job")
	require.NoError(t, err)
	conn := weak.Make(s.Conn()) // the server refers to its host, and the host to this connection
	s.Close()
	t.Parallel()
	assert.Eventually(t, func() bool {
		dropStoppedTimers()
		runtime.GC()
		return conn.Value() == nil
	}, time.Minute, 500*time.Millisecond) // NATS's default reply timer takes two minutes
}

// dropStoppedTimers makes Go forget the timers that have been stopped. Go keeps such a timer, and all that its function
// refers to, until more than a quarter of a processor's timers are stopped. The other servers in this process leave many
// timers running, so that may never happen by itself.
func dropStoppedTimers() {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	timers := make([]*time.Timer, 10_000)
	for i := range timers {
		timers[i] = time.AfterFunc(time.Hour, func() {})
	}
	for _, timer := range timers {
		timer.Stop()
	}
	runtime.Gosched()
}

func TestModesFollowTheLock(t *testing.T) {
	ctx, opener := t.Context(), newOpener(t)
	store := embedded.RunStore(opener.Settings.Data, "job")
	owner, _, err := opener.StartInNewStore(ctx, "job", nil, func(s *session.Session) (*api.Started, error) {
		return s.Start(ctx, api.StartRequest{ID: "job", Plan: client.Plan([]byte(endlessPlan))})
	})
	require.NoError(t, err)
	defer owner.Close()
	assert.Equal(t, session.Driving, owner.Mode())

	guest, err := opener.Read(ctx, store)
	require.NoError(t, err)
	defer guest.Close()
	assert.Equal(t, session.Guest, guest.Mode())
	owner.Close()
	assert.Equal(t, session.Closed, owner.Mode())
	require.NoError(t, guest.AwaitOwnerExit(ctx))
	_, err = guest.Get(ctx, "job")
	assert.True(t, guest.OwnerLeft(err), err)

	reader, err := opener.Read(ctx, store)
	require.NoError(t, err)
	defer reader.Close()
	assert.Equal(t, session.Reading, reader.Mode())
	report, err := reader.Get(ctx, "job")
	require.NoError(t, err)
	assert.True(t, reader.IsInterrupted(report))
	require.NoError(t, reader.Drive(ctx, report.Services))
	assert.Equal(t, session.Driving, reader.Mode())
	assert.False(t, reader.IsInterrupted(report))
}

func TestANewStoreIsDeletedOnlyIfItsRunWasRefused(t *testing.T) {
	for failure, kept := range map[error]bool{
		api.Errorf(api.CodeBadPlan, "refused"):       false,
		api.Errorf(api.CodeUnavailable, "no answer"): true,
		context.Canceled: true,
	} {
		opener := newOpener(t)
		start := func(*session.Session) (*api.Started, error) { return nil, failure }
		_, _, err := opener.StartInNewStore(t.Context(), "job", nil, start)
		require.ErrorIs(t, err, failure)
		assert.Equal(t, kept, embedded.RunStore(opener.Settings.Data, "job").Exists(), failure)
	}
}

// interrupted returns the store of a run that no process drives.
func interrupted(t *testing.T, opener *session.Opener) embedded.Store {
	owner, _, err := opener.StartInNewStore(t.Context(), "job", nil, func(s *session.Session) (*api.Started, error) {
		return s.Start(t.Context(), api.StartRequest{ID: "job", Plan: client.Plan([]byte(endlessPlan))})
	})
	require.NoError(t, err)
	owner.Close()
	return owner.Store()
}

func TestOnlyAbandonedCopiesAreDeleted(t *testing.T) {
	opener, temporary := newOpener(t), t.TempDir()
	store := interrupted(t, opener)
	t.Setenv("TMPDIR", temporary)
	s, err := opener.Peek(t.Context(), store)
	require.NoError(t, err)
	defer s.Close()
	abandoned, foreign := filepath.Join(temporary, "muster-copy-1"), filepath.Join(temporary, "muster-copy-of-mine")
	for _, dir := range []string{abandoned, foreign} {
		require.NoError(t, os.MkdirAll(filepath.Join(dir, "runs"), 0o700))
	}
	embedded.DeleteAbandonedCopies()
	assert.NoDirExists(t, abandoned)
	assert.DirExists(t, foreign)
	assert.True(t, s.Store().Exists(), "the copy that is in use")
}
