package session

import (
	"context"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator"
)

// Opener opens sessions. It holds what all the sessions of one command share.
type Opener struct {
	Settings *settings.Settings
	// Log is the logger of the server and the services that run in this process.
	Log zerolog.Logger
	// OnDiskFailure is called if a write to a store that this process has open fails. It should end the command.
	OnDiskFailure func(error)
}

// Remote returns a session that uses a connection to a server. Closing the session closes the connection.
func (o *Opener) Remote(conn *nats.Conn) *Session {
	s := &Session{opener: o}
	s.connect(Remote, conn)
	return s
}

// LockOrConnect returns a Guest session if another process serves the store, and otherwise a Locked session. The store need
// not exist.
func (o *Opener) LockOrConnect(ctx context.Context, store embedded.Store) (*Session, error) {
	lock, conn, err := store.LockOrConnect(ctx)
	if err != nil {
		return nil, err
	}
	s := &Session{opener: o, mode: Locked, store: store, lock: lock}
	if lock == nil {
		s.connect(Guest, conn)
	}
	return s, nil
}

// Read returns a Guest session if another process serves the store, and otherwise a Reading session. It resumes no run.
// If the store has been deleted, the error has the code api.CodeNotFound.
func (o *Opener) Read(ctx context.Context, store embedded.Store) (*Session, error) {
	s, err := o.LockOrConnect(ctx, store)
	if err != nil || s.mode == Guest {
		return s, err
	}
	if err := s.startReading(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Session) startReading(ctx context.Context) error {
	if !s.store.Exists() {
		return api.Errorf(api.CodeNotFound, "the store %s has just been deleted", s.store)
	}
	if err := s.openStore(ctx, Reading, ""); err != nil {
		return err
	}
	return s.host.Serve(ctx, s.host.Coordinator(coordinator.Config{Catalog: s.opener.Settings.Catalog, ReadOnly: true}))
}

// openStore starts a NATS server on the store of a Locked session, and creates the streams. It starts no service.
func (s *Session) openStore(ctx context.Context, mode Mode, listen string) error {
	o := s.opener
	host, err := s.lock.Open(embedded.HostConfig{
		Catalog: o.Settings.Catalog, Listen: listen, Log: o.Log, OnDiskFailure: o.OnDiskFailure, Scratch: s.copy != nil,
	})
	if err != nil {
		return err
	}
	s.host = host
	s.connect(mode, host.Conn)
	return host.Prepare(ctx, o.Settings.Store)
}

// InMemory starts a coordinator and the given services on a server that has no store. A nil clock means the real clock.
// InMemory sets the Catalog and the Store of cfg.
func (o *Opener) InMemory(
	ctx context.Context, clock clockwork.Clock, cfg coordinator.Config, services []embedded.Service,
) (*Session, error) {
	host, err := embedded.StartInMemory(embedded.HostConfig{Catalog: o.Settings.Catalog, Clock: clock, Log: o.Log})
	if err != nil {
		return nil, err
	}
	cfg.Catalog, cfg.Store = o.Settings.Catalog, store.Layout{Memory: true, LogSize: 1 << 40}
	err = host.Prepare(ctx, cfg.Store)
	if err == nil {
		err = host.Serve(ctx, append(services, host.Coordinator(cfg))...)
	}
	if err != nil {
		host.Close()
		return nil, err
	}
	s := &Session{opener: o, host: host}
	s.connect(InMemory, host.Conn)
	return s, nil
}

// Serve starts further services in a session that is Driving or InMemory.
func (s *Session) Serve(ctx context.Context, services ...embedded.Service) error {
	return s.host.Serve(ctx, services...)
}

// RepairStore sets aside the runs that damage to the store affects. A Locked session repairs the store in this process,
// and also returns the directories that hold copies of the damaged files. Any other session asks its coordinator.
func (s *Session) RepairStore(ctx context.Context) (_ *api.Repaired, backupDirs []string, _ error) {
	if s.mode != Locked {
		repaired, err := s.Repair(ctx)
		return repaired, nil, err
	}
	o := s.opener
	return s.lock.Repair(ctx, o.Settings.Store, embedded.HostConfig{Log: o.Log, OnDiskFailure: o.OnDiskFailure})
}
