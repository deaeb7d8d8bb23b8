package api

import "time"

// Record is one entry of a run's log. Its subject is muster.run.<id>.<kind>, followed by .<stage> and .<target> if the
// record has them. Its JSON has further fields, which are private to the coordinator. A reader should skip any kind that
// it does not know.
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
	// RolledBack and OutOfService can be set in an ended record. They mean the same as in a report's Target.
	RolledBack   bool `json:"rolled_back,omitempty"`
	OutOfService bool `json:"out_of_service,omitempty"`
	// Lost is set in the ended record by which a target is lost. A target that is lost already does not get it again.
	Lost bool `json:"lost,omitempty"`
	// Status is the run's verdict.
	Status  Status `json:"status,omitempty"`
	Message string `json:"message,omitempty"`
	// Now is set in the stopping record of `muster cancel --now`.
	Now     bool    `json:"now,omitempty"`
	Summary *Report `json:"summary,omitempty"`
	// Command is set if a user's command caused the record.
	Command *Command `json:"command,omitempty"`
	// Approval is set in an approval record, and in the approved record that answers it.
	Approval *Approval `json:"approval,omitempty"`
}

// Kinds of Record.
const (
	KindStarted    = "started"    // the first record
	KindEntered    = "entered"    // a target enters the block that Stage names; an ended record says when it leaves
	KindTry        = "try"        // a target begins a try
	KindNote       = "note"       // Message says what a target is waiting for
	KindRemembered = "remembered" // a worker stored a note, before a step that is not safe to repeat
	KindSignal     = "signal"     // an event.wait received a signal, which Result holds
	KindAgain      = "again"      // a try failed with Result, and another will follow
	KindEnded      = "ended"      // a target finished a stage with Result
	KindGate       = "gate"       // the stage's gate opened
	KindRetried    = "retried"    // a retry reopened work that had finished, and withdrew any request for approval
	KindExtended   = "extended"   // deadlines were extended: a run's after an outage, or a try's after a delay in its worker
	KindPaused     = "paused"     // nothing new starts until a resumed record
	KindResumed    = "resumed"    // the pause has ended
	KindApproval   = "approval"   // the stage waits for a person, as Approval describes. A stop withdraws the request
	KindApproved   = "approved"   // the user in Command has answered the stage's request
	KindStopping   = "stopping"   // the run will end with Status, and Message says why. A second one, with Now, may follow
	KindRecalled   = "recalled"   // a worker was told to begin no further change in a try that is under way
	KindFinished   = "finished"   // the last record, with Status and Summary
)

// Subject returns the subject under which the record is stored.
func (r Record) Subject() string {
	subject := "muster.run." + r.Run + "." + r.Kind
	for _, part := range []string{r.Stage, r.Target} {
		if part != "" {
			subject += "." + part
		}
	}
	return subject
}
