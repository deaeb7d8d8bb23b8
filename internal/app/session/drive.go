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
// reads that command before it decides anything, so the run starts no new work.
func (s *Session) DriveToCancel(ctx context.Context, workers []string, runID string) error {
	return s.drive(ctx, s.opener.availableWorkers(workers), func() error {
		body, _ := json.Marshal(api.RunRequest{Run: runID}) // cannot fail
		_, err := s.host.JetStream().Publish(ctx, api.CommandCancel, body)
		return err
	})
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
	cfg := coordinator.Config{Catalog: settings.Catalog, Store: settings.Store, Grace: settings.Grace}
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
