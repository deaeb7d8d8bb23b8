// Package api holds muster's public contract on the bus: its subjects, and the JSON that travels on them.
// It does no I/O.
package api

import "strings"

// Subjects of requests. Each comment gives the request's body and then the answer. No JetStream stream may capture these
// subjects, because its acknowledgement would be taken for the service's answer.
const (
	SubjectRunStart   = "muster.api.run.start"   // StartRequest, or a bare plan → Started
	SubjectRunGet     = "muster.api.run.get"     // RunRequest → Report, with only the first 20 failures
	SubjectRunList    = "muster.api.run.list"    // ListRequest → RunList
	SubjectRunTargets = "muster.api.run.targets" // TargetsRequest → TargetsPage
	SubjectRunWait    = "muster.api.run.wait"    // WaitRequest → Report, or only the status
	SubjectRunWhy     = "muster.api.run.why"     // RunRequest → Why, for the newest run in the line of retries
	SubjectRunRetry   = "muster.api.run.retry"   // RetryRequest → Started
	SubjectRunOptions = "muster.api.run.options" // RunRequest → RunOptions
	SubjectRunShow    = "muster.api.run.show"    // ShowRequest → Submitted
	SubjectRunCancel  = "muster.api.run.cancel"  // CancelRequest → Report
	SubjectRunPause   = "muster.api.run.pause"   // SteerRequest → Report, or conflict if the run is stopping or has ended
	SubjectRunResume  = "muster.api.run.resume"  // SteerRequest → Report; it does nothing unless the run is paused
	SubjectRunApprove = "muster.api.run.approve" // ApproveRequest → Report, or conflict if no such request is open
	SubjectHostsGet   = "muster.api.hosts.get"   // HostsRequest → HostsPage

	SubjectStoreRepair = "muster.api.store.repair" // no body → Repaired

	SubjectModelValue = "muster.api.reclass.value" // ValueRequest → Value
	SubjectModelPlan  = "muster.api.reclass.plan"  // ModelPlanRequest → ModelPlan
)

// Subjects of commands. A command has the same body as the matching request, but is stored until a coordinator carries
// it out.
const (
	CommandStart   = "muster.cmd.run.start"   // StartRequest, or a bare plan
	CommandRetry   = "muster.cmd.run.retry"   // RetryRequest
	CommandCancel  = "muster.cmd.run.cancel"  // CancelRequest
	CommandPause   = "muster.cmd.run.pause"   // SteerRequest
	CommandResume  = "muster.cmd.run.resume"  // SteerRequest
	CommandApprove = "muster.cmd.run.approve" // ApproveRequest
)

// The JetStream streams.
const (
	StreamEvents   = "MUSTER_EVENTS"   // muster.event.>
	StreamCommands = "MUSTER_COMMANDS" // muster.cmd.>
	StreamLog      = "MUSTER_LOG"      // muster.run.>, and the coordinator's own subjects
	StreamMarks    = "MUSTER_MARKS"    // what the log must contain, so that lost messages are detected
	StreamHistory  = "MUSTER_HISTORY"  // muster.history.>: who started and steered runs, and what was refused
	StreamText     = "MUSTER_TEXT"     // muster.text.>: the output text of tries, which viewers cannot read
	StreamNotify   = "MUSTER_NOTIFY"   // the notifications that are not delivered yet
)

// The object stores.
const (
	BucketBlobs   = "MUSTER_BLOBS"   // plans, records and parameters that are too large for a message
	BucketFiles   = "MUSTER_FILES"   // the files that plans name, which only workers need to read
	BucketUploads = "MUSTER_UPLOADS" // where the server puts a ci user's uploads to the other two buckets
)

const eventPrefix = "muster.event."

// EventSubject returns muster.event.<noun>.<what>.<name>.
func EventSubject(noun, what, name string) string {
	return eventPrefix + noun + "." + what + "." + name
}

// SplitEventSubject is the inverse of EventSubject. The name may contain dots.
func SplitEventSubject(subject string) (noun, what, name string, ok bool) {
	rest, ok := strings.CutPrefix(subject, eventPrefix)
	parts := strings.SplitN(rest, ".", 3)
	if !ok || len(parts) < 3 {
		return "", "", "", false
	}
	return parts[0], parts[1], parts[2], true
}

// RunSubjects returns the wildcard that matches a run's whole log.
func RunSubjects(run string) string { return "muster.run." + run + ".>" }
