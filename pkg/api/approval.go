package api

import "time"

// Approval is a stage's open request for a person's approval.
type Approval struct {
	Stage string `json:"stage"`
	// Request numbers the run's requests, from 1.
	Request int `json:"request"`
	// Batch is the batch that waits, counted from 1. It is left out if the stage waits to start.
	Batch int `json:"batch,omitempty"`
	// Message says what would begin, such as "batch 2 of 2, with 11 targets".
	Message string    `json:"message"`
	Since   time.Time `json:"since"`
	// Until is when the run stops if nobody has approved. It is left out if the request has no timeout.
	Until time.Time `json:"until,omitzero"`
	// NotBy lists the users who may not approve, because the stage has not_by_starter.
	NotBy []string `json:"not_by,omitempty"`
	// Command is the command line that approves.
	Command string `json:"command"`
}

// ApproveRequest answers a request for approval that is open now.
type ApproveRequest struct {
	Run string `json:"run"`
	// Stage is needed if several stages of the run are waiting.
	Stage string `json:"stage,omitempty"`
	// Request, if set, is the number of the request to answer. The approval is refused unless that request is open.
	Request int `json:"request,omitempty"`
	// Reason is kept in the history.
	Reason string `json:"reason,omitempty"`
}
