package dashboard_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator"
	"github.com/muster-fleet/muster/services/dashboard"
	"github.com/muster-fleet/muster/services/dashboard/internal/board"
)

// In these plans each stage waits for an event of its own name. Target z stays inside, so that the run does not end.
const (
	blockPlan = `
targets: {all: [a, z]}
stages:
  - name: roll
    targets: all
    max_unavailable: 2
    max_fail_percentage: 100
    stages:
      - {name: warn, action: event.wait, with: {event: warn}, ignore_errors: true}
      - {name: patch, action: event.wait, with: {event: patch}}
    rollback: [{name: undo, action: event.wait, with: {event: undo}}]
    always: [{name: tidy, action: event.wait, with: {event: tidy}}]`
	plainPlan = `
targets: {all: [a, z]}
stages: [{name: roll, targets: all, action: event.wait, with: {event: roll}, max_fail_percentage: 100, %s}]`
)

// viewer follows the run "r" of a real coordinator as the page does: it loads the run once, and then asks for changes.
type viewer struct {
	*site
	client *client.Client
	latest board.Update
	cells  map[string]board.Cell // by "TARGET STAGE"
}

func watchRun(t *testing.T, plan string) *viewer {
	s := start(t, dashboard.Config{})
	s.Go(func(ctx context.Context) error {
		return coordinator.Run(ctx, coordinator.Config{Conn: s.Conn, Catalog: services.Catalog(), Log: s.Log})
	})
	v := &viewer{site: s, client: client.New(s.Conn), cells: map[string]board.Cell{}}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := v.client.Start(t.Context(), api.StartRequest{ID: "r", Plan: client.Plan([]byte(plan))})
		assert.NoError(c, err)
	}, time.Minute, 10*time.Millisecond)
	return v
}

// await asks for changes until the condition holds.
func (v *viewer) await(what string, holds func() bool) {
	v.t.Helper()
	require.Eventually(v.t, func() bool {
		v.poll()
		return holds()
	}, time.Minute, 5*time.Millisecond, what)
}

func (v *viewer) poll() {
	var update board.Update
	got := v.get("/data/run?run=r&cursor=" + v.latest.Cursor)
	require.Equal(v.t, 200, got.status, got.body)
	require.NoError(v.t, json.Unmarshal([]byte(got.body), &update))
	if update.Report == nil {
		update.Report, update.Why = v.latest.Report, v.latest.Why
	}
	if update.Targets == nil {
		update.Targets = v.latest.Targets
	}
	for _, cell := range update.Cells {
		v.cells[update.Targets[cell.Target].Name+" "+update.Report.Stages[cell.Stage].Name] = cell
	}
	v.latest = update
}

func (v *viewer) awaitStatus(cell string, status api.Status) {
	v.t.Helper()
	v.await(fmt.Sprint(cell, " is ", status), func() bool { return v.cells[cell].Status == status })
}

// finish takes target a through stages. A name that begins with ! fails.
func (v *viewer) finish(stages string) {
	v.t.Helper()
	for word := range strings.FieldsSeq(stages) {
		stage, fails := strings.CutPrefix(word, "!")
		v.awaitStatus("a "+stage, api.Running)
		v.publish(api.EventSubject(api.NounCustom, stage, "a"), api.Signal{OK: new(!fails)})
		v.await(stage+" has ended", func() bool { return v.cells["a "+stage].Status.Final() })
	}
}

// assertAgreesWithReport compares target a's cells, which were derived from the log, with the coordinator's report.
func (v *viewer) assertAgreesWithReport() {
	v.t.Helper()
	report, err := v.client.Report(v.t.Context(), "r")
	require.NoError(v.t, err)
	for _, stage := range report.Stages {
		want, got := stage.Targets[0], v.cells["a "+stage.Name]
		assert.Equal(v.t,
			[]any{want.Status, want.Reason, want.Attempts, want.Started.IsZero(), want.RolledBack, want.OutOfService},
			[]any{got.Status, got.Reason, got.Attempts, got.Started == 0, got.RolledBack, got.OutOfService}, stage.Name)
	}
}

