package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// How long a job may be neither running nor answered. A minion takes a job off its list before it sends the answer,
// and a busy master is slow to store it. Work that is safe to repeat need not wait as long as a verdict must.
const (
	resendAfter = 15 * time.Second
	lostAfter   = time.Minute
)

// cacheKeeps is how long the master's job cache is trusted to keep a job. Salt's default is a day.
const cacheKeeps = time.Hour

var errNotSent = errors.New("the master did not send the job to this minion")

// work is a job to be done.
type work struct {
	function string
	args     map[string]any
	// doing names it in messages, as in "applying ntp".
	doing string
	// isState tells that it cannot run beside another state, and that its job is noted before it is sent.
	isState bool
	// resend tells that it is safe to repeat, so a job that the minion has lost is sent once more.
	resend bool
}

// job is what a try knows of the Salt job it is at.
type job struct {
	// number counts the jobs that the try has finished.
	number int
	// id is empty until the job is about to be sent.
	id string
	// created is when it got that id, by the coordinator's clock.
	created time.Time
	// published tells that the job has gone out to this minion. While it is false, one that has an id may have.
	published bool
	// resent tells that the job replaces one that was lost.
	resent bool
	// fromEarlierTry tells that an earlier try sent the job, and that this one has not seen it running.
	fromEarlierTry bool
	// refusal is why it could last not be sent.
	refusal error
	// heard is when the job was sent or last asked after, and missing since when the minion has not known of it.
	heard, missing time.Time
	// silent tells that the minion did not say what it was running when it was last asked.
	silent bool
	// minionError is what it said instead, if anything.
	minionError string
}

// next moves on to the try's next job.
func (j *job) next() { *j = job{number: j.number + 1, resent: j.resent} }

