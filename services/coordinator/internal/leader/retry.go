package leader

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// A finished run has at most one retry, which may have a retry of its own. A run and this chain of retries form a line.

// errLineMoved means that the line's newest run has finished or been retried while a request was being handled. The
// request is then handled again.
var errLineMoved = api.Errorf(api.CodeConflict, "the run has just been retried")

// linkRetries fills in retriedBy after a replay. An older muster could retry one run several times. The newest retry
// wins then.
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
		// An older muster could purge a run before its retries, and a later run may have reused the id. Do not link a cycle.
		if _, kept := l.finished[retry.RetryOf]; kept && !slices.Contains(l.line(retry.Run), retry.RetryOf) {
			l.retriedBy[retry.RetryOf] = retry.Run
		}
	}
}

// line returns a run's id, followed by the ids of its retries in order.
func (l *leader) line(id string) []string {
	line := []string{id}
	for next := l.retriedBy[id]; next != ""; next = l.retriedBy[next] {
		line = append(line, next)
	}
	return line
}

// newest returns the id of the last run in a run's line.
func (l *leader) newest(id string) string {
	line := l.line(id)
	return line[len(line)-1]
}

// lineEnd describes the run that a retry request acts on, which is normally the newest run of a line.
type lineEnd struct {
	id, digest string
	live       bool
	// previous is the id of the run before this one. It is empty if the request named this run itself.
	previous string
	// notOwn is a refusal if this run belongs to another user. The sender may then follow the run, but start no work.
	notOwn error
}

// retry redoes the failed work of a line's newest run. If that run is live, it reopens the work. If that run has
// finished, retry starts a new run.
func (l *leader) retry(ctx context.Context, request api.RetryRequest, from origin) (*api.Started, error) {
	for {
		end, err := ask(ctx, l, func() (lineEnd, error) { return l.findEnd(request, from) })
		if err != nil {
			return nil, err
		}
		if end.notOwn != nil && request.Corrects() {
			return nil, end.notOwn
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

func (l *leader) findEnd(request api.RetryRequest, from origin) (lineEnd, error) {
	if _, err := l.find(request.Run); err != nil {
		return lineEnd{}, err
	}
	line := l.line(request.Run)
	if i := slices.Index(line, request.ID); i > 0 { // a repeated request: act on the same run as the first time
		return lineEnd{id: line[i-1], notOwn: l.checkOwner(line[i-1], from)}, nil
	}
	end := lineEnd{id: line[len(line)-1]}
	end.notOwn = l.checkOwner(end.id, from)
	if run := l.runs[end.id]; run != nil {
		end.live, end.digest = true, run.Start().Digest
	}
	if len(line) > 1 {
		end.previous = line[len(line)-2]
	}
	return end, nil
}

func retryDigest(of *core.Run, request api.RetryRequest) string {
	return hash(of.Start().UID, request.Limit, request.From)
}

// retryLive reopens work in a live run. If the request named an earlier run of the line, the live run is already a
// retry. The request then joins that retry, unless it selects different work.
func (l *leader) retryLive(ctx context.Context, end lineEnd, request api.RetryRequest, from origin) (*api.Started, error) {
	joins := end.previous != "" && request.Limit == "" && request.From == "" && !request.Corrects()
	if end.previous != "" && !joins {
		before, err := l.load(ctx, end.previous)
		if err != nil {
			return nil, err
		}
		if before != nil {
			start, _, err := l.nextRun(ctx, before, request, from)
			joins = err == nil && start.Digest == end.digest
		}
	}
	if joins {
		return &api.Started{Run: end.id, Joined: true}, nil
	}
	if end.notOwn != nil {
		return nil, end.notOwn
	}
	if request.Corrects() {
		return nil, api.Errorf(api.CodeConflict,
			"run %s has not ended, and keeps its plan until then. Wait for it, or cancel it, and then retry", end.id)
	}
	if l.Leads == nil {
		return nil, api.Errorf(api.CodeConflict, "cannot retry run %s: this store is open only for reading", end.id)
	}
	return &api.Started{Run: end.id}, l.tell(ctx, func() error {
		run := l.runs[end.id]
		if run == nil {
			return errLineMoved
		}
		rec, err := run.Retry(l.moment().Now, request.Limit, request.From)
		if err == nil {
			err = cmp.Or(l.checkConfirmed(run.Run, run.Reopens(rec), request.Confirm), l.admit(run.RoomFor(rec.Reopened)))
		}
		if err != nil {
			return err
		}
		rec.Command = from.command(api.VerbRetry, request.Reason)
		entry, err := journal.Encode(ctx, l.JS, rec)
		if err != nil {
			return err
		}
		l.markDone(from)
		return l.apply(ctx, run, rec, entry)
	})
}

// retryEnded starts the next run of the line, unless the line has succeeded.
func (l *leader) retryEnded(ctx context.Context, end lineEnd, request api.RetryRequest, from origin) (*api.Started, error) {
	run, err := l.loadToRetry(ctx, end.id)
	if err != nil {
		return nil, err
	}
	start, warnings, err := l.nextRun(ctx, run, request, from)
	// A run that succeeded may still have failures under ignore_errors. They are redone only if the request names this run,
	// and not an earlier run of the line.
	refusal, _ := errors.AsType[*api.Error](err)
	isConflict := refusal != nil && refusal.Code == api.CodeConflict
	nothingToRetry := isConflict || (err == nil && end.previous != "" && !request.Corrects())
	if nothingToRetry && request.Corrects() {
		warnings = append(warnings, "the correction leaves nothing to do, so it was not kept")
	}
	switch {
	case run.Complete() && request.From == "" && nothingToRetry:
		warnings = append([]string{"Nothing was run, because run " + end.id + " has succeeded."}, firstWarnings(warnings)...)
		return &api.Started{Run: end.id, Joined: true, Ended: run.Report().Finished, Warnings: warnings}, nil
	case end.notOwn != nil:
		return nil, end.notOwn
	case isConflict && len(warnings) > 0:
		return nil, api.Errorf(api.CodeConflict, "%v\n%s", err, strings.Join(warnings, "\n"))
	case err != nil:
		return nil, err
	}
	started, err := l.begin(ctx, request.ID, start, request.Confirm, from.command(api.VerbRetry, request.Reason), from)
	if err == nil && !started.Joined {
		started.Warnings = firstWarnings(warnings)
	}
	return started, err
}

// loadToRetry is load, but refuses a run whose records cannot be used.
func (l *leader) loadToRetry(ctx context.Context, id string) (*core.Run, error) {
	run, err := l.load(ctx, id)
	if run == nil && err == nil {
		err = api.Errorf(api.CodeConflict,
			"run %s cannot be retried, because its records cannot be used. Check its targets, and start a new run", id)
	}
	return run, err
}

// nextRun returns the Start of the run that a request makes of a finished run.
func (l *leader) nextRun(
	ctx context.Context, run *core.Run, request api.RetryRequest, from origin,
) (_ *core.Start, warnings []string, _ error) {
	if request.Corrects() {
		return l.correct(ctx, run, request, from)
	}
	start, err := run.RetryRun(request.Limit, request.From)
	if err == nil {
		start.Digest = retryDigest(run, request)
	}
	return start, nil, err
}

// joinRetry is called just before a retry starts. If an equal retry has started in the meantime, it returns the answer
// for that retry. If a different retry has started, it returns errLineMoved.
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
