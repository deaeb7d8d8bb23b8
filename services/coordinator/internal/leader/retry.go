package leader

import (
	"context"
	"errors"
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// A run that has ended is retried by at most one other, so a run and its retries form one line.

// errLineMoved means that the line's newest run has ended, or has been retried, since the request looked at it.
var errLineMoved = api.Errorf(api.CodeConflict, "the run has just been retried")

// linkRetries finds each run's successor after a replay. A store in format 1 may have several, and the newest counts.
func (l *leader) linkRetries() {
	var retries []*api.Report
	for _, run := range l.live {
		retries = append(retries, core.Heading(run.ID(), run.Began(), run.Start()))
	}
	for _, rec := range l.finished {
		retries = append(retries, rec.Summary)
	}
	slices.SortFunc(retries, func(a, b *api.Report) int { return a.Started.Compare(b.Started) })
	for _, retry := range retries {
		// Once a run of format 1 has been purged, a later run may have taken its id.
		if _, kept := l.finished[retry.RetryOf]; kept && !slices.Contains(l.line(retry.Run), retry.RetryOf) {
			l.retriedBy[retry.RetryOf] = retry.Run
		}
	}
}

// line returns a run's id, and then those of the retries that followed it.
func (l *leader) line(id string) []string {
	line := []string{id}
	for next := l.retriedBy[id]; next != ""; next = l.retriedBy[next] {
		line = append(line, next)
	}
	return line
}

func (l *leader) newest(id string) string {
	line := l.line(id)
	return line[len(line)-1]
}

// lineEnd is the newest run of a line.
type lineEnd struct {
	id, digest string
	live       bool
	// retries is the run before it, if the request named an earlier run than the newest.
	retries string
}

// retry gives failed targets another go in the newest run of the line: within it while it lasts, and else in a new run.
func (l *leader) retry(ctx context.Context, request api.RetryRequest, from origin) (*api.Started, error) {
	for {
		end, err := ask(ctx, l, func() (lineEnd, error) { return l.findEnd(request) })
		if err != nil {
			return nil, err
		}
		var started *api.Started
		if end.live {
			started, err = l.retryLive(ctx, end, request, from)
		} else {
			started, err = l.retryEnded(ctx, end, request, from)
		}
		if refusal, _ := errors.AsType[*api.Error](err); refusal != errLineMoved {
			return started, err
		}
	}
}

func (l *leader) findEnd(request api.RetryRequest) (lineEnd, error) {
	if _, err := l.find(request.Run); err != nil {
		return lineEnd{}, err
	}
	line := l.line(request.Run)
	if i := slices.Index(line, request.ID); i > 0 { // the request has been made before, and is answered as it was then
		return lineEnd{id: line[i-1]}, nil
	}
	end := lineEnd{id: line[len(line)-1]}
	if run := l.runs[end.id]; run != nil {
		end.live, end.digest = true, run.Start().Digest
	}
	if len(line) > 1 {
		end.retries = line[len(line)-2]
	}
	return end, nil
}

func retryDigest(of *core.Run, request api.RetryRequest) string {
	return hash(of.Start().UID, request.Limit, request.From)
}

// retryLive joins a retry that is under way, unless the request picks other work than that retry did.
func (l *leader) retryLive(ctx context.Context, end lineEnd, request api.RetryRequest, from origin) (*api.Started, error) {
	joins := end.retries != "" && request.Limit == "" && request.From == ""
	if end.retries != "" && !joins {
		before, err := l.load(ctx, end.retries)
		if err != nil {
			return nil, err
		}
		joins = before != nil && retryDigest(before, request) == end.digest
	}
	if joins {
		return &api.Started{Run: end.id, Joined: true}, nil
	}
	if l.Leads == nil {
		return nil, api.Errorf(api.CodeConflict, "this store is open only for reading")
	}
	return &api.Started{Run: end.id}, l.tell(ctx, func() error {
		run := l.runs[end.id]
		if run == nil {
			return errLineMoved
		}
		rec, err := run.Retry(l.moment().Now, request.Limit, request.From)
		if err == nil {
			err = l.admit(run.RoomFor(rec.Reopened))
		}
		if err != nil {
			return err
		}
		entry, err := journal.Encode(ctx, l.JS, rec)
		if err != nil {
			return err
		}
		l.take(from)
		return l.apply(ctx, run, rec, entry)
	})
}

// retryEnded starts the next run of the line, unless the line has succeeded.
func (l *leader) retryEnded(ctx context.Context, end lineEnd, request api.RetryRequest, from origin) (*api.Started, error) {
	run, err := l.load(ctx, end.id)
	if err != nil {
		return nil, err
	}
	if run == nil {
		return nil, api.Errorf(api.CodeConflict,
			"run %s cannot be retried, because its records cannot be used. Look at its targets, and start a new run", end.id)
	}
	start, err := run.RetryRun(request.Limit, request.From)
	// A run that succeeded may still have failures under ignore_errors. Only a retry that names that run redoes them.
	nothingToRetry := errors.Is(err, &api.Error{Code: api.CodeConflict}) || (err == nil && end.retries != "")
	if run.Complete() && request.From == "" && nothingToRetry {
		notice := "Nothing was run, because run " + end.id + " has succeeded."
		return &api.Started{Run: end.id, Joined: true, Ended: run.Report().Finished, Warnings: []string{notice}}, nil
	}
	if err != nil {
		return nil, err
	}
	start.Digest = retryDigest(run, request)
	return l.begin(ctx, request.ID, start, from)
}

// joinRetry is asked just before a retry starts. If the same retry has started meanwhile, it joins that.
func (l *leader) joinRetry(start *core.Start) (*api.Started, error) {
	successor := l.retriedBy[start.RetryOf]
	if successor == "" {
		return nil, nil
	}
	if joined, err := l.join(successor, start.Digest); err == nil {
		return joined, nil
	}
	return nil, errLineMoved
}
