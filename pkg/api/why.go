package api

import (
	"slices"
	"strings"
)

// Budget shows how close one limit is to being breached. If the limit applies to several groups, such as each rack,
// there is a Budget for each group that is out of budget, or else for the group with the fewest failures left.
type Budget struct {
	// Scope names the group, such as "rack r2" or "batch 3". It is empty for the stage's own max_fail_percentage.
	Scope string `json:"scope,omitempty"`
	// Counts says what the numbers count: "targets" or "parents".
	Counts     string `json:"counts"`
	Total      int    `json:"total"`
	Failed     int    `json:"failed"`
	Unfinished int    `json:"unfinished"`
	// Allowed is how many may fail without breaching the limit.
	Allowed int `json:"allowed"`
	// MoreSpent counts the further groups of this limit that are out of budget, and that are not listed.
	MoreSpent int `json:"more_spent,omitempty"`
}

// Left returns how many more failures the limit allows. It is negative once the limit is breached.
func (b Budget) Left() int { return b.Allowed - b.Failed }

// Tightest returns the stage's budget that allows the fewest further failures. ok is false if the stage has no limits or
// no targets.
func (s Stage) Tightest() (_ Budget, ok bool) {
	if len(s.Budgets) == 0 {
		return Budget{}, false
	}
	return slices.MinFunc(s.Budgets, func(a, b Budget) int { return a.Left() - b.Left() }), true
}

// Why explains a run's failures, and what the run is waiting for.
type Why struct {
	Run    string `json:"run"`
	Status Status `json:"status"`
	// Message says why the run stopped, if it did.
	Message string `json:"message,omitempty"`
	// Causes lists the problems, the most important first. MoreCauses counts the problems that were left out.
	Causes     []Cause `json:"causes"`
	MoreCauses int     `json:"more_causes,omitempty"`
	// Gates lists the gates that are still closed.
	Gates []Gate `json:"gates"`
	// Approvals, Paused and OutOfService are as in a Report.
	Approvals []Approval `json:"approvals,omitempty"`
	Paused    bool       `json:"paused,omitempty"`
	// Interrupted is set by the CLI, as in a Report.
	Interrupted  bool  `json:"interrupted,omitempty"`
	OutOfService Names `json:"out_of_service,omitzero"`
	// Rollouts describes each block that is unfinished, or in which a target that is down holds a slot.
	Rollouts []Rollout `json:"rollouts,omitempty"`
}

// ReachNATSWith makes each suggested nats command first take the server's URL from envCommand, such as "muster env".
func (w *Why) ReachNATSWith(envCommand string) {
	for i, cause := range w.Causes {
		if strings.HasPrefix(cause.Command, "nats ") {
			w.Causes[i].Command = `eval "$(` + envCommand + `)" && ` + cause.Command
		}
	}
}

// Cause is one problem, with all the targets that it affects.
type Cause struct {
	// Status is Failed, Running for targets that are still waiting, or Skipped for targets that got no slot, that a
	// retry's limit left out, or that a cancel left unfinished.
	Status Status `json:"status"`
	// Reason is the reason in the targets' results, or ReasonNoService. It is empty for a normal wait.
	Reason string `json:"reason,omitempty"`
	Stage  string `json:"stage"`
	// Subject is what has the problem: a target, a parent, a service, or a number of targets.
	Subject string `json:"subject"`
	Message string `json:"message"`
	// Targets are the targets that have the problem. Children are the targets that are lost or blocked because an ancestor
	// has the problem.
	Targets  Names `json:"targets"`
	Children Names `json:"children"`
	// Advice says what to do, and Command is the command line that does it.
	Advice  string `json:"advice,omitempty"`
	Command string `json:"command,omitempty"`
	// Logs is the command line that prints the first target's output text. It is set if that target's last try has text.
	Logs string `json:"logs,omitempty"`
	// Correction is another command, for the case that the plan is the cause. It is set if the reason suggests that.
	Correction *Correction `json:"correction,omitempty"`
}

// Correction is a retry with a corrected plan.
type Correction struct {
	Advice  string `json:"advice"`
	Command string `json:"command"`
}

// A reason that only a Cause has.
const (
	ReasonNoService = "no_service" // in `muster why`: targets are waiting for a service that is not running
)

// Names gives the size of a set of targets, and the names of the first few.
type Names struct {
	Count int      `json:"count"`
	First []string `json:"first,omitempty"`
}

// Gate says what a stage's closed gate is waiting for.
type Gate struct {
	Stage   string `json:"stage"`
	Message string `json:"message"`
	// After is set if the gate is waiting for an earlier stage's gate, and names that stage. Otherwise Budget is the limit
	// that could still be breached. A barrier, which waits for all its targets, has no such limit.
	After  string  `json:"after,omitempty"`
	Budget *Budget `json:"budget,omitempty"`
}
