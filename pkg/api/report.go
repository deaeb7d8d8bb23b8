package api

import "time"

// Status is the state of a run, of a stage, or of one target's work in a stage.
type Status string

// Statuses. Each comment says whether a run, a stage or a target can have the status.
const (
	Pending   Status = "pending"   // stage, target
	Running   Status = "running"   // run, stage, target
	Stopping  Status = "stopping"  // run: the verdict is certain, but some changes are still under way
	Succeeded Status = "succeeded" // run, stage, target
	Degraded  Status = "degraded"  // run, stage: some targets failed, but no limit was breached
	Failed    Status = "failed"    // run, stage, target
	Cancelled Status = "cancelled" // run
	SetAside  Status = "set_aside" // run: its records cannot be stored or read back, so it has no verdict
	Ignored   Status = "ignored"   // target
	Skipped   Status = "skipped"   // target, or a stage that was unfinished when the run stopped
)

// Final tells whether the status means that the run, stage or target has ended.
func (s Status) Final() bool {
	return s != "" && s != Pending && s != Running && s != Stopping
}

// Reasons that muster itself gives. Actions add their own, such as "state_failed".
const (
	ReasonTimeout         = "timeout"          // the target was still not ready at the deadline
	ReasonUnreachable     = "unreachable"      // the backend could not be asked
	ReasonWorkerSilent    = "worker_silent"    // the worker reported no result, even after the deadline
	ReasonWorkerBusy      = "worker_busy"      // the try is waiting in the worker for a free file descriptor
	ReasonWorkerFault     = "worker_fault"     // the worker had an internal error, such as a panic or invalid outputs
	ReasonInterrupted     = "interrupted"      // the deadline passed while muster was down and had a step to take
	ReasonParentFailed    = "parent_failed"    // a parent was lost in an earlier stage
	ReasonLostEarlier     = "lost_earlier"     // the target was lost in an earlier stage
	ReasonRunStopped      = "run_stopped"      // the run stopped before the target finished the stage
	ReasonAlreadyDeployed = "already_deployed" // ignore_deployed_machines is set, and the target or a parent is Deployed
	ReasonIgnored         = "ignored"          // the stage's `ignore` names the target
	ReasonOutsideLimit    = "outside_limit"    // the --limit of a retry left the target out
	ReasonNoSlot          = "no_slot"          // targets that are down hold every slot of a max_unavailable window
	ReasonNotNeeded       = "not_needed"       // `when` or `unless` left the target out, or there was nothing to roll back
	ReasonUnchecked       = "unchecked"        // with status succeeded: --check could not tell whether the work would succeed
	ReasonSignalled       = "signalled"        // an event.wait received {"ok": false}
	ReasonInvalid         = "invalid"          // the worker cannot use the task's parameters or secrets
	ReasonMismatch        = "mismatch"         // the target differs from the plan, and muster will not change it
	ReasonOutcomeUnknown  = "outcome_unknown"  // work that is not safe to repeat may or may not have happened
)

// Mask is what a worker writes in place of a secret.
const Mask = "***"

// MaxOutputs is the largest size in bytes of a Result's outputs, encoded as JSON.
const MaxOutputs = 4 << 10

// Result is the state of one target in one stage.
type Result struct {
	Status  Status         `json:"status"`
	Reason  string         `json:"reason,omitempty"`
	Message string         `json:"message,omitempty"`
	Changed bool           `json:"changed"`
	Changes map[string]any `json:"changes,omitzero"`
	Address string         `json:"address,omitempty"` // the target's address, if the action found it
	// Outputs are values that the action found, such as an address or a key's fingerprint. Secrets in them are masked.
	Outputs map[string]any `json:"outputs,omitempty"`
	// HasText is true if the latest try has output text, which `muster logs` prints.
	HasText bool `json:"has_text,omitempty"`
}

