package api

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// StartRequest starts a run. Set exactly one of Plan, PlanRef and Model.
type StartRequest struct {
	// ID is the run's id, and is generated if left out. If a run with this id exists and has the same plan, variables,
	// limit and check, the request joins that run. If any of them differs, the request is refused.
	ID string `json:"id,omitempty"`
	// Plan is the plan as a JSON object, or a string that holds the plan as YAML.
	Plan json.RawMessage `json:"plan,omitempty"`
	// PlanRef names an object in BucketBlobs that holds a plan too large for a message.
	PlanRef string `json:"plan_ref,omitempty"`
	// Model runs the plan that the reclass service derives from its model.
	Model bool `json:"model,omitempty"`
	// Site and VMs go with Model, and are as in a ModelPlanRequest.
	Site string `json:"site,omitempty"`
	VMs  string `json:"vms,omitempty"`
	// Attachments holds the files and inventories that the plan names. It is either an object, or a string that names where
	// that object is stored in BucketBlobs.
	Attachments json.RawMessage `json:"attachments,omitempty"`
	// Set overrides keys of the plan, each as [STAGE.]KEY=VALUE.
	Set []string `json:"set,omitempty"`
	// Vars gives the plan's variables their values. A variable that the plan does not use is refused.
	Vars map[string]json.RawMessage `json:"vars,omitempty"`
	// Limit picks targets, with Ansible's patterns.
	Limit string `json:"limit,omitempty"`
	Check bool   `json:"check,omitempty"`
	// Confirm, if set, makes the coordinator refuse a new run that would destroy data, with CodeUnconfirmed. To start that
	// run, repeat the request with the error's Token here.
	Confirm string `json:"confirm,omitempty"`
	// Reason and Labels are kept in the report and in the history.
	Reason string            `json:"reason,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
}

// Started answers a StartRequest or a RetryRequest.
type Started struct {
	Run string `json:"run"`
	// Joined is true if the run already existed.
	Joined bool `json:"joined,omitempty"`
	// Ended is set if the existing run has already ended. Nothing is run again, and Warnings says so.
	Ended    time.Time `json:"ended,omitzero"`
	Warnings []string  `json:"warnings,omitempty"`
	// Missing lists the services that the run needs and that are not running. The run waits for them.
	Missing []string `json:"missing,omitempty"`
}

// RepeatNotice returns the warning for a request that started nothing, because its run had already ended.
func RepeatNotice(run string, ended, now time.Time) string {
	age := "a moment ago"
	if now.Sub(ended) >= time.Second {
		age = humanize.RelTime(ended, now, "ago", "")
	}
	return fmt.Sprintf("Nothing was run. Run %s ended %s, at %s, and this only repeats its verdict. "+
		"To do the work again, use a new id.", run, age, ended.UTC().Format("2006-01-02 15:04 MST"))
}

// RunRequest names a run.
type RunRequest struct {
	Run string `json:"run"`
}

// SteerRequest pauses or resumes a run.
type SteerRequest struct {
	Run string `json:"run"`
	// Reason is kept in the history.
	Reason string `json:"reason,omitempty"`
}

// CancelRequest stops a run. The targets that are inside a block go on to its end.
type CancelRequest struct {
	Run string `json:"run"`
	// Now also ends the waits of those targets, and starts none of their remaining `stages`. Their `rollback` and `always`
	// stages still run. It can be sent for a run that is stopping already.
	Now bool `json:"now,omitempty"`
	// Reason is kept in the history.
	Reason string `json:"reason,omitempty"`
}

// WaitRequest is answered when the run has ended.
type WaitRequest struct {
	Run string `json:"run"`
	// Format "text" answers with the run's status alone. The default, "json", answers with a Report.
	Format string `json:"format,omitempty"`
	// Timeout, such as "30s", limits the wait. When it passes, the answer gives the run's current state. The default and
	// the maximum are one day.
	Timeout string `json:"timeout,omitempty"`
}

// RetryRequest runs failed targets again. An unfinished run retries them itself. For a run that has ended, a new run is
// started.
type RetryRequest struct {
	Run string `json:"run"`
	// ID names the new run, if a new run is needed. A second request with the same id joins that run.
	ID string `json:"id,omitempty"`
	// Limit picks the targets to retry. The default is every target that failed.
	Limit string `json:"limit,omitempty"`
	// From names a stage. The picked targets and their children repeat that stage and the stages after it, even where they
	// had finished.
	From string `json:"from,omitempty"`

	// Plan, PlanRef, Attachments, Set and Vars are as in a StartRequest. They correct the plan of a run that has ended. The
	// run's own overrides and variables still apply, and these come after them.
	Plan        json.RawMessage            `json:"plan,omitempty"`
	PlanRef     string                     `json:"plan_ref,omitempty"`
	Attachments json.RawMessage            `json:"attachments,omitempty"`
	Set         []string                   `json:"set,omitempty"`
	Vars        map[string]json.RawMessage `json:"vars,omitempty"`
	// Confirm and Reason are as in a StartRequest.
	Confirm string `json:"confirm,omitempty"`
	Reason  string `json:"reason,omitempty"`
}

// Corrects tells whether the request changes the run's plan.
func (r RetryRequest) Corrects() bool {
	return len(r.Plan)+len(r.PlanRef)+len(r.Attachments)+len(r.Set)+len(r.Vars) > 0
}

// Options change a plan for one run.
type Options struct {
	// Set holds overrides of the form [STAGE.]KEY=VALUE.
	Set []string `json:"set,omitempty"`
	// Vars replace the values in VarFiles, and those replace the plan's own.
	Vars     map[string]json.RawMessage `json:"vars,omitempty"`
	VarFiles []VarFile                  `json:"var_files,omitempty"`
}

// RunOptions describes the newest run of a line, for a client that is about to correct its plan.
type RunOptions struct {
	Run string `json:"run"`
	// Options holds those of the line's first run, and then those of each correction. A correction keeps them all.
	Options []Options `json:"options,omitempty"`
	// Unknown is true if an older muster started the run, and so its options were not stored.
	Unknown bool `json:"unknown,omitempty"`
	// Files is the run id under which a corrected plan's files must be uploaded.
	Files string `json:"files"`
}

// Repaired says what a repair of the store has done. All fields are empty if the store was not damaged.
type Repaired struct {
	Cause string `json:"cause,omitempty"`
	// SetAside names the unfinished runs that were damaged. muster continues without them.
	SetAside []string `json:"set_aside,omitempty"`
	// VerdictOnly names the finished runs that lost their last records. Their verdicts are still known.
	VerdictOnly []string `json:"verdict_only,omitempty"`
}

// ListRequest pages through the runs, newest first.
type ListRequest struct {
	Offset int `json:"offset,omitempty"`
}

// RunList answers a ListRequest. Its reports have no stages.
type RunList struct {
	Runs []Report `json:"runs"`
	// Next is the offset of the next page. It is left out on the last page.
	Next int `json:"next,omitempty"`
}

// TargetsRequest pages through the results of a run's targets, stage by stage and in plan order.
type TargetsRequest struct {
	Run    string `json:"run"`
	Stage  string `json:"stage,omitempty"`  // only this stage
	Status Status `json:"status,omitempty"` // only results with this status
	Offset int    `json:"offset,omitempty"` // 0, or the Next of the previous page
}

// TargetsPage answers a TargetsRequest. Each row names its stage.
type TargetsPage struct {
	Targets []Target `json:"targets"`
	Next    int      `json:"next,omitempty"`
}

// HostsRequest pages through the fleet, by name.
type HostsRequest struct {
	Match string `json:"match,omitempty"` // a glob
	After string `json:"after,omitempty"` // the Next of the previous page
}

// HostsPage answers a HostsRequest.
type HostsPage struct {
	Hosts []Host `json:"hosts"`
	Next  string `json:"next,omitempty"`
	// Backends, on the first page, says which backends can be asked.
	Backends []Backend `json:"backends,omitempty"`
}

// Host is the latest state that each worker has reported for one host. If no worker has reported a run's target, its
// address and parent are those in the plan.
type Host struct {
	Name    string    `json:"name"`
	Address string    `json:"address,omitempty"`
	Parent  string    `json:"parent,omitempty"`
	Machine *Sighting `json:"machine,omitempty"`
	VM      *Sighting `json:"vm,omitempty"`
	Minion  *Sighting `json:"minion,omitempty"`
	// Aliases are the other names that backends and plans have for the host. A request's glob matches them too.
	Aliases []string `json:"aliases,omitempty"`
	// Run is the newest run that has the host as a target.
	Run string `json:"run,omitempty"`
}

// Sighting is a state, and when it was reported.
type Sighting struct {
	State      string    `json:"state"`
	Message    string    `json:"message,omitempty"`
	Time       time.Time `json:"time"`
	AgeSeconds int64     `json:"age_seconds"`
	// LastKnown is true if the backend cannot be asked, so that the state may have changed.
	LastKnown bool `json:"last_known,omitempty"`
	// Worker made the report. Name is its backend's name for the host, if that is not the host's Name.
	Worker string `json:"worker,omitempty"`
	Name   string `json:"name,omitempty"`
}
