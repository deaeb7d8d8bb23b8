package sshrunner

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ssh-runner/internal/remote"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

const (
	// recordNote holds the id of the try's record on the host, and Task.Started. It is stored after the record has been made,
	// and before the command is started. So if the note names a record that the host lacks, the record has been lost.
	recordNote = "record"
	// scarceInterval is the time between two looks at a command while other tries wait for file descriptors.
	scarceInterval = 10 * time.Second
)

// run implements ssh.run.
func (r *runner) run(ctx context.Context, t *worker.Task, p spec.RunParams) error {
	switch {
	case p.ReadOnly:
		return r.runReadOnly(ctx, t, p)
	case t.Check:
		if _, err := r.preview(ctx, t, p.Login()); err != nil {
			return err
		}
		return worker.Unchecked("the login works; a command is not run in a check unless it has read_only: true")
	}
	c := worker.Memory[command](t)
	c.t, c.p = t, p
	// The deadline has closed the connection. And on a host without setsid, a command cannot be ended from its own session.
	if t.Last() || t.Aborted() {
		c.disconnect()
	}
	if c.session == nil {
		s, err := r.open(ctx, t, p.Login())
		if err != nil {
			return c.cannotAsk(ctx, err)
		}
		c.session, c.startedHere = s, false
		c.patience = patience{}
	}
	verdict, err := c.look(ctx)
	isScarce := descriptors.Wanted(descriptors.Hosts)
	if isScarce && err == nil && errors.Is(verdict, errRunning) && c.startedHere {
		c.session.AwaitCommand(time.Second) // a quick command should not need a second login
		verdict, err = c.look(ctx)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", c.session.conn, err)
		c.disconnect()
		return c.cannotAsk(ctx, err)
	}
	t.LookAgainIn(pollInterval)
	if isScarce {
		c.disconnect()
		t.LookAgainIn(scarceInterval)
	}
	return verdict
}

// command is what a try of ssh.run keeps between its looks. All of it can be read back from the note and the host.
type command struct {
	t        *worker.Task
	p        spec.RunParams
	session  *session // nil while there is no connection
	patience patience
	// record is the record that this try follows. Its ID is empty until one has been chosen.
	record remote.Record
	// startedHere is true if the command was started through the current session.
	startedHere bool
}

func (c *command) disconnect() {
	if c.session != nil {
		c.session.close()
		c.session = nil
	}
}

// noted returns the record that this try or an earlier try has noted. byHand is true if `muster retry` came in between.
func (c *command) noted() (id string, byHand bool) {
	id, started, _ := strings.Cut(c.t.Remembered(recordNote), " ")
	return id, started != c.started()
}

func (c *command) started() string { return c.t.Started.UTC().Format(time.RFC3339Nano) }

// cannotAsk returns the answer of a look in which the host could not be asked.
func (c *command) cannotAsk(ctx context.Context, err error) error {
	if id, _ := c.noted(); id != c.t.ID && c.record.ID == "" {
		return c.patience.judge(ctx, c.t, err)
	}
	if c.t.Last() || c.t.Aborted() {
		return worker.Fail(api.ReasonOutcomeUnknown, "the command may have run, or may still be running: %v", err)
	}
	// The new error does not wrap err, because no refusal may end the try while the command may be running.
	return errors.New("lost touch with the command: " + err.Error())
}

// look takes the next step. verdict is the action's answer. err is set instead if the host could not be asked.
func (c *command) look(ctx context.Context) (verdict, err error) {
	s, t := c.session, c.t
	if c.record.ID == "" {
		if verdict, err := c.chooseRecord(); verdict != nil || err != nil {
			return verdict, err
		}
	}
	if c.record.ID == "" {
		return c.prepareAndStart(ctx)
	}
	mustEnd := t.Last() || t.Aborted()
	if mustEnd {
		if err := s.Stop(c.record.ID); err != nil {
			return nil, err
		}
	}
	hasEnded := s.CommandEnded()
	state, err := s.Follow(&c.record, t.Text())
	switch {
	case err != nil:
		return nil, err
	case state == remote.Running, state == remote.Prepared && c.startedHere && !hasEnded:
		return errRunning, nil
	case state == remote.Prepared && c.startedHere:
		_, _ = t.Text().Write(s.Complaints())
		return worker.Fail(spec.ReasonNoShell, "the host could not start the command; its disk may be full"), nil
	case state == remote.Prepared:
		return c.start()
	case state == remote.Withdrawn:
		return c.prepareAndStart(ctx)
	}
	return c.finish(state)
}

