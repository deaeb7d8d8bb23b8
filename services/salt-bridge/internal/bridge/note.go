package bridge

import (
	"context"
	"encoding/json"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/worker"
)

const noteKey = "job"

// jobNote is stored in the run's log before a state is sent. From it, another bridge or a later try finds the job.
type jobNote struct {
	ID     string `json:"id"`
	Resent bool   `json:"resent,omitempty"`
	// Created is by the coordinator's clock. The time in the id is by that of the bridge which chose it.
	Created time.Time `json:"created,omitzero"`
	// Try is the id of the try that sent the job.
	Try string `json:"try"`
	// Started is the same for a try and its automatic retries, and changes with `muster retry`.
	Started time.Time `json:"started"`
}

func noteJob(ctx context.Context, t *worker.Task, j *job) error {
	text, err := json.Marshal(jobNote{ID: j.id, Resent: j.resent, Created: j.created, Try: t.ID, Started: t.Started})
	if err != nil {
		return err
	}
	return t.Remember(ctx, noteKey, string(text))
}

// lastJob returns the zero note if no job has been noted.
func lastJob(t *worker.Task) (note jobNote) {
	_ = json.Unmarshal([]byte(t.Remembered(noteKey)), &note)
	if note.Created.IsZero() {
		note.Created = salt.JobTime(note.ID)
	}
	return note
}

// notedJob returns the job that must be accounted for before the states are sent again. After `muster retry` there is
// none: the operator has asked for the states to be applied again.
func notedJob(t *worker.Task) job {
	switch note := lastJob(t); {
	case note.Try == t.ID:
		return job{id: note.ID, created: note.Created, resent: note.Resent}
	case note.Started.Equal(t.Started):
		return job{id: note.ID, created: note.Created, fromEarlierTry: true}
	}
	return job{}
}
