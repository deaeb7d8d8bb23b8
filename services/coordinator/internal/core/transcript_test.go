package core_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

var update = flag.Bool("update", false, "rewrite the transcripts with what happens now")

// A transcript is a plan, a line of "---", and then commands, each after "> " and followed by the decisions that it
// leads to, indented. Targets are named as NAME, or NAME@STAGE where several of their tries are open.
//
//	start [id=ID] [limit=PATTERN] [check=yes]   ok | fail | timeout | interrupted | deployed | stopped | panic TARGET...
//	signal | refuse EVENT TARGET                again: the last worker's event is delivered once more
//	pass DURATION                               outage DURATION: the coordinator is away, and then replays its log
//	retry [limit=PATTERN] [from=STAGE]          busy DURATION TARGET: its worker asks for that long
//	pause | resume | cancel [now=yes]           why | status: what the newest run's report says of its rollouts
//	changed | halfway TARGET...                 output KEY=VALUE TARGET: the try succeeds with that output
//	tasks: what the workers are told of the open tries     remember TARGET: its worker stores a note
//	correct plan=N [limit=] [from=]: a retry with the Nth plan. A line of "===" comes before each plan but the first.
//	approve [stage=STAGE] [request=N] [by=USER]. start, retry and correct take by= too.
//	clock 2026-03-28T21:00 ZONE: sets the clock before a start. Times are then shown in that zone, and not as offsets.
func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want, err := os.ReadFile(file)
			require.NoError(t, err)
			head, script, _ := strings.Cut(string(want), "\n---\n")
			s := &scene{world: newWorld(t)}
			s.plans = strings.Split(head, "\n===\n")
			s.plan, err = plan.Parse(services.Catalog(), file, []byte(s.plans[0]))
			require.NoError(t, err)
			s.onRecord = s.describe
			s.out.WriteString(head + "\n---\n")
			for line := range strings.Lines(script) {
				if !strings.HasPrefix(line, "  ") {
					s.out.WriteString(line)
				}
				if command, ok := strings.CutPrefix(line, "> "); ok {
					s.do(strings.Fields(command))
					s.settle()
				}
			}
			if *update {
				require.NoError(t, os.WriteFile(file, []byte(s.out.String()), 0o600))
				return
			}
			require.Equal(t, string(want), s.out.String(), "if this is right, run go test -update")
		})
	}
}

type scene struct {
	*world
	plan  *plan.Plan
	plans []string
	out   strings.Builder
	again func()
	by    string         // the user who gives the current command
	zone  *time.Location // set by the command clock
}

var answers = map[string]api.Result{
	"ok":          {Status: api.Succeeded},
	"changed":     {Status: api.Succeeded, Changed: true},
	"halfway":     {Status: api.Failed, Reason: "broken", Changed: true},
	"fail":        {Status: api.Failed, Reason: "broken"},
	"timeout":     {Status: api.Failed, Reason: api.ReasonTimeout},
	"interrupted": {Status: api.Failed, Reason: api.ReasonInterrupted},
	"deployed":    {Status: api.Ignored, Reason: api.ReasonAlreadyDeployed},
	"panic":       {Status: api.Failed, Reason: api.ReasonWorkerFault},
	"stopped":     {Status: api.Skipped},
}

