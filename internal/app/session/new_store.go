package session

import (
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
// as a copy of the session's store. On success, the session has released the old store and is Driving the new one.
//
// The new store stays a draft until the retry is recorded in it, and no worker starts before that. So a killed process
// leaves either a run that can be resumed, or no run at all.
func (s *Session) RetryInNewStore(ctx context.Context, request api.RetryRequest, workers []string) (*api.Started, error) {
	o := s.opener
	store := embedded.RunStore(o.Settings.Data, request.ID)
	if store.Exists() {
		return nil, RetryIDTaken(request.ID)
	}
	services, err := o.workerServices(s.store, workers)
	if err != nil {
		return nil, err
	}
	embedded.DeleteDrafts(o.Settings.Data)
	next, err := o.LockOrConnect(ctx, store)
	if err != nil {
		return nil, err
	}
	if next.mode != Locked || store.Exists() {
		next.Close()
		return nil, RetryIDTaken(request.ID)
	}
	s.disconnect() // the old store must not change while it is copied
	started, err := next.retryInCopyOf(ctx, s.lock, request)
	if err != nil {
		err = errors.Join(err, next.DeleteStore())
		next.Close()
		return nil, err
	}
	s.Close()
	*s = *next
	return started, s.host.Serve(ctx, services...)
}

// retryInCopyOf copies a store into a draft, starts the retry in the draft, and then commits the draft.
func (s *Session) retryInCopyOf(ctx context.Context, from *embedded.Lock, request api.RetryRequest) (*api.Started, error) {
	if err := s.lock.CreateDraft(s.opener.Settings.Model, from); err != nil {
		return nil, err
	}
	if err := s.startCoordinator(ctx, nil); err != nil {
		return nil, err
	}
	started, err := s.Retry(ctx, request)
	if err != nil {
		return nil, err
	}
	runs, err := s.Runs(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.store.SaveRetryChain(embedded.RetryChainOf(request.ID, runs)); err != nil {
		return nil, err
	}
	return started, s.lock.CommitDraft()
}
