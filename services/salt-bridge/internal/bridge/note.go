package bridge

import (
	"context"
	"encoding/json"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/worker"
)

const noteKey = "job"

// jobNote identifies a Salt job that must not run twice. It is stored in the run's log before the job is sent. A later
// try, or a bridge that takes over, uses the jobNote to find the job.
type jobNote struct {
	ID     string `json:"id"`
	Resent bool   `json:"resent,omitempty"`
	// Failed means that the try has seen the job fail, and has written its output.
	Failed bool `json:"failed,omitempty"`
	// Created is when the job got its id, by the coordinator's clock. The time encoded in ID comes from the bridge's
	// clock, which may differ.
	Created time.Time `json:"created,omitzero"`
	// Try is the id of the try that sent the job.
	Try string `json:"try"`
	// Started is the try's Task.Started. Automatic retries have the same value, and `muster retry` changes it.
	Started time.Time `json:"started"`
}

// saveJobNote stores the job's id in the run's log, and waits until the note is committed.
func saveJobNote(ctx context.Context, t *worker.Task, j *job) error {
	text, err := json.Marshal(jobNote{
		ID: j.id, Resent: j.resent, Failed: j.failed, Created: j.created, Try: t.ID, Started: t.Started,
	})
	if err != nil {
		return err
	}
	return t.Remember(ctx, noteKey, string(text))
}

// noteFailure stores that the try has seen its job fail. Without that note, the next try would only look the job up and
// repeat its output. So an error does not matter.
func noteFailure(ctx context.Context, t *worker.Task, j *job) {
	j.failed = true
	_ = saveJobNote(ctx, t, j)
}

// currentJob returns the job in the try's memory. At the first look, that is jobToResume.
func currentJob(t *worker.Task) *job {
	j := worker.Memory[job](t)
	if *j == (job{}) {
		*j = jobToResume(t)
	}
	return j
}

// lastJobNote returns the latest note for the try's stage and target, or the zero value if there is none.
func lastJobNote(t *worker.Task) (note jobNote) {
	_ = json.Unmarshal([]byte(t.Remembered(noteKey)), &note)
	if note.Created.IsZero() {
		note.Created = salt.JobTime(note.ID)
	}
	return note
}

// jobToResume returns the job that was last recorded for this stage and target. The caller must check that job's
// outcome before it sends another job. After `muster retry`, jobToResume returns the zero job, because the
// operator has asked for the work to be done again. It also does so if an earlier try has seen the job fail.
func jobToResume(t *worker.Task) job {
	switch note := lastJobNote(t); {
	case note.Try == t.ID:
		return job{id: note.ID, created: note.Created, resent: note.Resent}
	case note.Started.Equal(t.Started) && !note.Failed:
		return job{id: note.ID, created: note.Created, fromEarlierTry: true}
	}
	return job{}
}
