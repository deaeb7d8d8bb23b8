package bridge

import (
	"context"
	"encoding/json"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

const bootNoteKey = "boot"

var defaultRebootCommand = []string{"shutdown", "-r", "now"}

// bootNote names the boot that the host must leave. It is stored before the reboot command is sent, and it outlasts the
// try. So a retry finds that a host has rebooted late, and does not reboot the host again.
type bootNote struct {
	ID string `json:"id"`
	// Follows is the try's Task.Follows. If a retry has redone an earlier stage, such as an upgrade, then a boot
	// since this note may have come before that work, and does not count.
	Follows time.Time `json:"follows,omitzero"`
}

// notedBoot returns the id of the boot that the host must leave, or "" if none has been noted yet.
func notedBoot(t *worker.Task) string {
	var note bootNote
	if json.Unmarshal([]byte(t.Remembered(bootNoteKey)), &note) != nil || !note.Follows.Equal(t.Follows) {
		return ""
	}
	return note.ID
}

func noteBoot(ctx context.Context, t *worker.Task, id string) error {
	text, err := json.Marshal(bootNote{ID: id, Follows: t.Follows})
	if err != nil {
		return err
	}
	return t.Begin(func() error { return t.Remember(ctx, bootNoteKey, string(text)) })
}

// reboot implements salt.reboot. Only a new boot id makes it succeed, because the command's result proves nothing: an
// immediate reboot kills the job, and a delayed reboot returns while the host is still up.
func (b *bridge) reboot(ctx context.Context, t *worker.Task, p spec.RebootParams) error {
	if err := b.allow(p.Needs()); err != nil {
		return err
	}
	ids, err := b.bootIDs.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	current, answered := ids.Values[t.Target]
	noted, last := notedBoot(t), lastJobNote(t)
	requested := noted != "" && last.ID != "" && !last.Failed
	switch {
	case current == "" && requested && ids.Errors[t.Target] == nil:
		t.Record("reboot", "requested")
		return worker.Working("the minion has not come back from the reboot")
	case !answered:
		return b.explainNoAnswer(ctx, t, ids.Errors[t.Target])
	case current == "":
		return worker.Fail(spec.ReasonRebootFailed,
			"the host has no boot id, so a reboot could not be confirmed; it must run Linux")
	case t.Check:
		t.Record("reboot", "requested")
		t.Say("would reboot")
		return nil
	case noted == "":
		if err := noteBoot(ctx, t, current); err != nil {
			return err
		}
	case current != noted:
		t.Record("reboot", "done")
		t.Output(spec.BootIDOutput, current)
		t.Say("the host has rebooted")
		return nil
	}
	return b.requestReboot(ctx, t, p, current)
}

// requestReboot runs the reboot command once in a try, on a host that is still in the noted boot. It never returns nil.
func (b *bridge) requestReboot(ctx context.Context, t *worker.Task, p spec.RebootParams, bootID string) error {
	j := currentJob(t)
	if j.fromEarlierTry { // that try's command has not rebooted the host, so this try runs the command again
		*j = job{}
	}
	if p.Command == nil {
		p.Command = defaultRebootCommand
	}
	if !j.succeeded {
		answer, err := b.advanceJob(ctx, t, j, jobSpec{
			function: salt.RebootFunction, kwargs: salt.Reboot(bootID, p.Command),
			activity: "running the reboot command", once: true, waitsFor: salt.Process.MayWrite, mayNotReturn: true,
		})
		if err != nil {
			return err
		}
		writeOutput(t, j, answer)
		if answer.Code != 0 && !answer.WasKilled() {
			noteFailure(ctx, t, j)
			return worker.Fail(spec.ReasonRebootFailed, "the reboot command %s", describeFailure(t, j, answer))
		}
		j.succeeded = true
	}
	t.Record("reboot", "requested")
	return worker.Working("the reboot command has run (job %s), but the host has not gone down", j.id)
}
