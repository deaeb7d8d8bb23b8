package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// visit is what Progress remembers about a target while the target is inside a block.
type visit struct {
	failed bool
}

func (p *Progress) entered(rec api.Record) {
	p.visits[stageTarget{rec.Stage, rec.Target}] = &visit{}
	if p.verbose {
		p.line(rec, api.Running, rec.Target+" entered the block")
	}
}

// innerEnded shows the result of an inner stage, unless the target never entered the block or did not run the stage.
func (p *Progress) innerEnded(rec api.Record, stage api.Stage) {
	v := p.visits[stageTarget{stage.Block, rec.Target}]
	if v == nil || rec.Result.Status == api.Skipped || rec.Result.Reason == api.ReasonNotNeeded {
		return
	}
	v.failed = v.failed || (rec.Result.Status == api.Failed && !stage.IgnoreErrors)
	p.result(rec, p.verbose)
}

// left shows that a target has left a block. It does not repeat a failure, which innerEnded has shown.
func (p *Progress) left(rec api.Record) {
	key := stageTarget{rec.Stage, rec.Target}
	v, text := p.visits[key], rec.Target+" left the block"
	delete(p.visits, key)
	switch {
	case rec.OutOfService:
		p.line(rec, api.Failed, text+", out of service")
	case rec.RolledBack:
		p.line(rec, api.Degraded, text+", rolled back")
	case v.failed:
		p.line(rec, api.Failed, text+": failed")
	case rec.Result.Status == api.Skipped:
		p.line(rec, api.Degraded, text+" ("+rec.Result.Message+")")
	case p.verbose && isUnchecked(*rec.Result):
		p.line(rec, api.ReasonUnchecked, text+": unchecked")
	case p.verbose:
		p.line(rec, rec.Result.Status, text+": "+string(rec.Result.Status))
	}
}

// explainStop says why a stopping run goes on, if targets are inside a block.
func (p *Progress) explainStop(rec api.Record) {
	if len(p.visits) == 0 || rec.Now {
		return
	}
	p.line(rec, api.Degraded, "waiting for "+plural(len(p.visits), "target")+" to finish the block")
	if !p.simulated {
		p.line(rec, api.Pending, "to cut that short: muster cancel "+rec.Run+" --now")
	}
}

// innerCounts returns the live table's text for an inner stage. It counts only the targets that have come to the stage.
func (p *Progress) innerCounts(s api.Stage) string {
	var counts []string
	add := func(n int, status api.Status) {
		if n > 0 {
			counts = append(counts, p.screen.palette.paint(status, fmt.Sprintf("%d %s", n, status)))
		}
	}
	add(passed(s), api.Succeeded)
	add(s.Unchecked, api.ReasonUnchecked)
	add(s.Running, api.Running)
	add(s.Failed, api.Failed)
	return strings.TrimSpace(partNote(s.Part) + " " + strings.Join(counts, ", "))
}

// rolloutPanel returns the live table's lines about the rollouts that are under way, wrapped to fit the terminal's width.
func rolloutPanel(report *api.Report, width int) (lines []string) {
	for _, s := range report.Stages {
		if r := s.Rollout; r != nil && r.InsideCount+r.Waiting > 0 {
			lines = append(lines, rolloutHeading(r))
			for _, line := range rolloutState(r, shownWindows) {
				lines = append(lines, strings.Split(fold("  "+line, "    ", width-1), "\n")...)
			}
		}
	}
	return lines
}

// logRollout prints who is inside a stage and who holds its slots, for the CI log of a large run.
func (p *Progress) logRollout(s api.Stage, now time.Time) {
	if s.Rollout == nil {
		return
	}
	for _, line := range rolloutState(s.Rollout, shownWindows) {
		p.line(api.Record{Time: now, Stage: s.Name}, api.Pending, line)
	}
}

// logClockWaits prints a line when a stage begins to wait for soak or only_during. No record says so, and a CI log would
// otherwise look stuck.
func (p *Progress) logClockWaits(report *api.Report, now time.Time) {
	for _, s := range report.Stages {
		if s.Rollout != nil && !s.Rollout.NextAt.IsZero() {
			p.sayOnce(api.Record{Time: now, Stage: s.Name}, api.Pending, "the "+nextEntry(s.Rollout))
		}
	}
}
