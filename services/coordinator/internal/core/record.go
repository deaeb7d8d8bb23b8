package core

import (
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// Version is the stored format of Record, and of the plan within it. The core handles only this format: package journal
// converts older records as it reads them. Raise Version when an older muster would misread a new record.
const Version = 2

// Record is a decision, as the log stores it.
type Record struct {
	api.Record

	Start *Start `json:"start,omitempty"` // started
	// Task identifies a try, which must end by Deadline. Until is when all of the work's tries must have ended.
	Task     string     `json:"task,omitempty"`
	Deadline time.Time  `json:"deadline,omitzero"`
	Until    time.Time  `json:"until,omitzero"`
	At       time.Time  `json:"at,omitzero"`        // again: when the next try is due
	Reason   string     `json:"reason,omitempty"`   // note, extended: the trouble of the backend or the worker
	Notes    task.Notes `json:"notes,omitempty"`    // remembered: all of the work's notes
	Reopened []Ref      `json:"reopened,omitempty"` // retried
	// By is how far an extended record moves the deadlines.
	By time.Duration `json:"by,omitempty"`
	// Event is set on the last signal record of a try: the sequence of its event.
	Event uint64 `json:"event,omitempty"`
	// Aside marks a finished record that ends a run whose other records cannot be used.
	Aside   bool   `json:"aside,omitempty"`
	Digest  string `json:"digest,omitempty"`   // finished: that of Start
	Files   string `json:"files,omitempty"`    // finished: that of Start
	FileKey string `json:"file_key,omitempty"` // finished: that of Start
}

// Start is all that a run is made from.
type Start struct {
	// UID tells this run from any other that has had its id.
	UID string `json:"uid"`
	// Digest identifies what was asked for, so that asking again can be told from asking for something else.
	Digest string     `json:"digest"`
	Plan   *plan.Plan `json:"plan"`
	// Only holds the targets within --limit. Empty means all.
	Only      []int `json:"only,omitempty"`
	Check     bool  `json:"check,omitempty"`
	Simulated bool  `json:"simulated,omitempty"`
	// Files is the run that the plan's files were uploaded for: this one, or the first of those that it retries.
	Files string `json:"files,omitempty"`
	// FileKey names the object among those files that is the key to the plan's references to them. A retry has none.
	FileKey string `json:"file_key,omitempty"`
	// Events is the last event that was stored before the run began.
	Events uint64 `json:"events"`

	RetryOf string `json:"retry_of,omitempty"`
	// Kept is the work that stands from that run, and Failed the work that failed there and is now done again.
	Kept   []Kept `json:"kept,omitempty"`
	Failed []Ref  `json:"failed,omitempty"`
	// Notes are those on the work that did not succeed there.
	Notes []WorkNotes `json:"notes,omitempty"`
}

// WorkNotes are a worker's notes on one work.
type WorkNotes struct {
	Ref
	Notes task.Notes `json:"notes"`
}

// Ref names one target's work in a stage.
type Ref struct {
	Stage  string `json:"stage"`
	Target string `json:"target"`
}

// Kept is finished work that a retry takes over.
type Kept struct {
	Ref
	Result   api.Result `json:"result"`
	Attempts int        `json:"attempts,omitempty"`
	Started  time.Time  `json:"started,omitzero"`
	Finished time.Time  `json:"finished,omitzero"`
}

// Started returns the first record of a run.
func Started(id string, now time.Time, start *Start) Record {
	return Record{Record: api.Record{V: Version, Kind: api.KindStarted, Run: id, Time: now}, Start: start}
}

// record begins a record about the run, or about one piece of its work.
func (r *Run) record(kind string, now time.Time, w *work) *Record {
	rec := &Record{Record: api.Record{V: Version, Kind: kind, Run: r.id, Time: now}}
	if w != nil {
		rec.Stage, rec.Target, rec.Try = w.stage.Name, w.target.Name, w.attempts
	}
	return rec
}

func (r *Run) ended(w *work, now time.Time, result api.Result) *Record {
	rec := r.record(api.KindEnded, now, w)
	rec.Result = &result
	return rec
}
