package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// maxVerboseTargets is the size of the largest run for which a CI log gets a line for every step. In a larger run, only
	// failures and retries get a line.
	maxVerboseTargets = 200
	// shownWaits is how many waiting targets the panel lists.
	shownWaits = 5
	// shownWindows is how many windows of a stage the panel lists.
	shownWindows = 4
	barWidth     = 16
)

// Progress shows a run while it is under way. A terminal gets a line for each failure or retry, above a live table of the
// stages. Any other output, such as a CI log, gets a line for each step.
type Progress struct {
	screen     *Screen
	started    time.Time
	verbose    bool
	simulated  bool
	stageWidth int                  // the width of the column of stage names
	stages     map[string]api.Stage // by name; their counts are not kept up to date

	mu           sync.Mutex
	waits        map[stageTarget]string // what each waiting target is waiting for
	lastRecord   time.Time              // the time of the newest record, which serves as the clock in a rehearsal
	countsLogged time.Time              // when logCounts last printed
	visits       map[stageTarget]*visit // the targets that are inside a block
	said         map[string]bool        // the lines that sayOnce has printed
	plain        int                    // counts the plain successes
	retried      bool                   // a retry has reopened work, which may then end twice
}

// stageTarget identifies one target's work in one stage.
type stageTarget struct{ stage, target string }

func (a stageTarget) compare(b stageTarget) int {
	return cmp.Or(cmp.Compare(a.stage, b.stage), cmp.Compare(a.target, b.target))
}

// NewProgress prints a run's title, and returns a Progress for the run.
func NewProgress(screen *Screen, report *api.Report) *Progress {
	report = safe(report)
	p := &Progress{
		screen: screen, started: report.Started, verbose: !screen.IsTerminal() && report.Total <= maxVerboseTargets,
		waits: map[stageTarget]string{}, countsLogged: time.Now(), simulated: report.Simulated,
		stages: map[string]api.Stage{}, visits: map[stageTarget]*visit{}, said: map[string]bool{},
	}
	for _, stage := range report.Stages {
		p.stages[stage.Name], p.stageWidth = stage, max(p.stageWidth, len(stagePath(stage)))
	}
	topLevel := slices.DeleteFunc(slices.Clone(report.Stages), isInner)
	screen.Say("%s: %s, %s.", title(report), plural(report.Total, "target"), plural(len(topLevel), "stage"))
	return p
}

// RefreshInterval returns how often Counts should be called.
func (p *Progress) RefreshInterval() time.Duration {
	if p.screen.IsTerminal() {
		return 200 * time.Millisecond
	}
	return time.Second
}

// Record shows one record of the run's log.
func (p *Progress) Record(rec api.Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastRecord = rec.Time
	work := stageTarget{printable.Line(rec.Stage), printable.Line(rec.Target)}
	if rec.Kind != api.KindSignal && rec.Kind != api.KindRecalled && rec.Kind != api.KindRemembered {
		delete(p.waits, work)
	}
	if rec.Kind == api.KindTry {
		return
	}
	if isPlainSuccess(rec) {
		p.plain++
		if stage := p.stages[rec.Stage]; !p.verbose && !isInner(stage) && !isBlock(stage) {
			return
		}
	}
	rec = safe(rec)
	rec.Result = cmp.Or(rec.Result, &api.Result{}) // a malformed record, for which the run is set aside, may have no result
	switch rec.Kind {
	case api.KindNote:
		p.waits[work] = rec.Message
		if p.verbose || rec.Try == 0 { // a note before the first try means that the target is waiting for another run
			p.line(rec, api.Pending, rec.Target+": "+rec.Message)
		}
	case api.KindAgain:
		p.line(rec, api.Degraded, fmt.Sprintf("%s: try %d failed, trying again (%s)", rec.Target, rec.Try, cause(*rec.Result)))
	case api.KindEntered:
		p.entered(rec)
	case api.KindEnded:
		p.ended(rec)
	case api.KindPaused:
		p.line(rec, api.Degraded, "paused: no more targets start until `muster resume "+rec.Run+"`")
	case api.KindResumed:
		p.line(rec, api.Running, "resumed")
	case api.KindApproval, api.KindApproved:
		p.approval(rec)
	case api.KindRetried:
		p.retried = true
		p.line(rec, api.Running, "retry: "+rec.Message)
	case api.KindStopping:
		p.line(rec, rec.Status, "stopping"+when(rec.Now, " now")+": "+rec.Message)
		p.explainStop(rec)
	}
}

