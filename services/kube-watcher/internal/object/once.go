package object

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// A Job that has finished and been removed leaves no trace in the cluster, and applying it again would run it again.
// So the note under appliedNote says that it may have run. It is stored before the Job is sent.
const (
	appliedNote = "applied"
	noteSent    = "sent"
	// noteFailedIn is followed by the ID of the try that saw the Job fail. A later try may apply it again.
	noteFailedIn = "failed in "
)

var vanished = ready.Verdict{
	State: ready.Failed, Reason: api.ReasonOutcomeUnknown,
	Message: "it may have run, and was removed before muster saw it end; to run it again, start a new run",
}

// runsOnce tells whether a manifest is of a Job, or of a Pod that is meant to end.
func runsOnce(apiVersion, kind string, manifest []byte) bool {
	if apiVersion == "v1" && kind == "Pod" {
		var pod struct {
			Spec struct{ RestartPolicy string }
		}
		_ = json.Unmarshal(manifest, &pod) // the server refuses what is of another form
		return cmp.Or(pod.Spec.RestartPolicy, "Always") != "Always"
	}
	return apiVersion == "batch/v1" && kind == "Job"
}

func (t *try) mayHaveRun() bool {
	note := t.task.Remembered(appliedNote)
	return note == noteSent || note == noteFailedIn+t.task.ID
}

func (t *try) noteApplied(ctx context.Context) error {
	if !t.runsOnce {
		return nil
	}
	return t.task.Remember(ctx, appliedNote, noteSent)
}

// noteRefusal takes the note back, once the server has said that it did not accept the object.
func (t *try) noteRefusal(ctx context.Context) error { return t.task.Remember(ctx, appliedNote, "") }

// noteFailure leaves the note alone for a crash loop, since the Job goes on and may yet complete.
func (t *try) noteFailure(ctx context.Context, verdict ready.Verdict) error {
	if !t.runsOnce || (verdict.Reason != ready.ReasonJobFailed && verdict.Reason != ready.ReasonPodFailed) {
		return nil
	}
	return t.task.Remember(ctx, appliedNote, noteFailedIn+t.task.ID)
}

// finalVerdict judges an object that has gone by the last that was seen of it, if that shows how it ended.
func (t *try) finalVerdict(ctx context.Context, r reader, p spec.WaitParams) (_ ready.Verdict, ok bool) {
	last := cmp.Or(t.Cache.DeletedJob(t.in, t.uid), t.lastSeen)
	if last == nil {
		return ready.Verdict{}, false
	}
	verdict, err := t.judge(ctx, r, last, p)
	return verdict, err == nil && verdict.State != ready.Waiting
}
