package sshrunner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/internal/backend/sshclient"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ssh-runner/internal/remote"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

// unreachableAfter is how long a host may be out of reach before a try that has changed nothing gives up. Without this
// limit, a dead host would hold its slot for the whole timeout, which is chosen for the command.
const unreachableAfter = time.Minute

// session is a shell on a host, with its connection.
type session struct {
	*remote.Shell
	conn *sshclient.Conn
	// close ends the connection. It is also called when the context that opened the session ends.
	close func()
}

// open logs in to the host of a try, and starts a shell.
func (r *runner) open(ctx context.Context, t *worker.Task, login spec.Login) (*session, error) {
	to, err := destination(ctx, t, login)
	if err != nil {
		return nil, err
	}
	return r.openTo(ctx, t, to, login.Become)
}

func (r *runner) openTo(ctx context.Context, t *worker.Task, to sshclient.Destination, become bool) (*session, error) {
	if become {
		if err := r.w.Allow(allow.Users, "root"); err != nil {
			return nil, err
		}
	}
	grant, err := descriptors.Take(ctx, descriptors.Hosts, descriptors.PerDial)
	if err != nil {
		return nil, err
	}
	conn, err := r.dialer.Dial(ctx, to)
	if err != nil {
		grant.Release()
		return nil, err
	}
	grant.Keep(1)
	release := func() {
		conn.Close()
		grant.Release()
	}
	stop := context.AfterFunc(ctx, release)
	s := &session{conn: conn, close: func() {
		stop()
		release()
	}}
	s.Shell, err = remote.Open(conn, become && conn.User() != "root", func() { r.w.Wake(t.Target) })
	if err != nil {
		s.close()
		return nil, fmt.Errorf("%s: %w", conn, err)
	}
	return s, nil
}

// destination says where a try connects. The stage's parameters come first, then the inventory's variables. The SSH
// configuration supplies the rest.
func destination(ctx context.Context, t *worker.Task, login spec.Login) (to sshclient.Destination, err error) {
	host := plan.Target{Name: t.Target, Address: t.Address, Login: t.Login}
	if actsOnTarget(t, login) {
		if to.HostKey, err = expectedKey(t); err != nil {
			return to, err
		}
	} else if host, err = otherHost(ctx, t, login.Host); err != nil {
		return to, err
	}
	to.Name, to.Address = host.Name, host.Address
	to.User, to.Port = cmp.Or(login.User, host.Login.User), cmp.Or(login.Port, host.Login.Port)
	switch {
	case to.User != "" && !spec.IsUser(to.User):
		return to, worker.Fail(api.ReasonInvalid, "%.80q is not a user's name", to.User)
	case strings.Contains(to.Name+to.Address, "/"):
		return to, worker.Fail(api.ReasonInvalid, "%s is not a host's name; set `host` to the machine to act on", to.Name)
	}
	return to, nil
}

func actsOnTarget(t *worker.Task, login spec.Login) bool {
	return login.Host == "" || login.Host == t.Target
}

// otherHost returns what the plan knows of a host. A host that is not a target has only its name.
func otherHost(ctx context.Context, t *worker.Task, name string) (plan.Target, error) {
	targets, err := worker.FromPlan(ctx, t, func(p *plan.Plan) map[string]plan.Target {
		byName := map[string]plan.Target{}
		for _, target := range p.Targets {
			byName[target.Name] = plan.Target{Address: cmp.Or(target.Address, target.FoundAt), Login: target.Login}
		}
		return byName
	})
	host := targets[name]
	host.Name = name
	if name == t.Parent {
		host.Address = t.ParentAddress
	}
	return host, err
}

// expectedKey returns the host key that an earlier stage has given the target or has accepted, or nil.
func expectedKey(t *worker.Task) (ssh.PublicKey, error) {
	input, given := t.Inputs[spec.HostKey]
	if !given {
		return nil, nil
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey(fmt.Append(nil, input))
	if err != nil {
		return nil, worker.Fail(api.ReasonInvalid, "an earlier stage's output %s is not a public SSH key", spec.HostKey)
	}
	return key, nil
}

// refusal returns the failure for an error that trying again would not cure, or nil. It adds the host's own words to
// the output text.
func refusal(t *worker.Task, err error) error {
	const howToAccept = "if you trust it, add the key with ssh, or put first a stage of ssh.wait with accept_host_key: "
	shellErr, noShell := errors.AsType[*remote.ShellError](err)
	switch {
	case errors.Is(err, sshclient.ErrConfig), errors.Is(err, allow.ErrRefused):
		return worker.Fail(api.ReasonInvalid, "%v", err)
	case errors.Is(err, sshclient.ErrDenied):
		return worker.Fail(spec.ReasonLoginDenied, "%v", err)
	case errors.Is(err, sshclient.ErrUnknownHost):
		return worker.Fail(spec.ReasonHostKey, "%v; %s", err, howToAccept+"new")
	case errors.Is(err, sshclient.ErrWrongHostKey):
		return worker.Fail(spec.ReasonHostKey, "%v. If the host was reinstalled, see accept_host_key of ssh.wait", err)
	case noShell:
		fmt.Fprintln(t.Text(), shellErr.Said)
		return worker.Fail(spec.ReasonNoShell, "%v", err)
	}
	return nil
}

// patience tracks for how long a try has been unable to log in.
type patience struct{ since time.Time }

// judge takes the error of a login that was to come before any change. It fails the try if the host refuses, or has been
// out of reach for too long. Otherwise it returns the error, so that the login is tried again.
func (p *patience) judge(ctx context.Context, t *worker.Task, err error) error {
	if failure := refusal(t, err); failure != nil {
		return failure
	}
	if p.since.IsZero() {
		p.since = t.Now()
	}
	if t.Since(p.since) >= unreachableAfter && ctx.Err() == nil {
		return worker.Fail(api.ReasonUnreachable, "%v. Nothing was run. To wait longer for a host, put ssh.wait first", err)
	}
	return err
}

// preview is a changing action's look under --check. It tests only the login.
func (r *runner) preview(ctx context.Context, t *worker.Task, login spec.Login) (*session, error) {
	s, err := r.open(ctx, t, login)
	if err != nil {
		return nil, cmp.Or(refusal(t, err), err)
	}
	s.close()
	return s, nil
}