// isPlainSuccess tells whether a record ends a target's work in a way that a summary would not mention.
func isPlainSuccess(rec api.Record) bool {
	return rec.Kind == api.KindEnded && rec.Try <= 1 && rec.Result != nil &&
		rec.Result.Status == api.Succeeded && rec.Result.Reason == ""
}

// AllWentPlainly tells whether the records showed that every target succeeded in every stage, at its first try. The run's
// Summary is then the same with and without the targets' rows.
func (p *Progress) AllWentPlainly(report *api.Report) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	rows := 0
	for _, s := range report.Stages {
		rows += s.Total + s.Ignored
	}
	return report.Status == api.Succeeded && !report.Check && p.plain == rows && !p.retried
}

func (p *Progress) ended(rec api.Record) {
	switch stage := p.stages[rec.Stage]; {
	case isInner(stage):
		p.innerEnded(rec, stage)
	case p.visits[stageTarget{rec.Stage, rec.Target}] != nil:
		p.left(rec)
	case rec.Result.Reason == api.ReasonNoSlot && stage.Rollout != nil:
		p.sayOnce(rec, api.Failed, "skipping the targets that can get no slot: "+rec.Result.Message)
	default:
		p.result(rec, p.verbose)
	}
}

// result prints a line for a target that has failed a stage or needed several tries. If verbose is true, it also prints a
// line for any other target that was not skipped.
func (p *Progress) result(rec api.Record, verbose bool) {
	result := *rec.Result
	if isUnchecked(result) {
		result.Status, result.Reason = api.ReasonUnchecked, ""
	}
	text := rec.Target + " " + string(result.Status)
	if rec.Try > 1 {
		text += fmt.Sprintf(" on try %d", rec.Try)
	}
	if why := cause(result); why != "" {
		text += " (" + why + ")"
	}
	if result.Status == api.Failed || rec.Try > 1 || (verbose && result.Status != api.Skipped) {
		p.line(rec, result.Status, text)
	}
}

// sayOnce is like line, but does not repeat a text for the same stage.
func (p *Progress) sayOnce(rec api.Record, status api.Status, text string) {
	if key := rec.Stage + " " + text; !p.said[key] {
		p.said[key] = true
		p.line(rec, status, text)
	}
}

func (p *Progress) line(rec api.Record, status api.Status, text string) {
	text = p.screen.palette.paint(status, text)
	prefix := fmt.Sprintf("%s  %-*s  ", p.elapsed(rec.Time), p.stageWidth, cmp.Or(stagePath(p.stages[rec.Stage]), rec.Stage))
	width, _ := p.screen.size()
	p.screen.print(fold(prefix+text, strings.Repeat(" ", min(len(prefix), width/3)), width) + "\n")
}

