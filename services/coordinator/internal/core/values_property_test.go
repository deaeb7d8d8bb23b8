package core_test

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// valueStage is a stage of a random plan, which may use the results of earlier stages. Each is an index, or -1.
type valueStage struct{ outputOf, whenChanged, unlessOutput int }

func stageName(i int) string { return fmt.Sprint("s", i) }

// randomValuesPlan returns stages of maas.deploy, which has the output "address". Those from blockFrom on are in a block.
func randomValuesPlan(t *testing.T, random *rand.Rand) (*plan.Plan, []valueStage) {
	stages := make([]valueStage, 2+random.IntN(4))
	blockFrom := random.IntN(len(stages) + 2)
	var text strings.Builder
	text.WriteString("targets: {all: [\"h[1:4]\"]}\nstages:\n")
	for i := range stages {
		earlier := func() int { return max(random.IntN(2*i+1)-i-1, -1) }
		s := valueStage{earlier(), earlier(), earlier()}
		keys := fmt.Sprintf("name: s%d, action: maas.deploy, retries: %d, ignore_errors: %t", i, random.IntN(2),
			random.IntN(4) == 0)
		for format, source := range map[string]int{
			`, with: {hwe_kernel: "${{ stages.s%d.outputs.address }}"}`: s.outputOf,
			`, when: "${{ stages.s%d.changed }}"`:                       s.whenChanged,
			`, unless: "${{ stages.s%d.outputs.address }}"`:             s.unlessOutput,
		} {
			if source >= 0 {
				keys += fmt.Sprintf(format, source)
			}
		}
		if i == blockFrom {
			text.WriteString("  - name: block\n    targets: all\n    concurrency: 2\n    stages:\n")
		}
		if i >= blockFrom {
			text.WriteString("      - {" + keys + "}\n")
		} else {
			text.WriteString("  - {" + keys + ", targets: all}\n")
		}
		stages[i] = s
	}
	p, err := plan.Parse(services.Catalog(), "plan", []byte(text.String()))
	require.NoError(t, err, text.String())
	return p, stages
}

// resultOf is what a worker reports. It depends only on the seed and the try, and not on the order of events.
func resultOf(seed uint64, m task.Message) api.Result {
	random := rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE(fmt.Append(nil, m.Run, m.Stage, m.Target, m.Try)))))
	result := api.Result{Status: api.Succeeded, Changed: random.IntN(4) > 0}
	if random.IntN(8) == 0 {
		result.Status, result.Reason = api.Failed, "broken"
	}
	if found := []any{"false", "false", false, "no", true, "text", nil}[random.IntN(7)]; found != nil {
		result.Outputs = outputs{"address": found, "unused": m.Target}
	}
	return result
}

// playValues runs a plan and one retry. It returns the values of each try. If restarts is true, the log is replayed
// after every decision.
func playValues(t *testing.T, seed uint64, restarts, terse bool) (_ *world, tasks map[string]outputs) {
	random := rand.New(rand.NewPCG(seed, 3))
	p, stages := randomValuesPlan(t, random)
	w := newWorld(t)
	w.terse, tasks = terse, map[string]outputs{}
	settle := func() {
		for w.step() {
			if restarts {
				w.restart()
			}
		}
	}
	w.onRecord = func(rec core.Record) { checkDecision(t, w, stages, rec) }
	w.start("run", &core.Start{Plan: p})
	for settle(); len(w.tasks) > 0 || len(w.runs) == 1; settle() {
		if open := w.open(); len(open) > 0 {
			m := open[random.IntN(len(open))]
			tasks[fmt.Sprint(m.Run, m.Stage, m.Target, m.Try)] = m.Values
			w.answer(m, resultOf(seed, m))
		} else if start, err := w.run("run").RetryRun("", ""); err == nil {
			w.start("retry", start)
		} else {
			break
		}
	}
	return w, tasks
}

// checkDecision compares a record that starts a work, or ends it without a try, with what the plan's rules say.
func checkDecision(t *testing.T, w *world, stages []valueStage, rec core.Record) {
	var index int
	if _, err := fmt.Sscanf(rec.Stage, "s%d", &index); err != nil || rec.Target == "" {
		return
	}
	rows := w.rows(rec.Run)
	skipped := rec.Result != nil && rec.Result.Status == api.Skipped
	if rows[[2]string{rec.Stage, rec.Target}].Status != api.Pending || skipped {
		return
	}
	of := func(stage int) api.Target { return rows[[2]string{stageName(stage), rec.Target}] }
	changed := func(stage int) bool { // a retry remembers a change
		before := w.rows("run")[[2]string{stageName(stage), rec.Target}]
		return of(stage).Changed || (before.Changed && (before.Status == api.Failed || isOwed(w, stages, stage, rec.Target)))
	}
	s, want, got := stages[index], "try", rec.Kind
	var unless any = false
	if s.unlessOutput >= 0 {
		unless = of(s.unlessOutput).Outputs["address"]
	}
	switch {
	case unless == true, s.whenChanged >= 0 && !changed(s.whenChanged):
		want = api.ReasonNotNeeded
	case unless == nil, unless == "text", s.outputOf >= 0 && of(s.outputOf).Outputs["address"] == nil:
		want = api.ReasonInvalid
	}
	if rec.Result != nil {
		got = rec.Result.Reason
	}
	require.Equal(t, want, got, "%s of %s", rec.Stage, rec.Target)
}

func TestARunWithOutputsReplaysToTheSameDecisions(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			plain, tasks := playValues(t, seed, false, false)
			results := func(w *world) map[[2]string]string {
				all := map[[2]string]string{}
				for key, row := range w.rows(w.runs[len(w.runs)-1].ID()) {
					all[key] = fmt.Sprint(row.Status, row.Reason, row.Attempts, row.Outputs)
					seen[row.Reason]++
				}
				return all
			}
			replayed, replayedTasks := playValues(t, seed, true, false)
			require.Equal(t, tasks, replayedTasks)
			require.Equal(t, results(plain), results(replayed))

			_, terseTasks := playValues(t, seed, true, true)
			require.Equal(t, tasks, terseTasks, "a nearly full log must keep the outputs that are used")
		})
	}
	require.NotZero(t, seen[api.ReasonNotNeeded])
	require.NotZero(t, seen[api.ReasonInvalid])
}

// isOwed tells whether the first run has left a stage undone that depends on whether another stage changed the target.
func isOwed(w *world, stages []valueStage, source int, target string) bool {
	for i, s := range stages {
		if s.whenChanged == source && w.rows("run")[[2]string{stageName(i), target}].Status != api.Succeeded {
			return true
		}
	}
	return false
}
