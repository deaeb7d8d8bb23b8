package ansiblebridge

import (
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ansible-bridge/internal/record"
	"github.com/muster-fleet/muster/services/ansible-bridge/spec"
)

// verdict returns the action's answer for a process that has ended. Its messages name tasks as the playbook writes them,
// and hold nothing that a host has said.
func (x *try) verdict(r record.Result) error {
	t, where := x.t, atTask(r.LatestTask)
	x.recordChanges(r)
	switch {
	case r.State == record.Gone:
		return worker.Fail(api.ReasonOutcomeUnknown, "this machine has no record of the playbook, which may have run or may "+
			"still be running on the machine of an earlier ansible-bridge")
	case r.State == record.Lost:
		return worker.Fail(api.ReasonOutcomeUnknown, "Ansible ended without a result%s, as when it is killed", where)
	case r.State == record.Stopped && t.Aborted():
		return worker.Waiting("the run was cancelled with --now, so muster ended the playbook%s", where)
	case r.State == record.Stopped:
		return worker.Fail(api.ReasonTimeout, "the playbook was still running at the timeout, so muster ended it%s", where)
	case r.State == record.GaveUp && where == "":
		return worker.Certain(worker.Fail(spec.ReasonPlaybookError, "Ansible refused the playbook, and ran no task"))
	case r.State == record.GaveUp:
		return worker.Fail(spec.ReasonPlaybookError, "Ansible ended with an error%s", where)
	case r.Unreachable > 0:
		t.Output(spec.FailedTaskOutput, r.FailedTask)
		return worker.Fail(api.ReasonUnreachable, "Ansible could not connect%s", atTask(r.FailedTask))
	case r.Failures > 0:
		t.Output(spec.FailedTaskOutput, r.FailedTask)
		return worker.Fail(spec.ReasonTaskFailed, "the task %q failed (%s)",
			r.FailedTask, strings.TrimPrefix(r.FailedAt, x.site.Dir+"/"))
	case r.CutShort:
		return worker.Fail(spec.ReasonPlaybookStopped, "another host failed or ended the play before this host had finished")
	case !r.Ran:
		return worker.Fail(spec.ReasonUnmatched, "no play matched the host, or none had a task to run there")
	}
	t.Say("ok=%d changed=%d skipped=%d", r.OK, r.Changed, r.Skipped)
	return nil
}

func (x *try) recordChanges(r record.Result) {
	if r.Changed > 0 {
		x.t.Record("tasks", r.ChangedTasks)
	}
}

func atTask(name string) string {
	if name == "" {
		return ""
	}
	return fmt.Sprintf(" at the task %q", name)
}
