package api

import "time"

// Record is one entry of a run's log, on muster.run.<id>.<kind>, followed by .<stage> and .<target> where it has them.
// Its JSON holds further fields, which are the coordinator's own. Readers skip the kinds that they do not know.
type Record struct {
	// V is the format's version.
	V      int       `json:"v"`
	Kind   string    `json:"kind"`
	Run    string    `json:"run"`
	Time   time.Time `json:"time"`
	Stage  string    `json:"stage,omitempty"`
	Target string    `json:"target,omitempty"`
	Try    int       `json:"try,omitempty"`
	Result *Result   `json:"result,omitempty"`
	// Status is the run's verdict.
	Status  Status  `json:"status,omitempty"`
	Message string  `json:"message,omitempty"`
	Summary *Report `json:"summary,omitempty"`
}

// Kinds of Record.
const (
	KindStarted    = "started"    // the first record
	KindTry        = "try"        // a target begins a try
	KindNote       = "note"       // Message says what a target is waiting for
	KindRemembered = "remembered" // a worker stored notes on the work, before a step that is not safe to repeat
	KindSignal     = "signal"     // Result is what an event.wait was told
	KindAgain      = "again"      // a try failed with Result, and another will follow
	KindEnded      = "ended"      // a target's work in a stage ended with Result
	KindGate       = "gate"       // the stage's gate opened
	KindRetried    = "retried"    // a retry made work unfinished again
	KindExtended   = "extended"   // deadlines moved: the run's past an outage, or a try's past a wait in its worker
	KindStopping   = "stopping"   // the run will end with Status, and Message says why
	KindRecalled   = "recalled"   // a change under way was asked to begin nothing more
	KindFinished   = "finished"   // the last record, with Status and Summary
)

// Subject returns where the record is stored.
func (r Record) Subject() string {
	subject := "muster.run." + r.Run + "." + r.Kind
	for _, part := range []string{r.Stage, r.Target} {
		if part != "" {
			subject += "." + part
		}
	}
	return subject
}
