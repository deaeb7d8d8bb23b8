package object

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// A Job that has finished and been deleted leaves no trace in the cluster, so applying it again would run it again. To
// prevent that, muster records that the Job may have run, before it sends the Job. The record is a note: a key and a
// value that Task.Remember stores in the run's log. appliedNote is the key, and the other two constants are its values.
const (
	appliedNote = "applied"
	noteSent    = "sent"
	// noteFailedIn is followed by the ID of the try that saw the Job fail. A later try may apply the Job again.
	noteFailedIn = "failed in "
)

var outcomeUnknown = ready.Verdict{
	State: ready.Failed, Reason: api.ReasonOutcomeUnknown,
	Message: "the Job or Pod may have run, but was removed before muster saw it end; to run it again, start a new run",
}

// runsOnce reports whether a manifest describes a Job, or a Pod that is meant to finish.
func runsOnce(apiVersion, kind string, manifest []byte) bool {
	if apiVersion == "v1" && kind == "Pod" {
		var pod struct {
			Spec struct{ RestartPolicy string }
		}
		_ = json.Unmarshal(manifest, &pod) // the server will reject a malformed manifest
		return cmp.Or(pod.Spec.RestartPolicy, "Always") != "Always"
	}
	return apiVersion == "batch/v1" && kind == "Job"
}

// mayHaveRun reports whether the Job may have run already, so that this try must not create it again.
func (t *try) mayHaveRun() bool {
	note := t.task.Remembered(appliedNote)
	return note == noteSent || note == noteFailedIn+t.task.ID
}

// mayHaveRunInFormat1 reports whether a worker that stored no notes may have sent the Job since the last `muster retry`.
func (t *try) mayHaveRunInFormat1() bool {
	old := task.ParseFormat1Note(t.task.Remembered(task.Format1Note))
	if !t.runsOnce || t.task.Check || old.Opened.Before(t.task.Started) || t.task.Remembered(appliedNote) != "" {
		return false
	}
	return t.task.Inherited || old.Opened.Before(t.task.Opened)
}

// noteApplied records that the Job may have run. It does nothing for other kinds of object.
func (t *try) noteApplied(ctx context.Context) error {
	if !t.runsOnce {
		return nil
	}
	return t.task.Remember(ctx, appliedNote, noteSent)
}

// noteRefusal clears the record that the Job may have run. Call it after the server has rejected the Job, because a
// rejected Job cannot have run.
func (t *try) noteRefusal(ctx context.Context) error { return t.task.Remember(ctx, appliedNote, "") }

// noteFailure records that the Job or Pod has failed, which lets a later try apply it again. A crash loop is not
// recorded, because the Job keeps running and may still complete.
func (t *try) noteFailure(ctx context.Context, verdict ready.Verdict) error {
	if !t.runsOnce || (verdict.Reason != spec.ReasonJobFailed && verdict.Reason != spec.ReasonPodFailed) {
		return nil
	}
	return t.task.Remember(ctx, appliedNote, noteFailedIn+t.task.ID)
}

// finalVerdict judges a deleted object by its last known state. ok is false unless that state shows that the object
// succeeded or failed.
func (t *try) finalVerdict(ctx context.Context, r reader, p spec.WaitParams) (_ ready.Verdict, ok bool) {
	last := cmp.Or(t.Cache.DeletedJob(t.in, t.uid), t.lastSeen)
	if last == nil {
		return ready.Verdict{}, false
	}
	verdict, err := t.judge(ctx, r, last, p)
	return verdict, err == nil && verdict.State != ready.Waiting
}
