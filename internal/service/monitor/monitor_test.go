package monitor_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/muster-fleet/muster/services"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/monitor"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services/coordinator"
)

func TestMetricsAndHealthFollowTheBus(t *testing.T) {
	b := bustest.Start(t)
	get := func(path string) (int, string) {
		answer := httptest.NewRecorder()
		monitor.Handler(b.Conn, true).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
		return answer.Code, answer.Body.String()
	}
	_, text := get("/metrics")
	assert.Contains(t, text, "muster_service_up{service=\"coordinator\"} 0\n")
	assert.Contains(t, text, "muster_scrape_complete 0\n")

	stop := b.Go(func(ctx context.Context) error {
		return coordinator.Run(ctx, coordinator.Config{
			Catalog: services.Catalog(),
			Conn:    b.Conn, Clock: clockwork.NewFakeClock(), Store: store.Layout{Memory: true},
		})
	})
	c := client.New(b.Conn)
	plan := client.Plan([]byte(`
name: a "quoted" \name
targets: {all: ["m[1:20]"]}
stages: [{name: ready, action: maas.wait, targets: all, max_fail_percentage: 10}]`))
	for _, id := range []string{"live", "over"} {
		_, err := c.Start(t.Context(), api.StartRequest{ID: id, Plan: plan})
		require.NoError(t, err)
	}
	_, err := c.Cancel(t.Context(), "over")
	require.NoError(t, err)
	_, err = c.Wait(t.Context(), "over")
	require.NoError(t, err)

	_, text = get("/metrics")
	for _, line := range []string{
		`muster_scrape_complete 1`, `muster_service_up{service="coordinator"} 1`, `muster_service_up{service="maas-watcher"} 0`,
		`muster_runs{status="running"} 1`, `muster_runs{status="failed"} 0`,
		`muster_stage_targets{run="live",stage="ready",status="running"} 20`,
		`muster_stage_failures_left{run="live",stage="ready"} 2`,
		`muster_last_finished_timestamp_seconds{plan="a \"quoted\" \\name",status="cancelled"} `, `go_goroutines `,
	} {
		assert.Contains(t, text, line)
	}
	ready, _ := get("/readyz")
	assert.Equal(t, http.StatusOK, ready)

	stop()
	require.NoError(t, store.ReportDamage(t.Context(), b.JS, store.ShortLog(1, 2)))
	ready, text = get("/readyz")
	assert.Equal(t, http.StatusServiceUnavailable, ready)
	assert.Contains(t, text, "the store is damaged")

	b.Conn.Close()
	ready, text = get("/readyz")
	assert.Contains(t, text, "not connected")
	alive, _ := get("/healthz")
	assert.Equal(t, []int{http.StatusServiceUnavailable, http.StatusOK}, []int{ready, alive})
}

func TestMetricsShowABlockAsOneStage(t *testing.T) {
	b := bustest.Start(t)
	b.Go(func(ctx context.Context) error {
		return coordinator.Run(ctx, coordinator.Config{
			Catalog: services.Catalog(), Conn: b.Conn, Clock: clockwork.NewFakeClock(), Store: store.Layout{Memory: true},
		})
	})
	scrape := func() string {
		answer := httptest.NewRecorder()
		monitor.Handler(b.Conn, true).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		return answer.Body.String()
	}
	c := client.New(b.Conn)
	_, err := c.Start(t.Context(), api.StartRequest{ID: "job", Plan: client.Plan([]byte(`
name: patch
targets: {all: [{name: "guest[1:2]", parent: kvm1}, {name: "guest[3:4]", parent: kvm2}]}
stages:
  - name: roll
    targets: all
    max_unavailable: {per: parent, max: 1}
    stages: [{name: told, action: event.wait, with: {event: go}}]`))})
	require.NoError(t, err)
	_, err = c.Pause(t.Context(), "job")
	require.NoError(t, err)
	text := scrape()
	for _, line := range []string{
		`muster_run_paused{run="job"} 1`, `muster_stage_targets{run="job",stage="roll",status="running"} 2`,
		`muster_block_inside_targets{run="job",stage="roll",at="told"} 2`,
		`muster_rollout_full_windows{run="job",stage="roll"} 2`, `muster_rollout_blocked_windows{run="job",stage="roll"} 0`,
	} {
		assert.Contains(t, text, line)
	}
	assert.NotRegexp(t, `stage="told"|guest\d|kvm\d`, text)

	_, err = c.CancelNow(t.Context(), "job")
	require.NoError(t, err)
	_, err = c.Wait(t.Context(), "job")
	require.NoError(t, err)
	assert.Contains(t, scrape(), `muster_last_out_of_service_targets{plan="patch"} 2`)
}
