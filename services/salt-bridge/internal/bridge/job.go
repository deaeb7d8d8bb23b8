package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/salt"
	"github.com/muster-fleet/muster/pkg/worker"
)

// lostAfter is how long a job may be neither running nor answered. A minion takes a job off its list before it sends
// the answer, and a busy master is slow to store it.
const lostAfter = time.Minute

// job is what a try remembers of the Salt job it is at. Its id comes from the try's own id and its number, so a
// bridge that remembers nothing walks the same jobs again, and finds in the master's cache how far they came.
type job struct {
	number    int
	published bool
	// unknown tells that the master had not seen the job, and that it has not been sent since.
	unknown bool
	// refusal is why it could last not be sent.
	refusal error
	// heard is when the job was sent or last asked after, and missing since when the minion has not known of it.
	heard, missing time.Time
	// silent tells that the minion did not answer when it was last asked.
	silent bool
}

// next moves on to the try's next job.
func (j *job) next() { *j = job{number: j.number + 1} }

// work is a job to be done.
type work struct {
	salt.Call
	// doing names it in messages, as in "applying ntp".
	doing string
	// once tells that it must not run twice, and cannot run beside a state.
	once bool
}

// pursue takes the try's current job as far as it goes without waiting. Its error is one for a worker.Func to return.
func (b *bridge) pursue(ctx context.Context, t *worker.Task, j *job, w work) (salt.Return, error) {
	jid := salt.JobID(t.Opened, fmt.Sprint(t.ID, "/", j.number))
	if answer := b.inbox.collect(t.Target, jid); answer != nil {
		return *answer, nil
	}
	if j.published && !t.Last() {
		if err := b.stillRunning(ctx, t, j, jid, w); err != nil {
			return salt.Return{}, err
		}
	}
	if j.published || t.Last() || (w.once && !j.unknown) {
		cached, err := b.client.Job(ctx, jid)
		if err != nil {
			return salt.Return{}, err
		}
		if answer, ok := cached.Returns[t.Target]; ok {
			return answer, nil
		}
		j.published = j.published || cached.Published
		j.unknown = !j.published
	}
	switch {
	case !j.published:
		return salt.Return{}, b.publish(ctx, t, j, jid, w)
	case !t.Last() && !j.missing.IsZero() && j.heard.Sub(j.missing) >= lostAfter:
		return salt.Return{}, worker.Fail(reasonJobLost,
			"the minion is no longer %s and gave no result for job %s; it may have restarted", w.doing, jid)
	}
	return salt.Return{}, j.working(w, jid)
}

// stillRunning asks the minion after a job. It returns nil if there is cause to look for the answer in the job cache.
func (b *bridge) stillRunning(ctx context.Context, t *worker.Task, j *job, jid string, w work) error {
	if b.w.Clock().Since(j.heard) < interval/2 {
		return j.working(w, jid)
	}
	running, err := b.running.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	j.heard = b.w.Clock().Now()
	processes, answered := running[t.Target]
	j.silent = !answered
	switch {
	case slices.ContainsFunc(processes, func(p salt.Process) bool { return p.JID == jid }):
		j.missing = time.Time{}
		return j.working(w, jid)
	case j.silent: // it may be cut off, and at work all the same
		j.missing = time.Time{}
	case j.missing.IsZero():
		j.missing = j.heard
	}
	return nil
}

// publish sends a job, but only to a minion that has just answered: Salt keeps nothing for one that is away.
func (b *bridge) publish(ctx context.Context, t *worker.Task, j *job, jid string, w work) error {
	if t.Last() && j.refusal != nil {
		return j.refusal
	}
	if justAnswered := j.number > 0 && !w.once && j.refusal == nil; !justAnswered {
		running, err := b.running.Ask(ctx, t.Target)
		if err != nil {
			return err
		}
		processes, answered := running[t.Target]
		if !answered {
			return b.explainSilence(ctx, t)
		}
		if i := slices.IndexFunc(processes, salt.Process.IsState); w.once && i >= 0 {
			j.unknown = false // it may be this very job, sent by a bridge that has since stopped
			return worker.Waiting("the minion is busy with %s (job %s)", processes[i].Function, processes[i].JID)
		}
	}
	return t.Begin(func() error {
		// If the answer to this request is lost, only the job cache can tell whether the job went out.
		j.unknown = false
		if j.published, j.refusal = b.client.Start(ctx, t.Target, jid, w.Call); j.refusal == nil && !j.published {
			j.refusal = errors.New("the master did not send the job; is the minion's key still accepted?")
		}
		if j.refusal != nil {
			return j.refusal
		}
		j.heard = b.w.Clock().Now()
		return j.working(w, jid)
	})
}

func (j *job) working(w work, jid string) error {
	if j.silent {
		return worker.Working("the minion stopped answering while %s (job %s)", w.doing, jid)
	}
	return worker.Working("still %s (job %s)", w.doing, jid)
}