// elapsed formats the time from the run's start until t, as H:MM:SS.
func (p *Progress) elapsed(t time.Time) string {
	seconds := int(max(t.Sub(p.started), 0).Seconds())
	return fmt.Sprintf("%d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60)
}

// Counts shows how many targets have succeeded, failed or are running in each stage.
func (p *Progress) Counts(report *api.Report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	report = safe(report)
	now := time.Now()
	if report.Simulated {
		now = p.lastRecord
	}
	if !p.screen.IsTerminal() {
		p.logCounts(report, now)
		p.logClockWaits(report, now)
		return
	}
	// A narrow terminal gets no bars, and a short terminal gets only the stages that have running targets.
	width, height := p.screen.size()
	rows := [][]string{{""}}
	for _, s := range report.Stages {
		if len(report.Stages)+4 > height && s.Running == 0 {
			continue
		}
		if isInner(s) {
			rows = append(rows, []string{"  " + s.Name, p.innerCounts(s)})
			continue
		}
		counts := fmt.Sprintf("%d/%d", passed(s), s.Total)
		for _, other := range []struct {
			n      int
			status api.Status
		}{
			{s.Unchecked, api.ReasonUnchecked},
			{s.Running, api.Running}, {s.Failed, api.Failed}, {s.Skipped, api.Skipped}, {s.Ignored, api.Ignored},
		} {
			if other.n > 0 {
				counts += ", " + p.screen.palette.paint(other.status, fmt.Sprintf("%d %s", other.n, other.status))
			}
		}
		if width >= p.stageWidth+barWidth+44 {
			counts = p.bar(s) + "  " + counts
		}
		rows = append(rows, []string{s.Name, counts, p.failuresLeft(s)})
	}
	panel := append(table(rows), fmt.Sprintf("%s %s", p.elapsed(now), status(report)))
	if b := report.Budget; b != nil {
		panel[len(panel)-1] += fmt.Sprintf(", %d lost of the %d that may be", b.Failed, b.Allowed)
	}
	if report.Paused {
		panel[len(panel)-1] += ", until `muster resume " + report.Run + "`"
	}
	for _, a := range report.Approvals {
		panel = append(panel, "To approve: "+a.Command)
	}
	panel = append(panel, rolloutPanel(report, width)...)
	for _, work := range p.firstWaits() {
		panel = append(panel, p.screen.palette.paint(api.Pending, fmt.Sprintf("  %s: %s", work.target, p.waits[work])))
	}
	if more := len(p.waits) - shownWaits; more > 0 {
		panel = append(panel, p.screen.palette.paint(api.Pending, "  "+brief.More(more)))
	}
	p.screen.setPanel(panel)
}

// firstWaits returns the first shownWaits waiting targets, in order. It avoids sorting them all, since there may
// be 100,000.
func (p *Progress) firstWaits() (first []stageTarget) {
	for work := range p.waits {
		i, _ := slices.BinarySearchFunc(first, work, stageTarget.compare)
		first = slices.Insert(first, i, work)
		first = first[:min(len(first), shownWaits)]
	}
	return first
}

// failuresLeft says how many more targets may fail in a running stage, under the stage's tightest limit.
func (p *Progress) failuresLeft(s api.Stage) string {
	b, ok := s.Tightest()
	scope := when(b.Scope != "", " in "+b.Scope)
	switch {
	case !ok || s.Status != api.Running:
		return ""
	case b.Left() < 1:
		return p.screen.palette.paint(api.Degraded, "none may fail"+scope)
	}
	return p.screen.palette.paint(api.Pending, fmt.Sprintf("%d may fail", b.Left())+scope)
}

// logCounts prints the running stages' counts every 30 seconds, so that the CI log of a large run does not look stuck.
func (p *Progress) logCounts(report *api.Report, now time.Time) {
	if p.verbose || time.Since(p.countsLogged) < 30*time.Second {
		return
	}
	p.countsLogged = time.Now()
	for _, s := range report.Stages {
		if s.Status == api.Running && !isInner(s) {
			text := fmt.Sprintf("%d of %d succeeded, %d running, %d failed", passed(s), s.Total, s.Running, s.Failed)
			text += when(s.Unchecked > 0, fmt.Sprintf(", %d unchecked", s.Unchecked))
			p.line(api.Record{Time: now, Stage: s.Name}, api.Running, strings.TrimSuffix(text+"; "+p.failuresLeft(s), "; "))
			p.logRollout(s, now)
		}
	}
}

func (p *Progress) bar(s api.Stage) string {
	var bar strings.Builder
	sum, drawn := 0, 0
	for _, part := range []struct {
		n      int
		status api.Status
		glyph  string
	}{
		{passed(s), api.Succeeded, "█"}, {s.Unchecked, api.ReasonUnchecked, "?"}, {s.Failed, api.Failed, "×"},
		{s.Skipped, api.Skipped, "-"}, {s.Running, api.Running, "▒"},
	} {
		sum += part.n
		end := sum * barWidth / max(s.Total, 1)
		bar.WriteString(p.screen.palette.paint(part.status, strings.Repeat(part.glyph, end-drawn)))
		drawn = end
	}
	return bar.String() + p.screen.palette.paint(api.Pending, strings.Repeat("·", barWidth-drawn))
}

// Close removes the live table from the screen.
func (p *Progress) Close() {
	p.screen.setPanel(nil)
	p.screen.Say("")
}