func TestTheLogTellsWhatBecameOfATargetAsTheReportDoes(t *testing.T) {
	plain := func(keys string) string { return fmt.Sprintf(plainPlan, keys) }
	withoutRollback := strings.Replace(blockPlan, "rollback:", "# rollback:", 1)
	for name, test := range map[string]struct {
		plan, stages             string
		rolledBack, outOfService bool
	}{
		"it gets through":                {blockPlan, "warn patch tidy", false, false},
		"a failure is ignored":           {blockPlan, "!warn patch tidy", false, false},
		"it is rolled back":              {blockPlan, "warn !patch undo tidy", true, false},
		"the rollback fails":             {blockPlan, "warn !patch !undo tidy", false, true},
		"always fails":                   {blockPlan, "warn patch !tidy", false, true},
		"always fails after a rollback":  {blockPlan, "warn !patch undo !tidy", true, true},
		"there is no rollback":           {withoutRollback, "warn !patch tidy", false, true},
		"a stage has max_unavailable":    {plain("max_unavailable: 2"), "!roll", false, true},
		"a stage has no max_unavailable": {plain("concurrency: 2, soak: 1m, serial: 2"), "!roll", false, false},
		"a stage ignores errors":         {plain("max_unavailable: 2, ignore_errors: true"), "!roll", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := watchRun(t, test.plan)
			v.finish(test.stages)
			v.await("a has left", func() bool { return v.cells["a roll"].Status.Final() })
			assert.Equal(t, test.rolledBack, v.cells["a roll"].RolledBack)
			assert.Equal(t, test.outOfService, v.cells["a roll"].OutOfService)
			v.assertAgreesWithReport()
		})
	}
}

func TestATargetStaysOutOfServiceUntilItsRetryEnters(t *testing.T) {
	v := watchRun(t, blockPlan)
	v.finish("warn !patch !undo tidy")
	v.awaitStatus("a roll", api.Failed)
	_, err := v.client.Pause(t.Context(), "r")
	require.NoError(t, err)
	v.await("the run is paused", func() bool { return v.latest.Report.Paused && v.latest.Why.Paused })
	assert.Contains(t, v.get("/data/runs").body, `"paused":true`)

	_, err = v.client.Retry(t.Context(), api.RetryRequest{Run: "r"})
	require.NoError(t, err)
	v.awaitStatus("a roll", api.Pending)
	assert.True(t, v.cells["a roll"].OutOfService)

	_, err = v.client.Resume(t.Context(), "r")
	require.NoError(t, err)
	v.await("the run is resumed", func() bool { return !v.latest.Report.Paused })
	v.awaitStatus("a roll", api.Running)
	assert.False(t, v.cells["a roll"].OutOfService)
	assert.Equal(t, 2, v.cells["a roll"].Attempts)
}

func TestASecondStopIsShownAlsoToAViewerWhoComesLater(t *testing.T) {
	v := watchRun(t, blockPlan)
	v.finish("warn")
	_, err := v.client.Cancel(t.Context(), "r")
	require.NoError(t, err)
	v.await("the run is stopping", func() bool { return v.latest.Report.Status == api.Stopping })
	assert.False(t, v.latest.StopsNow)

	_, err = v.client.CancelNow(t.Context(), "r")
	require.NoError(t, err)
	v.await("the run stops now", func() bool { return v.latest.StopsNow })
	later := board.New(v.Conn, v.Clock, v.Log)
	defer later.Close()
	require.Eventually(t, func() bool {
		update, err := later.Run(t.Context(), "r", "")
		return err == nil && update.StopsNow
	}, time.Minute, 5*time.Millisecond)

	v.finish("!undo tidy")
	v.awaitStatus("a roll", api.Failed)
	assert.True(t, v.cells["a roll"].OutOfService)
	v.assertAgreesWithReport()
}