var errRunning = worker.Working("the command is running")

// chooseRecord sets c.record if the try has a record already, or must take over the record of an earlier try. That try may
// have ended without its command's result, as when no worker was running or the host was out of reach.
func (c *command) chooseRecord() (verdict, err error) {
	id, byHand := c.noted()
	if id == "" || id == c.t.ID {
		c.record.ID = id
		return nil, nil
	}
	earlier := remote.Record{ID: id}
	state, err := c.session.Follow(&earlier, io.Discard)
	hasFailed := state == remote.Stopped || (state == remote.Exited && earlier.ExitCode != 0)
	isUsable := (state == remote.Running || state == remote.Exited) && earlier.Digest == c.digest()
	switch {
	case err != nil:
		return nil, err
	case hasFailed || state == remote.Withdrawn:
	case isUsable || !byHand: // only a person may decide to run a command again whose outcome is unknown
		c.record.ID = id
	case state == remote.Running:
		return worker.Waiting("the command of an earlier try is still running"), nil
	}
	return nil, nil
}

// digest identifies the work that the command does. It changes if the plan is corrected, or an earlier stage is redone.
func (c *command) digest() string {
	j := job(c.p)
	for name, value := range j.Env {
		j.Env[name] = c.t.Masked(value) // the digest must not confirm a guess at a secret
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %d", j, c.t.Follows.UnixMicro())))
}

func (c *command) prepareAndStart(ctx context.Context) (verdict, err error) {
	earlier, _ := c.noted()
	verdict = c.t.Begin(func() error {
		if err = c.session.Prepare(c.t.ID, c.digest()); err != nil {
			return err
		}
		return c.t.Remember(ctx, recordNote, c.t.ID+" "+c.started())
	})
	if verdict != nil {
		return verdict, err
	}
	c.record = remote.Record{ID: c.t.ID}
	if earlier != "" && earlier != c.t.ID { // nobody will read that record now, and its text may hold a secret
		if _, err := c.session.Remove(earlier); err != nil {
			return nil, err
		}
	}
	return c.start()
}

func (c *command) start() (verdict, err error) {
	verdict = c.t.Begin(func() error {
		err = c.session.Start(c.record.ID, job(c.p))
		return err
	})
	c.startedHere = verdict == nil
	return cmp.Or(verdict, errRunning), err
}

// finish returns the verdict on a command that is no longer running.
func (c *command) finish(state remote.State) (verdict, err error) {
	t := c.t
	outputs, err := c.session.Settle(c.record.ID, t.Masked)
	if err != nil {
		return nil, err
	}
	switch state {
	case remote.Gone:
		return worker.Fail(api.ReasonOutcomeUnknown, "the command's record is gone from the host, so it may have run"), nil
	case remote.Lost:
		return worker.Fail(api.ReasonOutcomeUnknown, "the command ended without an exit code, as when the host reboots"), nil
	case remote.Survived:
		return worker.Fail(api.ReasonOutcomeUnknown,
			"muster could not end all of the command's processes; some may belong to another user, or be stuck on a disk"), nil
	case remote.Stopped:
		t.Record("ran", true)
		if t.Aborted() {
			return worker.Waiting("the run was cancelled with --now, so muster ended the command's process group"), nil
		}
		return worker.Fail(api.ReasonTimeout,
			"the command was still running at the timeout, so muster ended its process group"), nil
	}
	changed, fault := report(t, c.record.ExitCode, outputs)
	if changed {
		t.Record("ran", true)
	}
	if c.record.ExitCode != 0 {
		return worker.Fail(spec.ReasonCommandFailed, "the command %s", describeExit(c.record.ExitCode)), nil
	}
	return fault, nil
}
