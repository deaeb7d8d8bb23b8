package core

import (
	"encoding/json"
	"slices"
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

	// Start is set in a started record.
	Start *Start `json:"start,omitempty"`

	// A try record sets these. Task identifies the try. StageDeadline bounds all tries of the work together.
	Task          string    `json:"task,omitempty"`
	TryDeadline   time.Time `json:"deadline,omitzero"`
	StageDeadline time.Time `json:"until,omitzero"`

	// Cohort is set in a try record of a stage whose targets start together.
	Cohort task.Cohort `json:"cohort,omitzero"`

	// NextTryAt is set in an again record.
	NextTryAt time.Time `json:"at,omitzero"`
	// Reason, in a note or an extended record, says that the backend is unreachable or that the worker is busy.
	Reason string `json:"reason,omitempty"`
	// Notes, in a remembered record, holds all of the work's notes, not only the new ones. A try record that
	// was read from format 1 has one too.
	Notes task.Notes `json:"notes,omitempty"`
	// Reopened, in a retried record, lists the works that become pending again.
	Reopened []Ref `json:"reopened,omitempty"`
	// By is how far an extended record moves the deadlines.
	By time.Duration `json:"by,omitempty"`
	// Event is the sequence of a custom event. It is set only in the last signal record that a try may write.
	Event uint64 `json:"event,omitempty"`
	// Aside, in a finished record, says that the run was set aside because its other records cannot be used.
	Aside bool `json:"aside,omitempty"`

	// A finished record copies these from Start, so that they are known without a replay.
	Digest  string `json:"digest,omitempty"`
	Files   string `json:"files,omitempty"`
	FileKey string `json:"file_key,omitempty"`
}

// Start holds everything that is needed to build a run.
type Start struct {
	// UID is unique to this run. The id is not, because it can be reused after a purge.
	UID string `json:"uid"`
	// Digest is a hash of the request. A second request with the same id and digest joins the run.
	Digest string     `json:"digest"`
	Plan   *plan.Plan `json:"plan"`
	// Submission is a plan.Submission, which a correction and `muster show` read. Format 1 has none.
	Submission json.RawMessage `json:"submission,omitempty"`
	// Only holds the indexes of the targets that --limit selects. Empty means all targets.
	Only      []int  `json:"only,omitempty"`
	Limit     string `json:"limit,omitempty"` // the pattern that gave Only, for people to read
	Check     bool   `json:"check,omitempty"`
	Simulated bool   `json:"simulated,omitempty"`
	// Files is the id of the run that the plan's files were uploaded for. A retry uses the files of the original run.
	Files string `json:"files,omitempty"`
	// FileKey names the stored key that encrypts the files' hashes in the plan.
	FileKey string `json:"file_key,omitempty"`
	// Events is the sequence of the last event that was stored before the run began.
	Events uint64 `json:"events"`
	// By and Reason come from the command that started the run. By is empty if that command had no known user.
	By     string            `json:"by,omitempty"`
	Reason string            `json:"reason,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`

	// RetryOf is the id of the finished run that this run retries. The fields below come from that run.
	RetryOf string `json:"retry_of,omitempty"`
	// Corrected says that a plan with approval was corrected, and nobody has approved anything since. A correction could
	// avoid a request in many ways, as with a larger first batch. So no stage starts a target until a person has approved.
	Corrected bool `json:"corrected,omitempty"`
	// EarlierStarters names the users who started the earlier runs of the line, each once.
	EarlierStarters []string `json:"earlier_starters,omitempty"`
	// Kept holds the results that are not redone. Failed lists the failed works that are redone.
	Kept   []Kept `json:"kept,omitempty"`
	Failed []Ref  `json:"failed,omitempty"`
	// Changed lists the works whose earlier changes still count for ${{ stages.NAME.changed }}.
	Changed []Ref `json:"changed,omitempty"`
	// Down lists the works that have left their targets out of service. Those targets keep their slots.
	Down []Ref `json:"down,omitempty"`
	// Notes holds the workers' notes on the works that did not succeed.
	Notes []WorkNotes `json:"notes,omitempty"`
}

// Starters names the users who started this run or an earlier run of its line, each once and the earliest first.
func (s *Start) Starters() []string {
	starters := slices.Clone(s.EarlierStarters)
	if s.By != "" && !slices.Contains(starters, s.By) {
		starters = append(starters, s.By)
	}
	return starters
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

// Kept is a finished work that a retry copies from the run before it.
type Kept struct {
	Ref
	Result   api.Result `json:"result"`
	Attempts int        `json:"attempts,omitempty"`
	Started  time.Time  `json:"started,omitzero"`
	Finished time.Time  `json:"finished,omitzero"`
	// SoakUntil is when the soak after the work ends. Outages have been added to it.
	SoakUntil time.Time `json:"soak_until,omitzero"`
}

// Started returns the first record of a run.
func Started(id string, now time.Time, start *Start) Record {
	return Record{Record: api.Record{V: Version, Kind: api.KindStarted, Run: id, Time: now}, Start: start}
}

// record returns a new record about a work or, if w is nil, about the whole run.
func (r *Run) record(kind string, now time.Time, w *work) *Record {
	rec := &Record{Record: api.Record{V: Version, Kind: kind, Run: r.id, Time: now}}
	if w != nil {
		rec.Stage, rec.Target, rec.Try = w.stage.Name, w.target.Name, w.attempts
	}
	return rec
}

func (r *Run) ended(w *work, now time.Time, result api.Result) *Record {
	rec := r.record(api.KindEnded, now, w)
	rec.Result, rec.RolledBack, rec.OutOfService = &result, w.rolledBack(), w.staysDown(result) && !r.start.Check
	rec.Lost = result.Status == api.Failed && !w.stage.IgnoreErrors && w.block == nil &&
		!slices.ContainsFunc(w.target.works, (*work).lost)
	return rec
}
