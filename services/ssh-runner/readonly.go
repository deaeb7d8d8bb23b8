package sshrunner

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ssh-runner/internal/remote"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

// lastAttemptTimeout is how long the attempt at the deadline may take, in real time.
const lastAttemptTimeout = 5 * time.Second

// probe is what a try of a read-only command keeps between its looks.
type probe struct {
	session *session
	// record is that of the attempt that is running. Its ID is empty between attempts.
	record remote.Record
	nextAt time.Time
	// latest describes the latest attempt that has ended.
	latest string
}

// runReadOnly implements ssh.run with read_only. It repeats the command until that exits with 0. The host ends an attempt
// when the connection closes, so no attempt outlives its try.
func (r *runner) runReadOnly(ctx context.Context, t *worker.Task, p spec.RunParams) (err error) {
	c := worker.Memory[probe](t)
	if t.Last() {
		c.disconnect()
	} else if t.Now().Before(c.nextAt) {
		return worker.Waiting("%s", c.latest)
	}
	if c.session == nil {
		if c.session, err = r.open(ctx, t, p.Login()); err != nil {
			return cmp.Or(refusal(t, err), err)
		}
	}
	verdict, err := c.look(t, p)
	if err != nil {
		err = fmt.Errorf("%s: %w", c.session.conn, err)
		c.disconnect()
		return cmp.Or(refusal(t, err), err)
	}
	if c.record.ID == "" && descriptors.Wanted(descriptors.Hosts) {
		c.disconnect()
	}
	return verdict
}

func (c *probe) disconnect() {
	if c.session != nil {
		c.session.close()
	}
	c.session, c.record = nil, remote.Record{}
}

// look starts an attempt, or reads its result. verdict is the action's answer. err is set instead if the host could not be
// asked.
func (c *probe) look(t *worker.Task, p spec.RunParams) (verdict, err error) {
	s, running := c.session, worker.Working("%s", cmp.Or(c.latest, "the command is still running"))
	if c.record.ID == "" {
		c.record.ID = t.ID + "-" + rand.Text()[:8]
		if err := s.StartAttached(c.record.ID, job(p)); err != nil || !t.Last() {
			return running, err
		}
		s.AwaitCommand(lastAttemptTimeout)
	}
	hasEnded := s.CommandEnded()
	state, err := s.Follow(&c.record, t.Text())
	if err != nil || state == remote.Running || (state == remote.Prepared && !hasEnded) {
		return running, err
	}
	outputs, err := s.Remove(c.record.ID)
	code := c.record.ExitCode
	c.record, c.nextAt = remote.Record{}, t.Now().Add(pollInterval)
	switch {
	case err != nil:
		return nil, err
	case state != remote.Exited:
		c.latest = "the command ended without an exit code"
	case code != 0:
		t.Output(spec.ExitCode, code)
		c.latest = "the command " + describeExit(code)
	default:
		_, fault := report(t, code, outputs)
		return fault, nil
	}
	return worker.Waiting("%s", c.latest), nil
}