// pursue takes the try's current job as far as it goes without waiting. Its error is one for a worker.Func to return.
func (b *bridge) pursue(ctx context.Context, t *worker.Task, j *job, w work) (salt.Return, error) {
	if j.id == "" {
		return salt.Return{}, b.publish(ctx, t, j, w)
	}
	if answer := b.inbox.collect(t.Target, j.id); answer != nil {
		return *answer, nil
	}
	if j.published {
		if err := b.stillRunning(ctx, t, j, w); err != nil {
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
	switch forgettable := t.Since(j.created) > cacheKeeps; {
	case j.published:
		return salt.Return{}, b.unanswered(ctx, t, j, w)
	case cached.WentTo(t.Target), !cached.Published && forgettable:
		j.published = true
		return b.pursue(ctx, t, j, w)
	case cached.Published: // without this minion
		j.id = ""
	}
	j.fromEarlierTry = false
	return salt.Return{}, b.publish(ctx, t, j, w)
}

// stillRunning asks the minion after a job. It returns nil if there is cause to look for the answer in the job cache.
func (b *bridge) stillRunning(ctx context.Context, t *worker.Task, j *job, w work) error {
	if b.w.Clock().Since(j.heard) < interval/4 && !t.Last() {
		return j.working(w)
	}
	running, err := b.running.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	processes, answered := running.Values[t.Target]
	j.heard, j.silent, j.minionError = b.w.Clock().Now(), !answered, running.Errors[t.Target]
	switch {
	case slices.ContainsFunc(processes, func(p salt.Process) bool { return p.JID == j.id }):
		j.missing, j.fromEarlierTry = time.Time{}, false
		return j.working(w)
	case j.silent: // it may be cut off, and at work all the same
		j.missing = time.Time{}
	case j.missing.IsZero():
		j.missing = j.heard
	}
	return nil
}

// unanswered decides about a job that went out, is not seen running, and has no answer in the job cache.
func (b *bridge) unanswered(ctx context.Context, t *worker.Task, j *job, w work) error {
	const advice = "check the host, then use `muster retry`; for states that are safe to repeat, set resend: true"
	var gone time.Duration
	if !j.silent {
		gone = j.heard.Sub(j.missing)
	}
	switch {
	case t.Last() && w.resend:
	case t.Last() && j.silent:
		return worker.Fail(api.ReasonOutcomeUnknown, "%v; %s", j.working(w), advice)
	case w.resend && !j.resent && gone >= resendAfter:
		if w.isState && !t.Check {
			t.Record("resent", j.id) // what the lost job changed is not known
		}
		*j = job{number: j.number, resent: true}
		return b.publish(ctx, t, j, w)
	case gone < lostAfter && !t.Last():
	case !w.resend:
		return worker.Fail(api.ReasonOutcomeUnknown, "%s; %s", j.lost(w), advice)
	case w.isState:
		return worker.Fail(api.ReasonOutcomeUnknown, "the states were sent a second time, but %s", j.lost(w))
	default:
		return worker.Fail(reasonJobLost, "%s", j.lost(w))
	}
	return j.working(w)
}

// publish sends a job, but only to a minion that has just answered: Salt keeps nothing for one that is away.
func (b *bridge) publish(ctx context.Context, t *worker.Task, j *job, w work) error {
	if t.Last() && j.refusal != nil {
		return j.refusal
	}
	if justAnswered := j.number > 0 && !w.isState && j.refusal == nil; justAnswered {
		return b.send(ctx, t, j, w)
	}
	running, err := b.running.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	processes, answered := running.Values[t.Target]
	if !answered {
		return b.explainNoAnswer(ctx, t, running.Errors[t.Target])
	}
	i := slices.IndexFunc(processes, salt.Process.IsState)
	if !w.isState || i < 0 {
		return b.send(ctx, t, j, w)
	}
	if busy := processes[i]; busy.JID != lastJob(t).ID {
		return worker.Waiting("the minion is busy with %s (job %s)", busy.Function, busy.JID)
	}
	// It is this very work, from before a `muster retry`.
	j.id, j.published, j.heard = processes[i].JID, true, b.w.Clock().Now()
	j.created = lastJob(t).Created
	b.inbox.expect(t.Target, j.id)
	if err := noteJob(ctx, t, j); err != nil {
		return err
	}
	return j.working(w)
}

// send gives the job an id if it has none, and publishes it. If the answer to that is lost, only the job cache can tell
// whether the job went out.
func (b *bridge) send(ctx context.Context, t *worker.Task, j *job, w work) error {
	args, err := json.Marshal(w.args)
	if err != nil {
		return err
	}
	c := call{run: t.Run, stage: t.Stage, function: w.function, args: string(args), once: w.isState}
	answeredAt := b.w.Clock().Now()
	if err := t.Begin(func() error { return b.prepare(ctx, t, j, c) }); err != nil {
		return err
	}
	if b.w.Clock().Since(answeredAt) > interval { // the coordinator was away, and by now the minion may be
		b.w.Wake(t.Target)
		return worker.Waiting("not begun")
	}
	return t.Begin(func() error {
		b.inbox.expect(t.Target, j.id)
		sent, err := b.launcher.send(ctx, c, j.id, t.Target)
		if j.refusal = err; err == nil && !sent {
			j.id, j.refusal = "", errNotSent
		}
		if j.refusal != nil {
			return j.refusal
		}
		j.published, j.heard = true, b.w.Clock().Now()
		return j.working(w)
	})
}

// prepare makes sure that the job has an id, and that a state's is in the run's log.
func (b *bridge) prepare(ctx context.Context, t *worker.Task, j *job, c call) error {
	record := func(id string) error {
		if j.id = id; !c.once {
			return nil
		}
		// A bridge that has lost its lease meanwhile must not replace its successor's note.
		return t.Begin(func() error { return noteJob(ctx, t, j) })
	}
	if j.id != "" {
		return record(j.id)
	}
	j.created = t.Now()
	return b.launcher.reserve(ctx, c, t.Target, record)
}

func (j *job) working(w work) error {
	switch {
	case j.minionError != "":
		return worker.Working("while %s (job %s), the minion answers with an error: %s", w.doing, j.id, j.minionError)
	case j.silent:
		return worker.Working("the minion stopped answering while %s (job %s)", w.doing, j.id)
	}
	return worker.Working("still %s (job %s)", w.doing, j.id)
}

func (j *job) lost(w work) string {
	return "the minion is no longer " + w.doing + " and gave no result for job " + j.id + "; it may have restarted"
}
