package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services/coordinator"
)

// session is a way to a coordinator. That is on a server, or in another muster process that has the store open,
// or in this one, which then has the lock.
type session struct {
	*client.Client
	conn  *nats.Conn
	store embedded.Store // empty for a server
	lock  *embedded.Lock
	host  *embedded.Host
	// idle tells that the coordinator only reads: nothing drives the store's runs.
	idle bool
	// notice says why the command has run nothing, if there is more to say than that its run had ended.
	notice string
}

var (
	errNotFound = &api.Error{Code: api.CodeNotFound}
	errUpIsDown = errors.New("that run belongs to `muster up`, which is not running; start it, and the run goes on")
)

func (s *session) use(conn *nats.Conn) *session {
	s.conn, s.Client = conn, client.New(conn)
	return s
}

func (s *session) keepsNothing() bool { return s.host != nil && s.store == "" }

// shut stops what this process runs, but keeps the lock.
func (s *session) shut() {
	if s.host != nil {
		s.host.Close()
	} else if s.conn != nil {
		s.conn.Close()
	}
	s.host, s.conn = nil, nil
}

func (s *session) close() {
	if s.shut(); s.lock != nil {
		s.lock.Release()
		s.lock = nil
	}
}

// open reaches the coordinator that knows a run, without waking anything.
func (a *app) open(ctx context.Context, id string) (*session, error) {
	if a.settings.HasServer() {
		return a.dial(ctx)
	}
	for _, store := range []embedded.Store{embedded.RunStore(a.settings.Data, id), embedded.ServerStore(a.settings.Data)} {
		if store.Exists() {
			return a.read(ctx, store)
		}
	}
	return nil, api.Errorf(api.CodeNotFound,
		"there is no run %q under %s; for one on a server, set NATS_URL", id, a.settings.Data)
}

// reach connects to whoever serves a store, or else locks it and starts nothing yet.
func reach(ctx context.Context, store embedded.Store) (*session, error) {
	lock, conn, err := store.Reach(ctx)
	s := &session{store: store, lock: lock}
	if conn != nil {
		s.use(conn)
	}
	return s, err
}

// read is reach, with a coordinator that only reads if nobody serves the store.
func (a *app) read(ctx context.Context, store embedded.Store) (*session, error) {
	s, err := reach(ctx, store)
	switch {
	case err != nil || s.lock == nil:
	case !store.Exists():
		err = api.Errorf(api.CodeNotFound, "%s has just been deleted", store)
	default:
		s.idle = true
		err = a.host(ctx, s, "", nil)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// awaitOwner returns when the process that has the store open has let go of it.
func (s *session) awaitOwner(ctx context.Context) error {
	closed := s.conn.StatusChanged(nats.CLOSED)
	if s.conn.IsClosed() {
		return nil
	}
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(30 * time.Second):
		return fmt.Errorf("another process has %s open, although its run has ended", s.store)
	}
}

// host starts NATS on a locked store and, if the session is idle, a coordinator that only reads.
func (a *app) host(ctx context.Context, s *session, listen string, secure *tls.Config) (err error) {
	if a.isUps(s) && !s.idle && listen != "" {
		if err := s.lock.NoteSite(a.settings); err != nil {
			return err
		}
	}
	if s.host, err = s.lock.Open(a.settings.Catalog, listen, secure, a.log); err != nil {
		return err
	}
	s.use(s.host.Conn)
	if err := s.host.Prepare(ctx, a.settings.Store); err != nil || !s.idle {
		return err
	}
	return s.host.Serve(ctx, embedded.Coordinator(coordinator.Config{Catalog: a.settings.Catalog, ReadOnly: true}))
}

// drive makes this process the one that drives a locked store: it runs the coordinator and the named services.
// Whatever first publishes is taken before anything is decided.
func (a *app) drive(ctx context.Context, s *session, names []string, first func() error) error {
	if a.isUps(s) {
		return errUpIsDown
	}
	services, err := a.services(s.store, names)
	if err != nil {
		return err
	}
	// Workers come after the coordinator, which may first have to call some of their tasks off.
	if err := a.lead(ctx, s, first); err != nil {
		return err
	}
	return s.host.Serve(ctx, services...)
}

// lead is the part of drive that runs the coordinator.
func (a *app) lead(ctx context.Context, s *session, first func() error) error {
	s.shut()
	s.idle = false
	if err := a.host(ctx, s, "127.0.0.1:0", nil); err != nil {
		return err
	}
	if first != nil {
		if err := first(); err != nil {
			return err
		}
	}
	return s.host.Serve(ctx, embedded.Coordinator(coordinator.Config{Catalog: a.settings.Catalog, Store: a.settings.Store, Grace: a.settings.Grace}))
}

// services returns the named services. The model is the one that the store's run began with, unless another is set.
func (a *app) services(store embedded.Store, names []string) ([]embedded.Service, error) {
	if store.Exists() && slices.Contains(names, api.ModelService) {
		note, err := store.Note()
		if err != nil {
			return nil, err
		}
		a.settings.Model = cmp.Or(a.settings.Model, note.Model)
	}
	return embedded.Services(a.settings, names...)
}

// wake has this process drive a run that is interrupted, now or while it is being followed.
func (a *app) wake(ctx context.Context, s *session, id string) error {
	a.drives = true
	report, err := s.Get(ctx, id)
	if err != nil || !s.idle || report.Status.Final() {
		return err
	}
	if !a.isUps(s) && report.Status != api.Stopping { // which begins no change
		unfinished := slices.DeleteFunc(report.Stages, func(stage api.Stage) bool { return stage.Status.Final() })
		if err := a.refuseBesideUp(ctx, report, unfinished); err != nil {
			return err
		}
	}
	return a.drive(ctx, s, report.Services, nil)
}

// wakeUnlessDetached is wake for a command that may have --detach, with which this process could not see a run through.
func (a *app) wakeUnlessDetached(ctx context.Context, s *session, id string, detach bool) error {
	if !detach || a.isUps(s) {
		return a.wake(ctx, s, id)
	}
	report, err := s.Get(ctx, id)
	if err == nil && s.idle && !report.Status.Final() {
		return errDetachEmbedded
	}
	return err
}
