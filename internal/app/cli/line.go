package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/pkg/api"
)

// isOwnStore tells that a session is with the store that was made for an embedded run.
func (a *app) isOwnStore(s *session, id string) bool {
	return s.store == embedded.RunStore(a.settings.Data, id)
}

// lines returns the lines of the embedded runs that may have started since a time. It opens the stores that have not
// noted theirs, so the caller must hold no store's lock. The error names the stores that could not be read.
func (a *app) lines(ctx context.Context, since time.Time) (embedded.Lines, error) {
	lines, unnoted := embedded.ReadLines(a.settings.Data, since)
	var failures []error
	for _, id := range unnoted {
		line, err := a.noteLine(ctx, id)
		if lines[id] = line; err != nil {
			failures = append(failures, fmt.Errorf("cannot tell whether run %s is a retry: %w", id, err))
		}
	}
	return lines, errors.Join(failures...)
}

func (a *app) noteLine(ctx context.Context, id string) (embedded.Line, error) {
	s, err := a.read(ctx, embedded.RunStore(a.settings.Data, id))
	if errors.Is(err, errNotFound) {
		return embedded.Line{}, nil
	} else if err != nil {
		return embedded.Line{}, err
	}
	defer s.close()
	runs, err := s.Runs(ctx)
	if s.ownerLeft(err) {
		return a.noteLine(ctx, id)
	}
	line := embedded.LineOf(id, runs)
	if err != nil || (line.Started.IsZero() && !s.idle) { // its run is only just being started
		return line, err
	}
	return line, s.store.SetLine(line)
}

// retriesOf returns the embedded runs that lead from one that has ended to the newest of its line, and sets its RetriedBy.
// It is for commands that only look, and passes over a store that cannot be read. It closes the run's session.
func (a *app) retriesOf(ctx context.Context, s *session, report *api.Report) []string {
	s.close()
	lines, err := a.lines(ctx, report.Started)
	if err != nil {
		a.screen.Say("warning: %v", err)
	}
	return markRetried(lines, report)
}

func markRetried(lines embedded.Lines, report *api.Report) []string {
	retries := lines.After(report)
	if len(retries) > 0 {
		report.RetriedBy = retries[0]
	}
	return retries
}
