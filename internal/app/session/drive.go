package session

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator"
)

// ErrUpNotRunning is the error for an attempt to drive the store of `muster up`. Only `muster up` may drive that store.
var ErrUpNotRunning = errors.New("that run belongs to `muster up`, which is not running; start it, and the run goes on")

// Drive starts the coordinator and the named workers on the store of a Locked or Reading session. The session becomes
// Driving, and the store's run advances.
func (s *Session) Drive(ctx context.Context, workers []string) error {
	return s.drive(ctx, workers, nil)
}

// DriveToCancel is like Drive, but publishes a command to cancel the run before the coordinator starts. The coordinator
// reads that command before it decides anything, so only the targets that are inside a block start new work.
func (s *Session) DriveToCancel(ctx context.Context, workers []string, cancel api.CancelRequest) error {
	return s.drive(ctx, s.opener.availableWorkers(workers), func() error { return s.publish(ctx, api.CommandCancel, cancel) })
}

// PauseInterrupted pauses the run of a Reading session. It starts a coordinator just long enough to store the pause, and
// starts no worker. The session is Reading again afterwards.
func (s *Session) PauseInterrupted(ctx context.Context, pause api.SteerRequest) error {
	if s.UsesUpStore() {
		return ErrUpNotRunning
	}
	publishPause := func() error { return s.publish(ctx, api.CommandPause, pause) }
	if err := s.startCoordinator(ctx, publishPause); err != nil {
		return err
	}
	// A published command gets no answer. The same request returns once the pause is stored, or says why it was refused.
	if _, err := s.PauseWith(ctx, pause); err != nil {
		return err
	}
	return s.StopDriving(ctx)
}

// StopDriving stops the services of a Driving session, which becomes Reading.
func (s *Session) StopDriving(ctx context.Context) error {
	s.disconnect()
	return s.startReading(ctx)
}

// publish stores a command for the coordinator.
func (s *Session) publish(ctx context.Context, subject string, command any) error {
	body, _ := json.Marshal(command) // cannot fail: a command holds only plain values
	_, err := s.host.JetStream().Publish(ctx, subject, body)
	return err
}

func (s *Session) drive(ctx context.Context, workers []string, beforeCoordinator func() error) error {
	if s.UsesUpStore() {
		return ErrUpNotRunning
	}
	services, err := s.opener.workerServices(s.store, workers)
	if err != nil {
		return err
	}
	// The coordinator starts before the workers, because it may have to withdraw some of their tasks first.
	if err := s.startCoordinator(ctx, beforeCoordinator); err != nil {
		return err
	}
	return s.host.Serve(ctx, services...)
}

// startCoordinator opens the store with a port for guests, calls beforeCoordinator unless it is nil, and then starts the
// coordinator. It starts no worker.
func (s *Session) startCoordinator(ctx context.Context, beforeCoordinator func() error) error {
	s.disconnect()
	if err := s.openStore(ctx, Driving, "127.0.0.1:0"); err != nil {
		return err
	}
	if beforeCoordinator != nil {
		if err := beforeCoordinator(); err != nil {
			return err
		}
	}
	settings := s.opener.Settings
	cfg := coordinator.Config{Catalog: settings.Catalog, Store: settings.Store, Grace: settings.Grace, OneUser: true}
	return s.host.Serve(ctx, s.host.Coordinator(cfg))
}

// availableWorkers loads the outside workers if a run needs any, and leaves out those that are missing. A run must be
// cancellable without them.
func (o *Opener) availableWorkers(workers []string) []string {
	isUnknown := func(name string) bool {
		service, _ := embedded.SplitWorkerName(name)
		_, known := o.Settings.Catalog.Worker(service)
		return !known
	}
	if slices.ContainsFunc(workers, isUnknown) {
		if err := o.Settings.LoadOutside(); err != nil {
			o.Log.Warn().Err(err).Msg("cancelling without the outside workers")
		}
	}
	return slices.DeleteFunc(slices.Clone(workers), isUnknown)
}

// workerServices returns the named workers, ready to serve the store. If the workers need a model and the settings name
// none, it sets the settings' model to the one that the store's run was started with.
func (o *Opener) workerServices(store embedded.Store, workers []string) ([]embedded.Service, error) {
	if store.Exists() && slices.Contains(workers, api.ModelService) {
		metadata, err := store.Metadata()
		if err != nil {
			return nil, err
		}
		o.Settings.Model = cmp.Or(o.Settings.Model, metadata.Model)
	}
	return embedded.Workers(o.Settings, workers...)
}

// DeleteStore stops whatever this process runs on the store, and deletes the store. The session must hold the lock.
// Only Close is useful afterwards.
func (s *Session) DeleteStore() error {
	s.disconnect()
	return s.lock.Delete()
}
