package api

import "slices"

// Budget is how one limit stands. Of a limit that applies to several groups, it shows the one with the least to spare.
type Budget struct {
	// Scope is empty for a stage's own percentage, and otherwise such as "rack r2" or "batch 3".
	Scope string `json:"scope,omitempty"`
	// Counts is "targets" or "parents".
	Counts     string `json:"counts"`
	Total      int    `json:"total"`
	Failed     int    `json:"failed"`
	Unfinished int    `json:"unfinished"`
	// Allowed is the most that may fail.
	Allowed int `json:"allowed"`
}

// Left returns how many more may fail. It is negative once the limit is breached.
func (b Budget) Left() int { return b.Allowed - b.Failed }

// Tightest returns the stage's budget that has the least to spare. A stage without limits or targets has none.
func (s Stage) Tightest() (_ Budget, ok bool) {
	if len(s.Budgets) == 0 {
		return Budget{}, false
	}
	return slices.MinFunc(s.Budgets, func(a, b Budget) int { return a.Left() - b.Left() }), true
}

// Why explains how a run stands.
type Why struct {
	Run    string `json:"run"`
	Status Status `json:"status"`
	// Message says why the run stopped, if it did.
	Message string `json:"message,omitempty"`
	// Causes come in the order in which they deserve attention. MoreCauses counts those that were left out.
	Causes     []Cause `json:"causes"`
	MoreCauses int     `json:"more_causes,omitempty"`
	// Gates are those that are closed.
	Gates []Gate `json:"gates"`
}

// Cause is one problem, however many targets have it.
type Cause struct {
	// Status is Failed, or Running for targets that are still waiting.
	Status Status `json:"status"`
	// Reason is that of the results, or ReasonNoService. A wait that is going as it should has none.
	Reason string `json:"reason,omitempty"`
	Stage  string `json:"stage"`
	// Subject is what has the problem: a target, a parent, a service, or a number of targets.
	Subject string `json:"subject"`
	Message string `json:"message"`
	// Targets have the problem, and Children are lost or held up because they stand on those.
	Targets  Names `json:"targets"`
	Children Names `json:"children"`
	// Advice says what to do, and Command is what to type for it.
	Advice  string `json:"advice,omitempty"`
	Command string `json:"command,omitempty"`
}

// ReasonNoService is the cause of work that waits for a service which nobody runs.
const ReasonNoService = "no_service"

// Names counts some targets, and names the first.
type Names struct {
	Count int      `json:"count"`
	First []string `json:"first,omitempty"`
}

// Gate says what a stage's closed gate is waiting for.
type Gate struct {
	Stage   string `json:"stage"`
	Message string `json:"message"`
	// After is the earlier stage whose gate must open first. Otherwise Budget is the limit that could still be
	// breached, unless the stage is a barrier.
	After  string  `json:"after,omitempty"`
	Budget *Budget `json:"budget,omitempty"`
}
