package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/salt"
	"github.com/muster-fleet/muster/pkg/worker"
)

// How long a job may be neither running nor answered. A minion takes a job off its list before it sends the answer,
// and a busy master is slow to store it. Sending can be sooner than giving up, since a minion that has had the job
// and has not restarted drops it.
const (
	resendAfter = 15 * time.Second
	lostAfter   = time.Minute
)

// work is a job to be done.
type work struct {
	function string
	args     map[string]any
	// doing names it in messages, as in "applying ntp".
	doing string
	// once tells that it must not run twice, and cannot run beside a state.
	once bool
	// resend allows one exception: a job that the minion has lost.
	resend bool
}

// job is what a try remembers of the Salt job it is at. A bridge that remembers nothing arrives at the same ids,
// walks the same jobs again, and finds in the master's cache how far they came.
type job struct {
	number int
	id     string
	// published tells that the job has gone out to this minion, and resent that it has done so twice.
	published, resent bool
	// unsent tells that the master's cache shows it has not, and that nothing has been sent since.
	unsent bool
	// refusal is why it could last not be sent.
	refusal error
	// heard is when the job was sent or last asked after, and missing since when the minion has not known of it.
	heard, missing time.Time
	// silent tells that the minion did not answer when it was last asked.
	silent bool
}

// next moves on to the try's next job.
func (j *job) next() { *j = job{number: j.number + 1} }

// jobID is the same for a stage's tries that were opened in one second, which lets them share a job.
// The ids of all tries of the same work in a stage are of one family.
func jobID(t *worker.Task, w work, number int) string {
	const jobsPerTry = 1000
	return salt.JobID(fmt.Sprintf("%s/%s/%s", t.Run, t.Stage, w.doing), t.Opened, t.Try*jobsPerTry+number%jobsPerTry)
}

// pursue takes the try's current job as far as it goes without waiting. Its error is one for a worker.Func to return.
func (b *bridge) pursue(ctx context.Context, t *worker.Task, j *job, w work) (salt.Return, error) {
	if j.id == "" {
		j.id = jobID(t, w, j.number)
	}
	if answer := b.inbox.collect(t.Target, j.id); answer != nil {
		return *answer, nil
	}
	if j.published && !t.Last() {
		if err := b.stillRunning(ctx, t, j, w); err != nil {
			return salt.Return{}, err
		}
	}
	if j.published || t.Last() || (w.once && !j.unsent) {
		cached, err := b.jobs.Ask(ctx, j.id)
		if err != nil {
			return salt.Return{}, err
		}
		if answer, ok := cached.Returns[t.Target]; ok {
			return answer, nil
		}
		j.published = j.published || cached.Sent[t.Target]
		j.unsent = !j.published
	}
	if !j.published {
		return salt.Return{}, b.publish(ctx, t, j, w)
	}
	return salt.Return{}, b.unanswered(ctx, t, j, w)
}

// stillRunning asks the minion after a job. It returns nil if there is cause to look for the answer in the job cache.
func (b *bridge) stillRunning(ctx context.Context, t *worker.Task, j *job, w work) error {
	if b.w.Clock().Since(j.heard) < interval/4 {
		return j.working(w)
	}
	running, err := b.running.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	j.heard = b.w.Clock().Now()
	processes, answered := running[t.Target]
	j.silent = !answered
	switch {
	case slices.ContainsFunc(processes, func(p salt.Process) bool { return p.JID == j.id }):
		j.missing = time.Time{}
		return j.working(w)
	case j.silent: // it may be cut off, and at work all the same
		j.missing = time.Time{}
	case j.missing.IsZero():
		j.missing = j.heard
	}
	return nil
}

// unanswered decides about a job that went out, and whose answer is not in the job cache.
func (b *bridge) unanswered(ctx context.Context, t *worker.Task, j *job, w work) error {
	switch gone := j.heard.Sub(j.missing); {
	case t.Last() || j.missing.IsZero():
	case w.resend && !j.resent && gone >= resendAfter:
		return b.send(ctx, t, j, w)
	case gone >= lostAfter:
		return worker.Fail(reasonJobLost,
			"the minion is no longer %s and gave no result for job %s; it may have restarted", w.doing, j.id)
	}
	return j.working(w)
}

// publish sends a job, but only to a minion that has just answered: Salt keeps nothing for one that is away.
func (b *bridge) publish(ctx context.Context, t *worker.Task, j *job, w work) error {
	if t.Last() && j.refusal != nil {
		return j.refusal
	}
	if justAnswered := j.number > 0 && !w.once && j.refusal == nil; justAnswered {
		return b.send(ctx, t, j, w)
	}
	running, err := b.running.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	processes, answered := running[t.Target]
	if !answered {
		return b.explainSilence(ctx, t)
	}
	i := slices.IndexFunc(processes, salt.Process.IsState)
	if !w.once || i < 0 {
		return b.send(ctx, t, j, w)
	}
	if busy := processes[i]; !salt.SameFamily(j.id, busy.JID) {
		j.unsent = false // by the time it ends, a bridge that has since stopped may have got this job through
		return worker.Waiting("the minion is busy with %s (job %s)", busy.Function, busy.JID)
	}
	// It is this very work, from a try that ran out of time.
	j.id, j.published, j.heard = processes[i].JID, true, b.w.Clock().Now()
	b.w.Wake(t.Target) // so that the inbox expects it
	return j.working(w)
}

// publication is a job as the key of a batch.
type publication struct{ jid, function, args string }

func (b *bridge) send(ctx context.Context, t *worker.Task, j *job, w work) error {
	args, err := json.Marshal(w.args)
	if err != nil {
		return err
	}
	return t.Begin(func() error {
		// If the answer to this request is lost, only the job cache can tell whether the job went out.
		j.unsent = false
		// Of a second sending not even the cache can tell, so that counts whatever the answer.
		if j.resent = j.published; j.resent && w.once {
			t.Record("resent", j.id) // what the lost run changed is not known
		}
		sent, err := b.starts.Ask(ctx, publication{j.id, w.function, string(args)}, t.Target)
		if j.refusal = err; err == nil && !sent[t.Target] {
			j.refusal = errors.New("the master did not send the job; is the minion's key still accepted?")
		}
		if j.refusal != nil {
			return j.refusal
		}
		j.published, j.heard, j.missing = true, b.w.Clock().Now(), time.Time{}
		return j.working(w)
	})
}

func (b *bridge) start(ctx context.Context, p publication, minions []string) (map[string]bool, error) {
	return b.client.Start(ctx, p.jid, p.function, json.RawMessage(p.args), minions...)
}

func (j *job) working(w work) error {
	if j.silent {
		return worker.Working("the minion stopped answering while %s (job %s)", w.doing, j.id)
	}
	return worker.Working("still %s (job %s)", w.doing, j.id)
}
