package sshrunner

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/internal/backend/sshclient"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

// deniedInterval is the time before another login after one was denied. Many sites ban a client that is denied often.
const deniedInterval = 15 * time.Second

var acceptances = map[string]sshclient.Acceptance{"new": sshclient.AcceptNew, "changed": sshclient.AcceptChanged}

// wait implements ssh.wait.
func (r *runner) wait(ctx context.Context, t *worker.Task, p spec.WaitParams) error {
	to, err := destination(ctx, t, p.Login())
	if err != nil {
		return err
	}
	to.Accept = acceptances[p.AcceptHostKey]
	if to.Accept == sshclient.AcceptChanged { // the host may have been reinstalled since an earlier stage gave its key
		to.HostKey = nil
	}
	t.LookAgainIn(pollInterval)
	s, err := r.openTo(ctx, t, to, p.Become)
	switch {
	case err == nil:
	case errors.Is(err, sshclient.ErrConfig), errors.Is(err, sshclient.ErrUnknownHost), errors.Is(err, allow.ErrRefused):
		return refusal(t, err) // no boot of the host would change these
	case ctx.Err() != nil:
		return err
	case errors.Is(err, sshclient.ErrDenied):
		t.LookAgainIn(deniedInterval)
		fallthrough
	default:
		return worker.Waiting("%v", err)
	}
	defer s.close()
	message := "logged in as " + s.conn.User()
	if p.CloudInit {
		if err := cloudInitDone(t, s); err != nil {
			return err
		}
		message += "; cloud-init has finished"
	}
	if p.AcceptHostKey != "" {
		message += keepHostKey(t, s.conn, actsOnTarget(t, p.Login()))
	}
	t.Say("%s", message)
	return nil
}

// keepHostKey passes an accepted key on to later stages and later runs. It returns words for the result's message.
func keepHostKey(t *worker.Task, conn *sshclient.Conn, isTarget bool) string {
	if isTarget {
		t.Output(spec.HostKey, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(conn.HostKey()))))
	}
	if t.Check {
		return ""
	}
	switch saved, err := conn.SaveHostKey(); {
	case err != nil:
		return "; its host key is accepted for this run, but was not saved: " + err.Error()
	case saved:
		return "; saved its host key " + ssh.FingerprintSHA256(conn.HostKey())
	}
	return ""
}

// cloudInitDone returns nil if cloud-init has finished without an error.
func cloudInitDone(t *worker.Task, s *session) error {
	status, report, err := s.CloudInit()
	if err != nil {
		return worker.Waiting("%s: %v", s.conn, err) // cloud-init may reboot the host
	}
	switch status {
	case "done", "degraded done": // "degraded" means only warnings, such as for a deprecated key
		return nil
	case "running", "degraded running":
		return worker.Waiting("cloud-init is still running")
	case "not run", "not started":
		return worker.Waiting("cloud-init has not started")
	}
	_, _ = t.Text().Write(report)
	switch status {
	case "":
		return worker.Fail(spec.ReasonCloudInitFailed, "`cloud-init status` does not work; it may be missing, or need `become`")
	case "disabled":
		return worker.Fail(spec.ReasonCloudInitFailed, "cloud-init is disabled; it may have found no data source")
	}
	return worker.Fail(spec.ReasonCloudInitFailed, "cloud-init reports an error")
}
