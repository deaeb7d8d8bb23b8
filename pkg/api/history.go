package api

import "time"

// The verbs of a Command.
const (
	VerbRun     = "run"
	VerbRetry   = "retry"
	VerbPause   = "pause"
	VerbResume  = "resume"
	VerbApprove = "approve"
	VerbCancel  = "cancel"
)

// Command says who started or steered a run, and why.
type Command struct {
	// By is the user whom NATS authenticated. In an embedded run it is the operating system's user. It is empty if the
	// NATS server does not keep muster's users apart.
	By   string `json:"by"`
	Verb string `json:"verb"`
	// Reason is the user's own text.
	Reason string `json:"reason"`
}

// HistoryEntry is a command that was carried out or refused.
type HistoryEntry struct {
	Time time.Time `json:"time"`
	Command
	Run string `json:"run"`
	// Refused is set if the command was not carried out.
	Refused *Error `json:"refused,omitempty"`
}
