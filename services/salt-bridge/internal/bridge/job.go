package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// A job is missing when the minion does not list it as running and the job cache has no result for it. A healthy job
// can be missing for a short time: the minion stops listing a job before it sends the result, and a busy master is slow
// to store the result.
const (
	// resendAfter is how long a job that is safe to repeat may be missing before it is sent again.
	resendAfter = 15 * time.Second
	// lostAfter is how long a job may be missing before the try fails.
	lostAfter = time.Minute
)

// cacheRetention is how long the bridge assumes that the master's job cache keeps a job. Salt's default is a day.
const cacheRetention = time.Hour

var errNotSent = errors.New("the master did not send the job to this minion")

// jobSpec describes a Salt function call that a try needs to run on its minion.
type jobSpec struct {
	function string
	args     []any
	kwargs   map[string]any
	// activity describes the job in messages, for example "applying ntp".
	activity string
	// once means that the job's id is stored durably before the job is sent. After a restart, the bridge then finds the job
	// instead of sending it again.
	once bool
	// isState means that the job applies Salt states.
	isState bool
	// waitsFor, if set, picks the other jobs that the minion must finish before this job is sent.
	waitsFor func(salt.Process) bool
	// resend means that the job is safe to repeat. If the minion loses the job, the bridge sends it one more time.
	resend bool
	// mayNotReturn means that a lost job does not fail the try, because the action can see the job's effect by itself.
	mayNotReturn bool
}

// job tracks the Salt job that a try is currently running. It is kept in the try's worker.Memory.
type job struct {
	// number is how many jobs the try has finished before this job.
	number int
	// id is empty until the job is about to be sent.
	id string
	// created is when the job got its id, by the coordinator's clock.
	created time.Time
	// published means that the job is known to have been sent to this minion. If published is false but id is set, the
	// job may or may not have been sent.
	published bool
	// resent means that this job replaces a job that the minion lost.
	resent bool
	// fromEarlierTry means that an earlier try sent the job, and that the current try has not seen the job running.
	fromEarlierTry bool
	// failed means that the job has failed, and that the try reports this as its result.
	failed bool
	// succeeded means that the job has returned, and that the try still waits for the job's effect.
	succeeded bool
	// sendErr is the error from the last attempt to send the job.
	sendErr error
	// checkedAt is when the job was sent, or when the minion was last asked for its running jobs.
	checkedAt time.Time
	// missingSince is when the minion was first seen not to be running the job.
	missingSince time.Time
	// silent means that the minion did not list its running jobs when it was last asked.
	silent bool
	// minionError is the error that the minion returned instead of that list, if any.
	minionError *salt.Return
	// afterOutput means that the try's output text already has the result of another job.
	afterOutput bool
}

// next resets j for the try's next job.
func (j *job) next() { *j = job{number: j.number + 1, resent: j.resent, afterOutput: j.afterOutput} }

// advanceJob sends the try's current job or checks on its progress, and returns the result once the job has finished.
// It does not wait for the job. Until there is a result, it returns an error such as worker.Working, which the calling
// worker.Func must return.
func (b *bridge) advanceJob(ctx context.Context, t *worker.Task, j *job, w jobSpec) (salt.Return, error) {
	if j.id == "" {
		return salt.Return{}, b.sendWhenReady(ctx, t, j, w)
	}
	if answer := b.inbox.collect(t.Target, j.id); answer != nil {
		return *answer, nil
	}
	if j.published {
		if err := b.checkRunning(ctx, t, j, w); err != nil {
			return salt.Return{}, err
		}
	}
	cached, err := b.jobs.Ask(ctx, j.id)
	if err != nil {
		return salt.Return{}, err
	}
	if answer, ok := cached.Returns[t.Target]; ok {
		return answer, nil
	}
	// A job older than cacheRetention may have been sent, and then expired from the master's job cache. So if the cache
	// lacks such a job, assume that the job was sent.
	mayHaveExpired := !cached.Published && t.Since(j.created) > cacheRetention
	switch {
	case j.published:
		return salt.Return{}, b.handleMissingJob(ctx, t, j, w)
	case cached.WentTo(t.Target), mayHaveExpired:
		j.published = true
		return b.advanceJob(ctx, t, j, w)
	case cached.Published: // the job went only to other minions, so this minion needs a new job
		j.id = ""
	}
	j.fromEarlierTry = false
	return salt.Return{}, b.sendWhenReady(ctx, t, j, w)
}

