package api

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"
)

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
	// ID is unique to the entry.
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	Command
	// Run is empty if a refused command named no valid run.
	Run string `json:"run"`
	// RetryOf is set if a retry started Run. It is the run that had ended.
	RetryOf string `json:"retry_of,omitempty"`
	// Name, Check and Labels are as in the report of the run that the command started.
	Name   string            `json:"name,omitempty"`
	Check  bool              `json:"check,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Stage is the stage that was approved.
	Stage string `json:"stage,omitempty"`
	// Now is set for `muster cancel --now`.
	Now bool `json:"now,omitempty"`
	// Refused is set if the command was not carried out. A message that could quote the command's body is not kept.
	Refused *Error `json:"refused,omitempty"`
}

// The limits of a reason and of a run's labels. Lengths are in bytes.
const (
	MaxReason     = 1000
	MaxLabels     = 16
	MaxLabelValue = 256
	maxLabelKey   = 63
)

// CheckReason returns an error if a reason is too long.
func CheckReason(reason string) error {
	if len(reason) > MaxReason {
		return fmt.Errorf("the reason has %d bytes, but may have at most %d", len(reason), MaxReason)
	}
	return nil
}

// CheckLabels returns an error if a run has too many labels, or if a key or a value is invalid.
func CheckLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return fmt.Errorf("a run may have at most %d labels, not %d", MaxLabels, len(labels))
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if len(key) > maxLabelKey || !labelKey.MatchString(key) {
			return fmt.Errorf("the label %.70q needs a key of 1 to %d letters, digits, and any of _ - . /", key, maxLabelKey)
		}
		if len(labels[key]) > MaxLabelValue {
			return fmt.Errorf("the label %s has %d bytes, but may have at most %d", key, len(labels[key]), MaxLabelValue)
		}
	}
	return nil
}

var labelKey = regexp.MustCompile(`^[\w./-]+$`)
