// Package plan reads and checks plans. A plan says what to do to which targets, in which order, and how many may fail.
package plan

import (
	"fmt"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// Plan is a plan that passed every check, with its ranges expanded and its defaults filled in.
// Targets and stages refer to each other by index. The JSON tags give the form in a run's log, not the form that users
// write.
type Plan struct {
	Name    string  `json:"name,omitempty"`
	MaxLost Percent `json:"max_lost,omitempty"`
	// Vars holds the variables that the plan uses. Their values have been filled in already.
	Vars action.Params `json:"vars,omitempty"`
	// Targets are in the order of their first mention.
	Targets []Target         `json:"targets"`
	Groups  map[string][]int `json:"groups"`
	Stages  []Stage          `json:"stages"`
	// Actions describes each action that a stage uses, by name.
	Actions map[string]action.Traits `json:"actions,omitempty"`
	// UsesModel is true if some parameter is looked up in the reclass model.
	UsesModel bool `json:"uses_model,omitempty"`
	// UsesFiles is true if some parameter is a {file: PATH}.
	UsesFiles bool `json:"uses_files,omitempty"`

	// Unanswered lists the sources whose targets are not known yet, and Unread the files that have not been read.
	// The plan can run only when both are empty.
	Unanswered []Source `json:"unanswered,omitempty"`
	Unread     []File   `json:"-"`
	// Warnings describe what is allowed, but is probably not what the author meant.
	Warnings []*Error `json:"-"`

	// answers holds the targets of each source that has given them; see Submission.
	answers map[string][]api.Found
}

// Target is a host, a VM or anything else that a stage can act on.
type Target struct {
	Name    string            `json:"name"`
	Address string            `json:"address,omitempty"`
	Parent  string            `json:"parent,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	// FoundAt is the address that a worker's source gave for the target. If an action later finds an address, that address is
	// used instead.
	FoundAt string `json:"found_at,omitempty"`
	// Login comes from the target's source.
	Login api.Login `json:"login,omitzero"`
	// With holds the target's own parameters, by stage name.
	With map[string]action.Params `json:"with,omitempty"`
}

// Stage is one action on a set of targets, or a block of such stages. A block has no Action. Its inner stages follow it in
// Plan.Stages, and have the same targets.
type Stage struct {
	Name   string `json:"name"`
	Action string `json:"action"`
	Via    string `json:"via,omitempty"`
	// With may hold templates for values such as ${{ target.name }}. To read a target's parameters, use Plan.Params.
	With action.Params `json:"with,omitempty"`
	// When and Unless are paths whose values decide whether a target is needed in this stage.
	When   string `json:"when,omitempty"`
	Unless string `json:"unless,omitempty"`
	// Paths lists the paths in When, in Unless, and in the parameters of the stage and of its targets.
	Paths []string `json:"paths,omitempty"`
	// Inner holds a block's inner stages, in the order in which they run.
	Inner []int `json:"inner,omitempty"`
	// Block and Part are set for an inner stage. Block is the name of its block, and Part is api.PartStages,
	// api.PartRollback or api.PartAlways.
	Block string `json:"block,omitempty"`
	Part  string `json:"part,omitempty"`
	// After holds the stages that this stage follows directly. It is empty for an inner stage.
	After []int `json:"after,omitempty"`
	// Targets holds all of the stage's targets, including those in Ignored.
	Targets []int `json:"targets"`
	Ignored []int `json:"ignored,omitempty"`
	// NotNeeded holds those of Ignored that `when` or `unless` has left out before the run.
	NotNeeded []int `json:"not_needed,omitempty"`
	// Unanswered names the stage's groups whose sources have not given their targets yet.
	Unanswered []string `json:"unanswered,omitempty"`

	Timeout    time.Duration `json:"timeout"`
	TryTimeout time.Duration `json:"try_timeout,omitempty"`
	RetryDelay time.Duration `json:"retry_delay,omitempty"`
	Retries    int           `json:"retries,omitempty"`
	// ReadOnly is true if the parameters of all the stage's targets say that the action only reads; see action.Spec.
	ReadOnly bool `json:"read_only,omitempty"`
	// Together is true if the stage's targets must all start at once; see action.Spec.
	Together bool `json:"together,omitempty"`
	// NoLog keeps the stage's output text from being stored.
	NoLog bool `json:"no_log,omitempty"`

	MaxFail      Percent  `json:"max_fail"`
	Limits       []Limit  `json:"limits,omitempty"`
	IgnoreErrors bool     `json:"ignore_errors,omitempty"`
	Barrier      bool     `json:"barrier,omitempty"`
	Serial       []Batch  `json:"serial,omitempty"`
	Concurrency  []Window `json:"concurrency,omitempty"`

	// MaxUnavailable is like Concurrency, but a target that has failed keeps its slot.
	MaxUnavailable []Window `json:"max_unavailable,omitempty"`
	// Soak is the pause between two batches.
	Soak time.Duration `json:"soak,omitempty"`
	// OnlyDuring holds the times at which a target may start. If it is empty, any time will do.
	OnlyDuring []Hours `json:"only_during,omitempty"`
	// Approval says when the stage waits for a person.
	Approval Approval `json:"approval,omitzero"`
}

// Limit bounds the failures among some of a stage's targets.
type Limit struct {
	// Where restricts the limit to the targets that have all of these labels.
	Where map[string]string `json:"where,omitempty"`
	// Per applies the limit separately to each group of targets; see Target.Group.
	Per string `json:"per,omitempty"`
	// CountParents makes the limit count parents instead of targets. A parent counts as failed if any of its children fails.
	CountParents bool `json:"count_parents,omitempty"`

	MaxFail      Percent `json:"max_fail,omitempty"`
	MaxFailures  *int    `json:"max_failures,omitempty"`
	MinSucceeded int     `json:"min_succeeded,omitempty"`
	// MaxFailLabel names the label from which MaxFail is taken, once the targets are known.
	MaxFailLabel string `json:"max_fail_label,omitempty"`
}

// Batch is the size of one batch: a count, or a percentage of the stage. The zero Batch takes all remaining targets.
type Batch struct {
	Count   int     `json:"count,omitempty"`
	Percent Percent `json:"percent,omitempty"`
}

// Window limits how many targets may be in a stage at once. With Per, it applies to each group; see Target.Group.
type Window struct {
	Per string `json:"per,omitempty"`
	// Max is 0 if the size is given as a Percent of the targets.
	Max     int     `json:"max"`
	Percent Percent `json:"percent,omitempty"`
}

// Size returns the number of slots for a group of targets. A percentage is rounded down, to at least 1.
func (w Window) Size(targets int) int {
	if w.Percent == "" {
		return w.Max
	}
	return max(w.Percent.Of(targets), 1)
}

// Group returns the group that the target is in when a limit or a window has `per`. For `per: parent`, that is the target's
// parent. Otherwise it is the value of the label that per names. Targets with no such value share the group "".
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

// Error is one mistake in a plan.
type Error struct {
	// File is the plan's name or, if the mistake is in an option, "--set KEY", "--var NAME" or a file of variables.
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}
