package board

import (
	"slices"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// MarkInterrupted adds what a coordinator cannot know about a store that no process drives: its unfinished runs have
// stood still since the given time, and resumeCommand continues them.
func (u *Update) MarkInterrupted(resumeCommand string, since time.Time) {
	u.Now = millis(since)
	// The overview is shared with other requests, so only copies are changed.
	if u.Report != nil && !u.Report.Status.Final() {
		report := *u.Report
		report.Interrupted = true
		u.Report = &report
	}
	u.Line = slices.Clone(u.Line)
	for i := range u.Line {
		u.Line[i].Interrupted = !u.Line[i].Status.Final()
	}
	if u.Why != nil && !u.Why.Status.Final() {
		why, nobody := *u.Why, api.Names{First: []string{}}
		why.Causes = slices.Concat([]api.Cause{{
			Status: api.Running, Reason: api.ReasonNoService, Subject: "coordinator", Message: "nothing is driving this run",
			Advice: "What follows is how it was left. To continue it:", Command: resumeCommand, Targets: nobody, Children: nobody,
		}}, why.Causes)
		why.Interrupted = true
		u.Why = &why
	}
}
