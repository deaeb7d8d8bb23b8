package session

import (
	"cmp"
	"context"
	"errors"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/pkg/api"
)

// StartInNewStore creates the store of a new run, drives it with the named workers, and calls start to submit the run.
// If another process has created the store in the meantime, start gets a session for that store instead.
//
// If the run has certainly not started, a store that this call created is deleted again.
func (o *Opener) StartInNewStore(
	ctx context.Context, runID string, workers []string, start func(*Session) (*api.Started, error),
) (*Session, *api.Started, error) {
	store := embedded.RunStore(o.Settings.Data, runID)
	// Report missing settings before anything is written to the disk.
	if _, err := o.workerServices(store, workers); err != nil {
		return nil, nil, err
	}
	s, err := o.LockOrConnect(ctx, store)
	if err != nil {
		return nil, nil, err
	}
	isNew := s.mode == Locked && !store.Exists()
	if isNew {
		err = s.createStore()
	}
	if err == nil && s.mode == Locked {
		err = s.Drive(ctx, workers)
	}
	mayHaveStarted := false
	if err == nil {
		var started *api.Started
		started, err = start(s)
		if err == nil {
			return s, started, nil
		}
		mayHaveStarted = !isRefusal(err)
	}
	if isNew && !mayHaveStarted {
		err = errors.Join(err, s.DeleteStore())
	}
	s.Close()
	return nil, nil, err
}

// isRefusal reports whether err is a definite "no". After any other error, such as a timeout or an interrupt, the request
// may have taken effect.
func isRefusal(err error) bool {
	apiErr, ok := errors.AsType[*api.Error](err)
	return ok && apiErr.Code != api.CodeUnavailable
}

func (s *Session) createStore() error {
	if err := s.lock.Create(s.opener.Settings.Model); err != nil {
		return err
	}
	return s.store.SaveRetryChain(embedded.RetryChain{}) // the run is not a retry
}

// RetryIDTaken returns the error for a retry whose new id belongs to an unrelated run.
func RetryIDTaken(runID string) error {
	return api.Errorf(api.CodeConflict, "run %s exists, and is not a retry of this run; choose another id", runID)
}

// RetryInNewStore starts a retry of the finished run of a Reading session. The retry gets a store of its own, which begins
// as a copy of the session's store. retry must start the run runID there. On success, the session has released the old
// store and is Driving the new one.
//
// The new store stays a draft until the retry is recorded in it, and no worker starts before that. So a killed process
// leaves either a run that can be resumed, or no run at all.
func (s *Session) RetryInNewStore(
	ctx context.Context, runID string, retry func(*Session) (*api.Started, error),
) (*api.Started, error) {
	o := s.opener
	store := embedded.RunStore(o.Settings.Data, runID)
	if store.Exists() {
		return nil, RetryIDTaken(runID)
	}
	metadata, err := s.store.Metadata()
	if err != nil {
		return nil, err
	}
	o.Settings.Model = cmp.Or(o.Settings.Model, metadata.Model)
	embedded.DeleteDrafts(o.Settings.Data)
	next, err := o.LockOrConnect(ctx, store)
	if err != nil {
		return nil, err
	}
	if next.mode != Locked || store.Exists() {
		next.Close()
		return nil, RetryIDTaken(runID)
	}
	s.disconnect() // the old store must not change while it is copied
	started, services, err := next.retryInCopyOf(ctx, s.lock, runID, retry)
	if err != nil {
		err = errors.Join(err, next.DeleteStore())
		next.Close()
		return nil, err
	}
	s.Close()
	*s = *next
	return started, s.host.Serve(ctx, services...)
}

// retryInCopyOf copies a store into a draft, starts the retry in the draft, and then commits the draft. It returns the
// workers that the retry needs. If one of them lacks its settings, the draft is not committed.
func (s *Session) retryInCopyOf(
	ctx context.Context, from *embedded.Lock, runID string, retry func(*Session) (*api.Started, error),
) (*api.Started, []embedded.Service, error) {
	if err := s.lock.CreateDraft(s.opener.Settings.Model, from); err != nil {
		return nil, nil, err
	}
	if err := s.startCoordinator(ctx, nil); err != nil {
		return nil, nil, err
	}
	started, err := retry(s)
	if err != nil {
		return nil, nil, err
	}
	report, err := s.Get(ctx, started.Run)
	if err != nil {
		return nil, nil, err
	}
	services, err := embedded.Workers(s.opener.Settings, report.Services...)
	if err != nil {
		return nil, nil, err
	}
	runs, err := s.Runs(ctx)
	if err == nil {
		err = s.store.SaveRetryChain(embedded.RetryChainOf(runID, runs))
	}
	if err != nil {
		return nil, nil, err
	}
	return started, services, s.lock.CommitDraft()
}
