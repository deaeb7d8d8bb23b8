package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// manyTargets is the size above which a log names only the targets that have trouble.
	manyTargets = 200
	shownWaits  = 5
	barWidth    = 16
)

// Progress shows a run as it goes. A terminal gets a line for each setback, above a live table. Anything else, such as
// a CI log, gets a line for each step.
type Progress struct {
	screen  *Screen
	started time.Time
	verbose bool
	stage   int // the width of that column

	mu     sync.Mutex
	waits  map[[2]string]string // by stage and target
	latest time.Time
	logged time.Time // when the counts last were
}

// NewProgress begins to show a run.
func NewProgress(screen *Screen, report *api.Report) *Progress {
	report = safe(report)
	p := &Progress{
		screen: screen, started: report.Started, verbose: screen.fd < 0 && report.Total <= manyTargets,
		waits: map[[2]string]string{}, logged: time.Now(),
	}
	for _, stage := range report.Stages {
		p.stage = max(p.stage, len(stage.Name))
	}
	screen.Say("%s: %s, %s.", title(report), plural(report.Total, "target"), plural(len(report.Stages), "stage"))
	return p
}

// Every returns how often Counts should be called.
func (p *Progress) Every() time.Duration {
	if p.screen.fd >= 0 {
		return 200 * time.Millisecond
	}
	return time.Second
}

// Record shows one record of the run's log.
func (p *Progress) Record(rec api.Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	rec = safe(rec)
	rec.Result = cmp.Or(rec.Result, &api.Result{}) // a record that gets its run set aside may lack it
	p.latest = rec.Time
	work := [2]string{rec.Stage, rec.Target}
	if rec.Kind != api.KindSignal && rec.Kind != api.KindRecalled && rec.Kind != api.KindRemembered {
		delete(p.waits, work)
	}
	switch rec.Kind {
	case api.KindNote:
		if p.waits[work] = rec.Message; p.verbose || rec.Try == 0 { // before its first try, it waits for a run
			p.line(rec, api.Pending, rec.Target+": "+rec.Message)
		}
	case api.KindAgain:
		p.line(rec, api.Degraded, fmt.Sprintf("%s: try %d failed, trying again (%s)", rec.Target, rec.Try, cause(*rec.Result)))
	case api.KindEnded:
		p.ended(rec)
	case api.KindRetried:
		p.line(rec, api.Running, "retry: "+rec.Message)
	case api.KindStopping:
		p.line(rec, rec.Status, "stopping: "+rec.Message)
	}
}

func (p *Progress) ended(rec api.Record) {
	result := *rec.Result
	text := rec.Target + " " + string(result.Status)
	if rec.Try > 1 {
		text += fmt.Sprintf(" on try %d", rec.Try)
	}
	if why := cause(result); why != "" {
		text += " (" + why + ")"
	}
	if result.Status == api.Failed || rec.Try > 1 || (p.verbose && result.Status != api.Skipped) {
		p.line(rec, result.Status, text)
	}
}

func (p *Progress) line(rec api.Record, status api.Status, text string) {
	text = p.screen.palette.paint(status, text)
	lead := fmt.Sprintf("%s  %-*s  ", p.clock(rec.Time), p.stage, rec.Stage)
	width, _ := p.screen.size()
	p.screen.print(fold(lead+text, strings.Repeat(" ", min(len(lead), width/3)), width) + "\n")
}

// clock gives the time since the run started.
func (p *Progress) clock(t time.Time) string {
	seconds := int(max(t.Sub(p.started), 0).Seconds())
	return fmt.Sprintf("%d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60)
}

// Counts shows how the stages stand.
func (p *Progress) Counts(report *api.Report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	report = safe(report)
	now := time.Now()
	if report.Simulated {
		now = p.latest
	}
	if p.screen.fd < 0 {
		p.logCounts(report, now)
		return
	}
	// A small terminal does without the bars, and without the stages in which nothing is going on.
	width, height := p.screen.size()
	rows := [][]string{{""}}
	for _, s := range report.Stages {
		if len(report.Stages)+4 > height && s.Running == 0 {
			continue
		}
		counts := fmt.Sprintf("%d/%d", s.Succeeded, s.Total)
		for _, other := range []struct {
			n      int
			status api.Status
		}{{s.Running, api.Running}, {s.Failed, api.Failed}, {s.Skipped, api.Skipped}, {s.Ignored, api.Ignored}} {
			if other.n > 0 {
				counts += ", " + p.screen.palette.paint(other.status, fmt.Sprintf("%d %s", other.n, other.status))
			}
		}
		if width >= p.stage+barWidth+44 {
			counts = p.bar(s) + "  " + counts
		}
		rows = append(rows, []string{s.Name, counts, p.spare(s)})
	}
	panel := append(table(rows), fmt.Sprintf("%s %s", p.clock(now), report.Status))
	if b := report.Budget; b != nil {
		panel[len(panel)-1] += fmt.Sprintf(", %d lost of the %d that may be", b.Failed, b.Allowed)
	}
	for _, work := range p.firstWaits() {
		panel = append(panel, p.screen.palette.paint(api.Pending, fmt.Sprintf("  %s: %s", work[1], p.waits[work])))
	}
	if more := len(p.waits) - shownWaits; more > 0 {
		panel = append(panel, p.screen.palette.paint(api.Pending, fmt.Sprintf("  and %d more", more)))
	}
	p.screen.show(panel)
}

// firstWaits returns those that are shown. It does not sort the rest, of which there may be 100,000.
func (p *Progress) firstWaits() (first [][2]string) {
	for work := range p.waits {
		i, _ := slices.BinarySearchFunc(first, work, func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
		first = slices.Insert(first, i, work)
		first = first[:min(len(first), shownWaits)]
	}
	return first
}

// spare says how many more may fail in a stage that is under way.
func (p *Progress) spare(s api.Stage) string {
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

// logCounts keeps the log of a large run alive.
func (p *Progress) logCounts(report *api.Report, now time.Time) {
	if p.verbose || time.Since(p.logged) < 30*time.Second {
		return
	}
	p.logged = time.Now()
	for _, s := range report.Stages {
		if s.Status == api.Running {
			text := fmt.Sprintf("%d of %d succeeded, %d running, %d failed", s.Succeeded, s.Total, s.Running, s.Failed)
			p.line(api.Record{Time: now, Stage: s.Name}, api.Running, strings.TrimSuffix(text+"; "+p.spare(s), "; "))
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
		{s.Succeeded, api.Succeeded, "█"}, {s.Failed, api.Failed, "×"},
		{s.Skipped, api.Skipped, "-"}, {s.Running, api.Running, "▒"},
	} {
		sum += part.n
		end := sum * barWidth / max(s.Total, 1)
		bar.WriteString(p.screen.palette.paint(part.status, strings.Repeat(part.glyph, end-drawn)))
		drawn = end
	}
	return bar.String() + p.screen.palette.paint(api.Pending, strings.Repeat("·", barWidth-drawn))
}

// Close takes the table away.
func (p *Progress) Close() {
	p.screen.show(nil)
	p.screen.Say("")
}
