// Package plan reads and checks plans, which say what to bring up, in which order, and how much of it may fail.
package plan

import (
	"fmt"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

// Plan is a plan that passed every check, with its ranges expanded and its defaults filled in.
// Targets and stages refer to each other by index. Its JSON is how a run's log stores it, not how a plan is written.
type Plan struct {
	Name    string  `json:"name,omitempty"`
	MaxLost Percent `json:"max_lost,omitempty"`
	// Targets are in the order of their first mention.
	Targets []Target         `json:"targets"`
	Groups  map[string][]int `json:"groups"`
	Stages  []Stage          `json:"stages"`
	// Actions describes each action that a stage uses, by name.
	Actions map[string]action.Traits `json:"actions,omitempty"`
	// UsesModel tells that some parameter is looked up in the reclass model.
	UsesModel bool `json:"uses_model,omitempty"`
	// UsesFiles tells that some parameter is a file that was uploaded.
	UsesFiles bool `json:"uses_files,omitempty"`

	// Unanswered and Unread are what the plan names and its attachments lack. It can run only once both are empty.
	Unanswered []Source `json:"unanswered,omitempty"`
	Unread     []File   `json:"-"`
}

// Target is a host, a VM or anything else that a stage can act on.
type Target struct {
	Name    string            `json:"name"`
	Address string            `json:"address,omitempty"`
	Parent  string            `json:"parent,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	// FoundAt is the address that a backend gave with it. One that an action learns later replaces it.
	FoundAt string `json:"found_at,omitempty"`
	// With holds its own parameters, by stage name.
	With map[string]action.Params `json:"with,omitempty"`
}

// Stage is one action on a set of targets.
type Stage struct {
	Name   string        `json:"name"`
	Action string        `json:"action"`
	Via    string        `json:"via,omitempty"`
	With   action.Params `json:"with,omitempty"`
	// After holds the stages that it follows directly.
	After []int `json:"after,omitempty"`
	// Targets includes those in Ignored.
	Targets []int `json:"targets"`
	Ignored []int `json:"ignored,omitempty"`
	// Unanswered holds its groups whose sources have yet to give their targets.
	Unanswered []string `json:"unanswered,omitempty"`

	Timeout    time.Duration `json:"timeout"`
	TryTimeout time.Duration `json:"try_timeout,omitempty"`
	RetryDelay time.Duration `json:"retry_delay,omitempty"`
	Retries    int           `json:"retries,omitempty"`

	MaxFail      Percent  `json:"max_fail"`
	Limits       []Limit  `json:"limits,omitempty"`
	IgnoreErrors bool     `json:"ignore_errors,omitempty"`
	Barrier      bool     `json:"barrier,omitempty"`
	Serial       []Batch  `json:"serial,omitempty"`
	Concurrency  []Window `json:"concurrency,omitempty"`
}

// Limit bounds the failures among some of a stage's targets.
type Limit struct {
	// Where keeps the targets that have all of these labels.
	Where map[string]string `json:"where,omitempty"`
	// Per applies the limit to each group that Target.Group gives.
	Per string `json:"per,omitempty"`
	// CountParents counts parents in place of targets. A parent fails if any of its children does.
	CountParents bool `json:"count_parents,omitempty"`

	MaxFail      Percent `json:"max_fail,omitempty"`
	MaxFailures  *int    `json:"max_failures,omitempty"`
	MinSucceeded int     `json:"min_succeeded,omitempty"`
}

// Batch is the size of one batch: a count, or a percentage of the stage. The zero Batch takes all that are left.
type Batch struct {
	Count   int     `json:"count,omitempty"`
	Percent Percent `json:"percent,omitempty"`
}

// Window bounds how many targets work at once, in all or in each group that Target.Group gives.
type Window struct {
	Per string `json:"per,omitempty"`
	Max int    `json:"max"`
}

// Params returns a target's parameters in a stage, both given by index: the stage's, and over them the target's own.
// References to secrets and files are not resolved.
func (p *Plan) Params(stage, target int) action.Params {
	return action.Merge(p.Stages[stage].With, p.Targets[target].With[p.Stages[stage].Name])
}

// Group returns the target's value for a `per`: its parent, or the label of that name.
// Targets that have none make up one group together.
func (t *Target) Group(per string) string {
	if per == "parent" {
		return t.Parent
	}
	return t.Labels[per]
}

// Covers tells whether the limit counts a target.
func (l Limit) Covers(t *Target) bool {
	for label, value := range l.Where {
		if t.Labels[label] != value {
			return false
		}
	}
	return true
}

// Error is one fault in a plan.
type Error struct {
	// File is the plan's, or the override that the fault came in with.
	File    string
	Line    int
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}
