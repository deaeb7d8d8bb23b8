package api

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// StartRequest starts a run. It takes one of Plan, PlanRef and Model.
type StartRequest struct {
	// ID defaults to a new one. The same id with the same plan, limit and check joins that run; otherwise it is refused.
	ID string `json:"id,omitempty"`
	// Plan is a plan as a JSON object, or a string that holds one as YAML.
	Plan json.RawMessage `json:"plan,omitempty"`
	// PlanRef names an object in BucketBlobs that holds a plan too large for a message.
	PlanRef string `json:"plan_ref,omitempty"`
	// Model takes the plan that the reclass service's model implies.
	Model bool `json:"model,omitempty"`
	// Attachments is an Attachments, or a string that names an object in BucketBlobs with one.
	Attachments json.RawMessage `json:"attachments,omitempty"`
	// Set overrides keys of the plan, each as [STAGE.]KEY=VALUE.
	Set []string `json:"set,omitempty"`
	// Limit picks targets, with Ansible's patterns.
	Limit string `json:"limit,omitempty"`
	Check bool   `json:"check,omitempty"`
}

// Started answers a StartRequest or a RetryRequest.
type Started struct {
	Run string `json:"run"`
	// Joined tells that the run was there already.
	Joined bool `json:"joined,omitempty"`
	// Ended is when that run ended, if it has. Nothing is run again, and Warnings says so.
	Ended    time.Time `json:"ended,omitzero"`
	Warnings []string  `json:"warnings,omitempty"`
	// Missing are the services that the run needs and that nobody runs at the moment. The run waits for them.
	Missing []string `json:"missing,omitempty"`
}

// RepeatNotice says that a request has started nothing, because its run had ended already.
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

// WaitRequest is answered when the run has ended.
type WaitRequest struct {
	Run string `json:"run"`
	// Format "text" answers with the run's status alone. The default, "json", answers with a Report.
	Format string `json:"format,omitempty"`
	// Timeout, such as "30s", is when to answer with the run as it stands. The default, and the most, is a day.
	Timeout string `json:"timeout,omitempty"`
}

// RetryRequest gives failed targets another go: within the run while it lasts, and afterwards in a new one.
type RetryRequest struct {
	Run string `json:"run"`
	// ID names the new run, if one is needed. Asking again with the same id then joins it.
	ID string `json:"id,omitempty"`
	// Limit picks the targets. The default is those that failed.
	Limit string `json:"limit,omitempty"`
	// From redoes their finished work too, and their children's, in this stage and those that follow it.
	From string `json:"from,omitempty"`
}

// Repaired says what a repair of the store has done. All fields are empty if the store was not damaged.
type Repaired struct {
	Cause string `json:"cause,omitempty"`
	// SetAside names the unfinished runs that muster goes on without.
	SetAside []string `json:"set_aside,omitempty"`
	// VerdictOnly names the runs that had ended, and have lost their last records. They keep their verdicts.
	VerdictOnly []string `json:"verdict_only,omitempty"`
}

// ListRequest pages through the runs, newest first.
type ListRequest struct {
	Offset int `json:"offset,omitempty"`
}

// RunList answers a ListRequest. Its reports have no stages.
type RunList struct {
	Runs []Report `json:"runs"`
	// Next is the offset of the next page. The last page has none.
	Next int `json:"next,omitempty"`
}

// TargetsRequest pages through a run's work: stage by stage, each in plan order.
type TargetsRequest struct {
	Run    string `json:"run"`
	Stage  string `json:"stage,omitempty"`  // only this stage
	Status Status `json:"status,omitempty"` // only work with this status
	Offset int    `json:"offset,omitempty"` // 0, or the Next of the page before
}

// TargetsPage answers a TargetsRequest. Each row names its stage.
type TargetsPage struct {
	Targets []Target `json:"targets"`
	Next    int      `json:"next,omitempty"`
}

// HostsRequest pages through the fleet, by name.
type HostsRequest struct {
	Match string `json:"match,omitempty"` // a glob
	After string `json:"after,omitempty"` // the Next of the page before
}

// HostsPage answers a HostsRequest.
type HostsPage struct {
	Hosts []Host `json:"hosts"`
	Next  string `json:"next,omitempty"`
}

// Host is the last that each worker saw of one host.
type Host struct {
	Name    string    `json:"name"`
	Address string    `json:"address,omitempty"`
	Parent  string    `json:"parent,omitempty"`
	Machine *Sighting `json:"machine,omitempty"`
	VM      *Sighting `json:"vm,omitempty"`
	Minion  *Sighting `json:"minion,omitempty"`
}

// Sighting is a state, and when it was reported.
type Sighting struct {
	State      string    `json:"state"`
	Message    string    `json:"message,omitempty"`
	Time       time.Time `json:"time"`
	AgeSeconds int64     `json:"age_seconds"`
}
