package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
)

// mayHaveRetryStores reports whether a run may have retries that its own coordinator does not know of. That is so for an
// embedded run that has ended, because each of its retries gets a new store.
func mayHaveRetryStores(s *session.Session, report *api.Report) bool {
	return s.Mode() == session.Reading && report.Status.Final() && s.UsesStoreOf(report.Run)
}

// retryChains returns the retry chain of every embedded run that may have started since the given time. The error names
// the runs whose stores could not be read.
//
// retryChains opens each store that has no saved chain, so the caller must not hold any store's lock.
func (a *app) retryChains(ctx context.Context, since time.Time) (embedded.RetryChains, error) {
	chains, unsaved := embedded.ReadRetryChains(a.settings.Data, since)
	var errs []error
	for _, id := range unsaved {
		chain, err := a.rebuildRetryChain(ctx, id)
		chains[id] = chain
		if err != nil {
			errs = append(errs, fmt.Errorf("cannot tell whether run %s is a retry: %w", id, err))
		}
	}
	return chains, errors.Join(errs...)
}

// rebuildRetryChain reads a run's chain from the log in the run's store, and saves the chain for later commands.
func (a *app) rebuildRetryChain(ctx context.Context, id string) (embedded.RetryChain, error) {
	for {
		s, err := a.sessions.Read(ctx, a.runStore(id))
		if errors.Is(err, errNotFound) {
			return embedded.RetryChain{}, nil
		} else if err != nil {
			return embedded.RetryChain{}, err
		}
		runs, err := s.Runs(ctx)
		if s.OwnerLeft(err) {
			s.Close()
			continue
		}
		chain := embedded.RetryChainOf(id, runs)
		stillStarting := chain.Started.IsZero() && s.Mode() == session.Guest // the store's owner is about to start the run
		if err == nil && !stillStarting {
			err = s.Store().SaveRetryChain(chain)
		}
		s.Close()
		return chain, err
	}
}

// findRetries returns the ids of the retries of a finished embedded run, oldest first, and sets report.RetriedBy.
// It is for commands that only display a run, so a store that cannot be read causes just a warning.
// The caller must not hold any store's lock.
func (a *app) findRetries(ctx context.Context, report *api.Report) []string {
	chains, err := a.retryChains(ctx, report.Started)
	if err != nil {
		a.screen.Say("warning: %v", err)
	}
	return markRetried(chains, report)
}

// markRetried sets report.RetriedBy if the run has been retried, and returns the ids of its retries, oldest first.
func markRetried(chains embedded.RetryChains, report *api.Report) []string {
	retries := chains.RetriesOf(report)
	if len(retries) > 0 {
		report.RetriedBy = retries[0]
	}
	return retries
}
