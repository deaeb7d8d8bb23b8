package api

import "time"

// Status is the state of a run, of a stage, or of one target's work in a stage.
type Status string

// Statuses, and what can have them.
const (
	Pending   Status = "pending"   // stage, target
	Running   Status = "running"   // run, stage, target
	Stopping  Status = "stopping"  // run: the verdict is certain, and changes under way have yet to report
	Succeeded Status = "succeeded" // run, stage, target
	Degraded  Status = "degraded"  // run, stage: it lost targets, within its limits
	Failed    Status = "failed"    // run, stage, target
	Cancelled Status = "cancelled" // run
	SetAside  Status = "set_aside" // run: its records cannot be stored or read back, so it has no verdict
	Ignored   Status = "ignored"   // target
	Skipped   Status = "skipped"   // target; a stage that a stop cut short
)

// Final tells whether the status is one that things end in.
func (s Status) Final() bool {
	return s != "" && s != Pending && s != Running && s != Stopping
}

// Reasons that muster itself gives. Actions add their own, such as "state_failed".
const (
	ReasonTimeout         = "timeout"          // the time ran out, and a last look found the target not there yet
	ReasonUnreachable     = "unreachable"      // the backend could not be asked
	ReasonWorkerSilent    = "worker_silent"    // the worker reported nothing, even past the deadline
	ReasonWorkerBusy      = "worker_busy"      // the try is waiting its turn in the worker
	ReasonWorkerFault     = "worker_fault"     // the worker has met a fault of its own, such as a panic
	ReasonInterrupted     = "interrupted"      // the time ran out during an outage, with a step of muster's own still to take
	ReasonParentFailed    = "parent_failed"    // a parent was lost in an earlier stage
	ReasonLostEarlier     = "lost_earlier"     // the target was lost in an earlier stage
	ReasonRunStopped      = "run_stopped"      // the run stopped first
	ReasonAlreadyDeployed = "already_deployed" // it or a parent was found Deployed, under ignore_deployed_machines
	ReasonIgnored         = "ignored"          // by the stage's `ignore`
	ReasonOutsideLimit    = "outside_limit"    // of the retry of a cancelled run
	ReasonSignalled       = "signalled"        // an event.wait was told {"ok": false}
	ReasonInvalid         = "invalid"          // the worker cannot use the task's parameters or secrets
	ReasonMismatch        = "mismatch"         // the target differs from the plan, and muster will not change it
	ReasonOutcomeUnknown  = "outcome_unknown"  // work that is not safe to repeat may or may not have happened
)

// MaxOutputs is the most bytes that the outputs of a Result may take, as JSON.
const MaxOutputs = 4 << 10

// Result is how one target's work in a stage stands.
type Result struct {
	Status  Status         `json:"status"`
	Reason  string         `json:"reason,omitempty"`
	Message string         `json:"message,omitempty"`
	Changed bool           `json:"changed"`
	Changes map[string]any `json:"changes,omitzero"`
	Address string         `json:"address,omitempty"` // learnt from the backend
	// Outputs are values that the action found, such as an address or a key's fingerprint. Secrets in them are masked.
	Outputs map[string]any `json:"outputs,omitempty"`
}

// Target is one row of a report.
type Target struct {
	Name   string            `json:"name"`
	Stage  string            `json:"stage,omitempty"` // in a TargetsPage
	Parent string            `json:"parent,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Result
	Attempts int       `json:"attempts"`
	Started  time.Time `json:"started,omitzero"`
	Finished time.Time `json:"finished,omitzero"`
}

// Stage is one stage of a report. Total leaves out the ignored targets.
type Stage struct {
	Name      string `json:"name"`
	Action    string `json:"action"`
	Status    Status `json:"status"`
	GateOpen  bool   `json:"gate_open"`
	Total     int    `json:"total"`
	Succeeded int    `json:"succeeded"`
	Failed    int    `json:"failed"`
	Ignored   int    `json:"ignored"`
	Skipped   int    `json:"skipped"`
	Running   int    `json:"running"`
	// After names the stages that it follows directly.
	After []string `json:"after,omitempty"`
	// Budgets are those of its first limits, its own percentage first.
	Budgets []Budget `json:"budgets,omitempty"`
	// IgnoreErrors tells that the stage's failures lose nobody.
	IgnoreErrors bool `json:"ignore_errors,omitempty"`
	// Targets holds every target in the CLI's report. On the bus it holds the run's first failures;
	// SubjectRunTargets pages through the rest.
	Targets []Target `json:"targets"`
}

// Report is the state of a run.
type Report struct {
	Run    string `json:"run"`
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Message says why the run stopped, if it did.
	Message   string    `json:"message,omitempty"`
	Check     bool      `json:"check"`
	Simulated bool      `json:"simulated,omitempty"`
	RetryOf   string    `json:"retry_of,omitempty"`
	RetriedBy string    `json:"retried_by,omitempty"`
	Started   time.Time `json:"started"`
	Finished  time.Time `json:"finished,omitzero"`
	// Interrupted is set by the CLI on an unfinished embedded run that no process is driving.
	Interrupted bool `json:"interrupted,omitempty"`
	// Repeated is set by the CLI when it was asked to run or resume a run that had ended already, and so did nothing.
	Repeated bool `json:"repeated,omitempty"`
	// Total counts the targets that take part in the run, and Lost those that failed in any stage.
	Total int `json:"total"`
	Lost  int `json:"lost"`
	// Budget is that of max_lost_percentage, if the plan sets one.
	Budget *Budget `json:"budget,omitempty"`
	// Services are the workers that the run needs, and Missing those of them that nobody runs at the moment.
	// A backend other than the default follows a slash: "maas-watcher/east".
	Services []string `json:"services,omitempty"`
	Missing  []string `json:"missing,omitempty"`
	Stages   []Stage  `json:"stages,omitempty"`
}