func (s *scene) do(words []string) {
	options := map[string]string{}
	for _, word := range words[1:] {
		key, value, _ := strings.Cut(word, "=")
		options[key] = value
	}
	s.by = options["by"]
	switch verb := words[0]; verb {
	case "start":
		start := &core.Start{Plan: s.plan, Check: options["check"] != ""}
		if options["limit"] != "" {
			start.Only, _, _ = s.plan.Select(options["limit"])
		}
		s.start(cmp.Or(options["id"], "first"), start)
	case "again":
		s.again()
	case "pass":
		s.pass(s.duration(words[1]))
	case "outage":
		lastLed := s.now
		s.now = s.now.Add(s.duration(words[1]))
		s.restart()
		for _, run := range s.runs {
			s.write(run.Extend(lastLed, s.now))
		}
	case "signal", "refuse":
		for _, rec := range s.last().Signal(s.moment(), 1, words[1], words[2], api.Signal{OK: new(verb == "signal")}) {
			s.write(rec)
		}
	case "busy":
		open, deadline := s.open(), s.now.Add(s.duration(words[1]))
		m := open[slices.IndexFunc(open, func(m task.Message) bool { return m.Target == words[2] })]
		busy := api.Result{Status: api.Running, Reason: api.ReasonWorkerBusy, Message: "no descriptor is free"}
		s.again = s.deliver(m, api.Outcome{Result: busy, Deadline: deadline})
	case "remember":
		open := s.open()
		m := open[slices.IndexFunc(open, func(m task.Message) bool { return m.Target == words[1] })]
		s.deliver(m, api.Outcome{Result: api.Result{Status: api.Running}, Notes: task.Notes{"key": "value"}})
	case "cancel":
		s.write(s.last().Cancel(s.now, options["now"] != ""))
	case "pause":
		rec, err := s.last().Pause(s.now)
		s.write(rec)
		s.describeRefusal(err)
	case "approve":
		number, _ := strconv.Atoi(options["request"])
		rec, err := s.last().Approve(s.now, options["stage"], number, &api.Command{By: s.by})
		s.write(rec)
		s.describeRefusal(err)
	case "resume":
		s.write(s.last().Resume(s.now))
	case "clock":
		s.setClock(words[1], words[2])
	case "status":
		s.describeRollouts()
	case "tasks":
		for _, m := range s.open() {
			fmt.Fprintf(&s.out, "  %s %s %s: stop %t, abort %t, read only %t", m.Run, m.Stage, m.Target, m.Stop, m.Abort, m.ReadOnly)
			if m.Together.Size > 0 {
				fmt.Fprintf(&s.out, ", one of %d from try %s", m.Together.Size, m.Together.ID[len(m.RunUID())+1:])
			}
			if !m.Follows.IsZero() {
				s.out.WriteString(", follows " + s.when(m.Follows))
			}
			s.out.WriteString("\n")
		}
	case "why":
		for _, c := range s.last().Why(nil).Causes {
			fmt.Fprintf(&s.out, "  %s %s in %s, and its children %v\n", c.Subject, c.Status, c.Stage, c.Children.First)
		}
	case "retry":
		s.describeRefusal(s.retry(options["limit"], options["from"]))
	case "correct":
		s.describeRefusal(s.correct(options))
	case "output":
		key, value, _ := strings.Cut(words[1], "=")
		open := s.open()
		m := open[slices.IndexFunc(open, func(m task.Message) bool { return m.Target == words[2] })]
		s.answer(m, api.Result{Status: api.Succeeded, Outputs: outputs{key: value}})
	default:
		require.Contains(s.t, answers, verb)
		for _, name := range words[1:] {
			open := s.open()
			i := slices.IndexFunc(open, func(m task.Message) bool { return name == m.Target || name == m.Target+"@"+m.Stage })
			require.GreaterOrEqual(s.t, i, 0, "%s has no open try after:\n%s", name, &s.out)
			s.again = s.answer(open[i], answers[verb])
			s.settle()
		}
	}
}

func (s *scene) start(id string, start *core.Start) {
	start.By = s.by
	s.world.start(id, start)
}

func (s *scene) last() *core.Run { return s.runs[len(s.runs)-1] }

func (s *scene) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	require.NoError(s.t, err)
	return d
}

func (s *scene) setClock(localTime, zone string) {
	var err error
	s.zone, err = time.LoadLocation(zone)
	require.NoError(s.t, err)
	now, err := time.ParseInLocation("2006-01-02T15:04", localTime, s.zone)
	require.NoError(s.t, err)
	s.now, s.since = now.UTC(), now.UTC()
}

func (s *scene) when(t time.Time) string {
	if s.zone != nil {
		return t.In(s.zone).Format("Mon 2 Jan 15:04 MST")
	}
	return task.Span(t.Sub(epoch))
}

