package sshrunner

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

// The notes of ssh.reboot.
const (
	// bootNote holds the boot id from before the reboot, and Task.Follows. It lasts across tries, so a retry does not reboot
	// a host that came back late. But it counts only until an earlier stage is redone, since that needs a reboot of its own.
	bootNote = "boot"
	// askedNote and sentNote hold a try's id. The first is stored before the command is sent, the second once it has arrived.
	askedNote, sentNote = "asked", "sent"
)

// reboot implements ssh.reboot.
func (r *runner) reboot(ctx context.Context, t *worker.Task, p spec.RebootParams) error {
	if t.Check {
		return r.previewReboot(ctx, t, p)
	}
	epoch := " " + t.Follows.UTC().Format(time.RFC3339Nano)
	before, isNoted := strings.CutSuffix(t.Remembered(bootNote), epoch)
	asked := t.Remembered(askedNote) == t.ID
	mayBeRebooting := asked || (isNoted && t.Remembered(sentNote) != "")
	s, err := r.open(ctx, t, p.Login())
	switch {
	case err != nil && !mayBeRebooting:
		return worker.Memory[patience](t).judge(ctx, t, err)
	case err != nil: // a host also denies logins while it shuts down and while it boots
		t.Record("rebooted", true)
		return worker.Working("not back from its reboot: %v", err)
	}
	defer s.close()
	switch {
	case s.BootID == "":
		return errNoBootID
	case isNoted && before != s.BootID:
		t.Record("rebooted", true)
		if actsOnTarget(t, p.Login()) { // later stages take the output for the target's own
			t.Output(spec.BootID, s.BootID)
		}
		t.Say("rebooted")
		return nil
	case t.Remembered(sentNote) == t.ID:
		return errStillUp
	}
	err = t.Begin(func() error {
		if err := t.Remember(ctx, bootNote, s.BootID+epoch); err != nil {
			return err
		}
		return sendReboot(ctx, t, s, p.Command, asked)
	})
	if err != nil && !asked {
		return err
	}
	return errStillUp
}

var errStillUp = worker.Working("the reboot command has been sent, but the host has not gone down")

var errNoBootID = worker.Certain(worker.Fail(api.ReasonInvalid,
	"the host has no /proc/sys/kernel/random/boot_id, so muster could not tell whether it has rebooted"))

// sendReboot runs the reboot command. It is safe to repeat, because the host runs it only during the boot that was noted.
// A repeat may fail just because the host is shutting down already, so that does not fail the try.
func sendReboot(ctx context.Context, t *worker.Task, s *session, command []string, isRepeat bool) error {
	if err := t.Remember(ctx, askedNote, t.ID); err != nil {
		return err
	}
	if len(command) == 0 {
		command = []string{"reboot"}
	}
	if err := s.Reboot(s.BootID, command); err != nil {
		return fmt.Errorf("%s: %w", s.conn, err)
	}
	code, said := s.RebootResult()
	_, _ = t.Text().Write(said)
	bySignal := code > 128 && code <= 128+64 // such as the signal that ends every process at shutdown
	if code > 0 && !bySignal && !isRepeat {
		hint := ""
		if !s.IsRoot {
			hint = "; it may need become: true"
		}
		return worker.Fail(spec.ReasonCommandFailed, "the reboot command %s%s", describeExit(code), hint)
	}
	return t.Remember(ctx, sentNote, t.ID)
}

func (r *runner) previewReboot(ctx context.Context, t *worker.Task, p spec.RebootParams) error {
	s, err := r.preview(ctx, t, p.Login())
	if err != nil {
		return err
	}
	if s.BootID == "" {
		return errNoBootID
	}
	return t.Change("rebooted", true, nil) // under --check, Change only reports
}