// checkRunning asks the minion whether it is still running the job. It returns worker.Working if the job is running, or
// if the last check was very recent. It returns nil if the caller should look for the result in the job cache.
func (b *bridge) checkRunning(ctx context.Context, t *worker.Task, j *job, w jobSpec) error {
	if b.w.Clock().Since(j.checkedAt) < pollInterval/4 && !t.Last() {
		return j.working(w)
	}
	running, err := b.running.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	processes, answered := running.Values[t.Target]
	j.checkedAt, j.silent, j.minionError = b.w.Clock().Now(), !answered, running.Errors[t.Target]
	switch {
	case slices.ContainsFunc(processes, func(p salt.Process) bool { return p.JID == j.id }):
		j.missingSince, j.fromEarlierTry = time.Time{}, false
		return j.working(w)
	case j.silent: // the minion may have lost its connection and still be running the job
		j.missingSince = time.Time{}
	case j.missingSince.IsZero():
		j.missingSince = j.checkedAt
	}
	return nil
}

// handleMissingJob handles a job that was sent, is not known to be running, and has no result in the job cache. It
// keeps waiting, sends the job again, or fails the try.
func (b *bridge) handleMissingJob(ctx context.Context, t *worker.Task, j *job, w jobSpec) error {
	advice := "check the host, then use `muster retry`"
	if w.isState {
		advice += "; for states that are safe to repeat, set resend: true"
	}
	var missingFor time.Duration
	if !j.silent {
		missingFor = j.checkedAt.Sub(j.missingSince)
	}
	switch {
	case w.mayNotReturn && missingFor >= resendAfter:
		return worker.Working("%s", j.lostMessage(w))
	case w.mayNotReturn:
	case t.Last() && w.resend:
		// The job is safe to repeat, so let the try end as an ordinary timeout, which can be retried.
	case t.Last() && j.silent:
		return worker.Fail(api.ReasonOutcomeUnknown, "%v; %s", j.working(w), advice)
	case w.resend && !j.resent && missingFor >= resendAfter:
		if w.isState && !t.Check {
			t.Record("resent", j.id) // report this as a change, because the lost job may have changed something
		}
		*j = job{number: j.number, resent: true, afterOutput: j.afterOutput}
		return b.sendWhenReady(ctx, t, j, w)
	case missingFor < lostAfter && !t.Last():
		// The result may still arrive.
	case !w.resend:
		return worker.Fail(api.ReasonOutcomeUnknown, "%s; %s", j.lostMessage(w), advice)
	case w.isState:
		return worker.Fail(api.ReasonOutcomeUnknown, "the states were sent a second time, but %s", j.lostMessage(w))
	default:
		return worker.Fail(spec.ReasonJobLost, "%s", j.lostMessage(w))
	}
	return j.working(w)
}