// Target is one row of a report.
type Target struct {
	Name   string            `json:"name"`
	Stage  string            `json:"stage,omitempty"` // set only in a TargetsPage
	Parent string            `json:"parent,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Result
	Attempts int       `json:"attempts"` // the number of tries made
	Started  time.Time `json:"started,omitzero"`
	Finished time.Time `json:"finished,omitzero"`
	// At is set in a block. It names the inner stage that the target is in, or in which it failed or was stopped.
	At string `json:"at,omitempty"`
	// RolledBack is true if the target did not get through a block, and the block's rollback succeeded.
	RolledBack bool `json:"rolled_back,omitempty"`
	// OutOfService is true if the target began a block, or a stage with max_unavailable, and was not brought through it or
	// back. It stays true until a retry has done so. It is false while the target is inside.
	OutOfService bool `json:"out_of_service,omitempty"`
}

// Stage is one stage of a report. Total leaves out the ignored targets. A stage is degraded if it lost a target, failed if
// its limit stopped the run, and skipped if the stop cut it short.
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
	// Unchecked counts the targets among Succeeded that --check could not judge. Their reason is ReasonUnchecked.
	Unchecked int `json:"unchecked,omitempty"`
	// Stages is set for a block, which has no Action. It names the inner stages, which follow the block in the report.
	Stages []string `json:"stages,omitempty"`
	// Block and Part are set for an inner stage. Block names its block, and Part is "stages", "rollback" or "always".
	Block string `json:"block,omitempty"`
	Part  string `json:"part,omitempty"`
	// Rollout is set for a block, and for a plain stage that has max_unavailable, soak or only_during.
	Rollout *Rollout `json:"rollout,omitempty"`
	// Approval says where the stage waits for a person in a real run, such as "before batch 2 of 2".
	Approval string `json:"approval,omitempty"`
	// After names the stages that this stage directly follows.
	After []string `json:"after,omitempty"`
	// Budgets show the state of at most eight of the stage's limits. The stage's own max_fail_percentage comes first.
	Budgets []Budget `json:"budgets,omitempty"`
	// IgnoreErrors is true if a target that fails this stage does not count as lost.
	IgnoreErrors bool `json:"ignore_errors,omitempty"`
	// Targets lists every target in a report from the CLI. In an answer on the bus it lists only the run's first failures;
	// use SubjectRunTargets to page through the rest.
	Targets []Target `json:"targets"`
}

// Report is the state of a run. On the bus it has at most 512 KiB. A larger report loses details until it fits: first the
// lists in each rollout, then all but each stage's first and tightest budget, then `after`, and then the other budgets.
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
	// StartedBy and Reason are those of the command that started the run. Labels are the starter's own. A retry keeps them.
	StartedBy string            `json:"started_by,omitempty"`
	Reason    string            `json:"reason,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	// Approvals lists the requests for approval that are open. Status stays "running".
	Approvals []Approval `json:"approvals,omitempty"`
	// Paused is true while `muster pause` keeps new work from starting. Status stays "running".
	Paused bool `json:"paused,omitempty"`
	// OutOfService gives the targets that have out_of_service set in any stage.
	OutOfService Names `json:"out_of_service,omitzero"`
	// Interrupted is set by the CLI if an embedded run is unfinished and no process is running it.
	Interrupted bool `json:"interrupted,omitempty"`
	// Repeated is set by the CLI if it did nothing, because the run that it was asked to start or resume had already ended.
	Repeated bool `json:"repeated,omitempty"`
	// Total counts the targets that take part in the run. Lost counts the targets that failed in any stage.
	Total int `json:"total"`
	Lost  int `json:"lost"`
	// Unchecked adds up the Unchecked of all stages. It leaves out the blocks, since their inner stages are counted.
	Unchecked int `json:"unchecked,omitempty"`
	// Budget shows the state of max_lost_percentage, if the plan sets that limit.
	Budget *Budget `json:"budget,omitempty"`
	// Services are the workers that the run needs. Missing lists the needed workers that are not running. A backend other
	// than the default follows a slash: "maas-watcher/east".
	Services []string `json:"services,omitempty"`
	Missing  []string `json:"missing,omitempty"`
	Stages   []Stage  `json:"stages,omitempty"`
}
