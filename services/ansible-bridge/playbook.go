package ansiblebridge

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ansible-bridge/internal/batch"
	"github.com/muster-fleet/muster/services/ansible-bridge/internal/record"
	"github.com/muster-fleet/muster/services/ansible-bridge/spec"
)

// recordNote holds the id of a record, Task.ID, Task.Started and a digest of the work. It is stored after the record has
// been made, and before the process is started. So if the note names a record that this machine lacks, the playbook may
// have run elsewhere.
const recordNote = "record"

// patience is how long a try keeps asking an Ansible that cannot read its inventory, as while a plugin's server is down.
const patience = time.Minute

// try is what a try keeps between its looks. After a restart, the note and the record give it back.
type try struct {
	*bridge
	t *worker.Task
	// member is set while the try waits in a batch, and host once it follows a process.
	member *batch.Member
	host   *record.Host
	// failingSince is when Ansible first could not be asked or started.
	failingSince time.Time
}

// playbook implements ansible.playbook.
func (b *bridge) playbook(ctx context.Context, t *worker.Task, p spec.PlaybookParams) error {
	x := worker.Memory[try](t)
	x.bridge, x.t = b, t
	if x.host == nil && x.member == nil {
		if err := x.takeUpNoted(p); err != nil {
			return err
		}
	}
	if x.host == nil {
		if err := x.start(ctx, p); err != nil {
			return err
		}
	}
	return x.follow()
}

func (x *try) started() string { return x.t.Started.UTC().Format(time.RFC3339Nano) }

// digest identifies the work that the try does. It changes if the plan is corrected, or an earlier stage is redone.
func (x *try) digest(p spec.PlaybookParams) string {
	// Viewers can read notes, so the digest must not confirm a guess at a secret.
	vars := record.MapTexts(p.Vars, func(text string) any { return x.t.Masked(text) })
	work, _ := json.Marshal([]any{p.Playbook, p.Tags, p.SkipTags, vars, x.t.Follows.UnixMicro()}) // they came from JSON
	return fmt.Sprintf("%x", sha256.Sum256(work))
}

// takeUpNoted sets x.host if the try has a process already, or must take over the process of an earlier try. That try may
// have ended without the result, as when no worker was running.
func (x *try) takeUpNoted(p spec.PlaybookParams) error {
	note := strings.Fields(x.t.Remembered(recordNote))
	if len(note) != 4 {
		return nil
	}
	host, isOwn, byHand := x.store.Record(note[0]).Host(x.t.Target), note[1] == x.t.ID, note[2] != x.started()
	result, err := host.Read()
	// Targets that run together all run again, because the others would wait for one that has taken an earlier result.
	isUsable := (result.State == record.Running || result.State == record.Complete) && note[3] == x.digest(p) && !p.Together
	switch {
	case err != nil:
		return err
	case result.State != record.NotStarted && (isOwn || !result.HasFailed() && (isUsable || !byHand)):
		x.host = host // only a person may decide to run a playbook again whose outcome is unknown
	case result.State == record.Running:
		x.queue.Watch(host.Record, x.t.Target)
		return worker.Waiting("the playbook of an earlier try is still running")
	default:
		x.recordChanges(result) // the next process will find these done, and report no change
		host.RemoveText()
	}
	return nil
}

// start takes the next step towards a process. It returns nil once the process has started.
func (x *try) start(ctx context.Context, p spec.PlaybookParams) error {
	var status batch.Status
	refusal := x.t.Begin(func() error { return nil })
	switch {
	case refusal != nil && x.member != nil:
		status = x.member.Leave()
	case refusal != nil:
	case x.member == nil:
		request, err := x.request(p)
		if err != nil {
			return err
		}
		x.member = x.queue.Join(ctx, request)
		fallthrough
	default:
		status = x.member.Status()
	}
	switch {
	case status.Started:
		x.member, x.host = nil, status.Record.Host(x.t.Target)
		return nil
	case refusal != nil:
		x.member = nil
		return refusal
	case status.Err != nil:
		x.member = nil
		return x.turnedAway(status.Err)
	case status.Missing > 0:
		return worker.Queued("waiting for the other targets of the stage")
	case status.Record.ID == "":
		return worker.Queued("waiting for an Ansible process")
	}
	if err := x.t.Remember(ctx, recordNote, status.Record.ID+" "+x.t.ID+" "+x.started()+" "+x.digest(p)); err != nil {
		return err
	}
	x.member.Confirm()
	return worker.Working("starting the playbook")
}

// request checks the parameters against the site, and returns what to ask of the queue.
func (x *try) request(p spec.PlaybookParams) (r batch.Request, err error) {
	t := x.t
	for name := range p.Vars {
		if err := x.w.Allow(allow.ExtraVars, name); err != nil {
			return r, err
		}
	}
	if p.Together && t.Together.Size == 0 {
		return r, worker.Fail(api.ReasonInvalid, "the coordinator did not start the targets together; upgrade it")
	}
	job := record.Job{Vars: p.Vars, Tags: p.Tags, SkipTags: p.SkipTags, Check: t.Check, NoLog: t.NoLog()}
	if job.Playbook, err = x.site.Playbook(p.Playbook); err != nil {
		return r, worker.Fail(api.ReasonInvalid, "%v", err)
	}
	shared := []any{t.Run, t.Stage, job}
	if p.Together {
		shared = []any{t.Together.ID}
	}
	key, err := json.Marshal(shared)
	return batch.Request{Target: t.Target, Job: job, Key: string(key), Size: t.Together.Size, TimeLeft: t.TimeLeft()}, err
}

func (x *try) turnedAway(err error) error {
	switch {
	case errors.Is(err, batch.ErrUnknownHost):
		return worker.Fail(spec.ReasonUnmatched, "%v", err)
	case errors.Is(err, batch.ErrIncomplete):
		return worker.Fail(spec.ReasonPlaybookStopped, "%v", err)
	case errors.Is(err, batch.ErrDissolved):
		return worker.Queued("%v", err)
	}
	const message = "cannot start Ansible or read its inventory, so nothing was run; muster logs has the error"
	if x.failingSince.IsZero() {
		x.failingSince = x.t.Now()
		fmt.Fprintln(x.t.Text(), err) // it may quote the site's files, which are not for viewers
	}
	if x.t.Check || x.t.Since(x.failingSince) > patience {
		return worker.Fail(api.ReasonUnreachable, message)
	}
	return errors.New(message)
}

// follow looks at the try's process.
func (x *try) follow() error {
	t := x.t
	result, err := x.host.Read()
	if err == nil && result.State == record.Running && (t.Last() || t.Aborted()) {
		if err = x.host.Stop(); err == nil {
			result, err = x.host.Read()
		}
	}
	x.host.CopyText(t.Text())
	switch isRunning := err == nil && result.State == record.Running; {
	case (err != nil || isRunning) && t.Last():
		return worker.Fail(api.ReasonOutcomeUnknown, "the playbook could not be ended at the timeout, and may still be running")
	case err != nil:
		return err
	case isRunning:
		x.queue.Watch(x.host.Record, t.Target)
		return worker.Working("the playbook is running%s", atTask(result.LatestTask))
	case result.State == record.NotStarted: // another worker held the record, and gave it up
		x.host = nil
		return worker.Queued("waiting for an Ansible process")
	}
	if result.State != record.Complete || !result.Ran {
		x.host.CopyErrors(t.Text())
	}
	x.host.RemoveText()
	return x.verdict(result)
}