// sendWhenReady sends the job if the minion has just answered and is free to run it. The check is needed because Salt
// does not queue jobs for a disconnected minion.
func (b *bridge) sendWhenReady(ctx context.Context, t *worker.Task, j *job, w jobSpec) error {
	if t.Last() && j.sendErr != nil {
		return j.sendErr
	}
	function, err := salt.NewCall(w.function, w.args, w.kwargs)
	if err != nil {
		return err
	}
	c := call{Call: function, run: t.Run, stage: t.Stage, once: w.once}
	// If the minion has just returned this try's previous job, it is connected, so skip the query below. A job that runs
	// once cannot skip the query, which also finds the jobs that it must wait for.
	if j.number > 0 && !w.once && j.sendErr == nil {
		return b.send(ctx, t, j, w, c)
	}
	running, err := b.running.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	processes, answered := running.Values[t.Target]
	if !answered {
		return b.explainNoAnswer(ctx, t, running.Errors[t.Target])
	}
	last := lastJobNote(t)
	i := slices.IndexFunc(processes, func(p salt.Process) bool {
		return (w.once && p.JID == last.ID) || (w.waitsFor != nil && w.waitsFor(p))
	})
	if i < 0 {
		return b.send(ctx, t, j, w, c)
	}
	// If a corrected plan asks for something else, the result of this stage's earlier job says nothing about that.
	if busy := processes[i]; busy.JID != last.ID || !busy.Runs(function) {
		return worker.Waiting("the minion is busy with %s (job %s)", busy.Function, busy.JID)
	}
	// An earlier try of this stage sent the running job. Wait for that job instead of sending another.
	j.id, j.created, j.published, j.checkedAt = last.ID, last.Created, true, b.w.Clock().Now()
	b.inbox.expect(t.Target, j.id)
	if err := saveJobNote(ctx, t, j); err != nil {
		return err
	}
	return j.working(w)
}

// send gives the job an id if it has none, and publishes the job. If salt-api's response is lost, the job keeps its id,
// and the next call of advanceJob checks in the job cache whether the job was sent.
func (b *bridge) send(ctx context.Context, t *worker.Task, j *job, w jobSpec, c call) error {
	answeredAt := b.w.Clock().Now()
	if err := t.Begin(func() error { return b.assignID(ctx, t, j, c) }); err != nil {
		return err
	}
	// Storing the job id is slow when the coordinator is down. The minion may have disconnected in the meantime, so check
	// the minion again before sending.
	if b.w.Clock().Since(answeredAt) > pollInterval {
		b.w.Wake(t.Target)
		return worker.Waiting("not begun")
	}
	return t.Begin(func() error {
		b.inbox.expect(t.Target, j.id)
		sent, err := b.launcher.send(ctx, c, j.id, t.Target)
		j.sendErr = err
		if err == nil && !sent {
			j.id, j.sendErr = "", errNotSent
		}
		if j.sendErr != nil {
			return j.sendErr
		}
		j.published, j.checkedAt = true, b.w.Clock().Now()
		return j.working(w)
	})
}

// assignID gives the job an id if it has none. For a job that runs once, it also stores the id durably (see jobNote).
func (b *bridge) assignID(ctx context.Context, t *worker.Task, j *job, c call) error {
	record := func(id string) error {
		j.id = id
		if !c.once {
			return nil
		}
		// Begin checks that this bridge still holds the worker's lease. If another bridge has taken over, this bridge must
		// not overwrite the job id that the other bridge has stored.
		return t.Begin(func() error { return saveJobNote(ctx, t, j) })
	}
	if j.id != "" {
		return record(j.id)
	}
	j.created = t.Now()
	return b.launcher.reserve(ctx, c, t.Target, record)
}

// working returns the worker.Working error that describes the unfinished job.
func (j *job) working(w jobSpec) error {
	switch {
	case j.minionError != nil:
		return worker.Working("while %s (job %s), the minion answers with an error: %s",
			w.activity, j.id, j.minionError.Text())
	case j.silent:
		return worker.Working("the minion stopped answering while %s (job %s)", w.activity, j.id)
	}
	return worker.Working("still %s (job %s)", w.activity, j.id)
}

// lostMessage describes a job that the minion has lost.
func (j *job) lostMessage(w jobSpec) string {
	return fmt.Sprintf("the minion is no longer %s and gave no result for job %s; it may have restarted", w.activity, j.id)
}