func (s *scene) retry(limit, from string) error {
	if !s.last().Finished() {
		rec, err := s.last().Retry(s.now, limit, from)
		s.write(rec)
		return err
	}
	start, err := s.last().RetryRun(limit, from)
	if err == nil {
		s.start(fmt.Sprint("retry", len(s.runs)), start)
	}
	return err
}

func (s *scene) correct(options map[string]string) error {
	number, _ := strconv.Atoi(options["plan"])
	corrected, err := plan.Parse(services.Catalog(), "plan", []byte(s.plans[number-1]))
	require.NoError(s.t, err)
	start, warnings, err := s.last().CorrectedRun(corrected, options["limit"], options["from"])
	for _, warning := range warnings {
		fmt.Fprintf(&s.out, "  warning: %s\n", warning)
	}
	if err == nil {
		s.start(fmt.Sprint("retry", len(s.runs)), start)
	}
	return err
}

func (s *scene) describe(rec core.Record) {
	var text string
	switch rec.Kind {
	case api.KindStarted, api.KindSignal:
		return
	case api.KindEntered:
		text = "enters at " + s.when(rec.Time)
	case api.KindTry:
		text = fmt.Sprintf("try %d, until %s", rec.Try, s.when(rec.TryDeadline))
	case api.KindAgain:
		text = fmt.Sprintf("%s; again at %s", rec.Result.Reason, s.when(rec.NextTryAt))
	case api.KindEnded:
		text = strings.Join([]string{string(rec.Result.Status), rec.Result.Reason}, " ")
		if rec.Result.Message != "" {
			text += " (" + rec.Result.Message + ")"
		}
	case api.KindGate:
		text = "gate opens"
	case api.KindNote, api.KindExtended:
		text = rec.Message
	case api.KindStopping:
		rec.Stage, text = "", "stopping: "+rec.Message
		if rec.Now {
			text = "stopping now: " + rec.Message
		}
	case api.KindApproval:
		text = fmt.Sprintf("request %d at %s: %s", rec.Approval.Request, s.when(rec.Time), rec.Message)
	case api.KindRetried:
		text = "retried: " + rec.Message
	default:
		text = rec.Kind + " " + string(rec.Status)
	}
	if len(s.runs) == 1 {
		rec.Run = ""
	}
	words := strings.Fields(fmt.Sprintln(rec.Run, rec.Stage, rec.Target, text))
	fmt.Fprintf(&s.out, "  %s\n", strings.Join(words, " "))
}

func (s *scene) describeRefusal(err error) {
	if err != nil {
		fmt.Fprintf(&s.out, "  refused: %v\n", err)
	}
}

func (s *scene) describeRollouts() {
	report := s.last().Report()
	line := "the run is " + string(report.Status)
	if report.Paused {
		line += ", and paused"
	}
	if report.Message != "" {
		line += " (" + report.Message + ")"
	}
	fmt.Fprintf(&s.out, "  %s\n", line)
	if report.OutOfService.Count > 0 {
		fmt.Fprintf(&s.out, "  out of service: %s\n", strings.Join(report.OutOfService.First, ", "))
	}
	for _, stage := range report.Stages {
		if stage.Rollout != nil {
			s.describeRollout(stage.Rollout)
		}
	}
}

func (s *scene) describeRollout(r *api.Rollout) {
	for _, inside := range r.Inside {
		fmt.Fprintf(&s.out, "  %s is in %s\n", inside.Name, cmp.Or(inside.Stage, r.Stage))
	}
	for _, window := range r.Windows {
		if window.Down.Count > 0 {
			fmt.Fprintf(&s.out, "  %s has %d of %d slots held by what is down: %s\n",
				cmp.Or(window.Scope, r.Stage), window.Down.Count, window.Max, strings.Join(window.Down.First, ", "))
		}
	}
	if r.Next == "" {
		return
	}
	line := fmt.Sprintf("%d waiting; the next enters %s", r.Waiting, r.Next)
	if !r.NextAt.IsZero() {
		line += ", at " + s.when(r.NextAt)
	}
	fmt.Fprintf(&s.out, "  %s\n", line)
}
