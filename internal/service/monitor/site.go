package monitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

// gauges holds the metrics of one scrape.
type gauges struct{ *metrics.Set }

var escape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// gauge returns a gauge, and creates it with the value 0 if needed. labels alternates between names and values.
func (g gauges) gauge(name string, labels ...string) *metrics.Gauge {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, fmt.Sprintf(`%s="%s"`, pair[0], escape.Replace(pair[1])))
	}
	if len(pairs) > 0 {
		name += "{" + strings.Join(pairs, ",") + "}"
	}
	return g.GetOrCreateGauge(name, nil)
}

// flag creates a gauge that is 1 if value is true, and 0 otherwise.
func (g gauges) flag(name string, value bool, labels ...string) {
	gauge := g.gauge(name, labels...)
	if value {
		gauge.Set(1)
	}
}

// readSite adds the gauges about services, streams, runs and hosts. After an error, some of them are missing.
func (g gauges) readSite(ctx context.Context, js jetstream.JetStream) error {
	running, err := lease.All(ctx, js)
	for _, service := range running {
		g.flag(ServiceUp, true, "service", service)
	}
	g.gauge(ServiceUp, "service", "coordinator") // 0 unless it was set above
	err = errors.Join(err, g.readStore(ctx, js), g.readNotifications(ctx, js))
	if !slices.Contains(running, "coordinator") {
		return errors.Join(err, errors.New("no coordinator is active"))
	}
	c := client.New(js.Conn())
	return errors.Join(err, g.readRuns(ctx, c), g.readHosts(ctx, c))
}

func (g gauges) readStore(ctx context.Context, js jetstream.JetStream) error {
	for _, name := range []string{api.StreamLog, api.StreamEvents, api.StreamCommands, api.StreamHistory} {
		stream, err := js.Stream(ctx, name)
		if name == api.StreamHistory && errors.Is(err, jetstream.ErrStreamNotFound) {
			continue // a server may have refused that stream
		}
		if err != nil {
			return err
		}
		g.gauge(StreamBytes, "stream", name).Set(float64(stream.CachedInfo().State.Bytes))
		g.gauge(StreamLimitBytes, "stream", name).Set(float64(stream.CachedInfo().Config.MaxBytes))
	}
	return nil
}

func (g gauges) readNotifications(ctx context.Context, js jetstream.JetStream) error {
	on, queued, err := store.Notifications(ctx, js)
	if on {
		g.gauge(ServiceUp, "service", "notifier")
		g.gauge(NotificationsWaiting).Set(float64(queued))
	}
	return err
}

func (g gauges) readRuns(ctx context.Context, c *client.Client) error {
	runs, err := c.Runs(ctx)
	if err != nil {
		return err
	}
	for _, status := range []api.Status{
		api.Running, api.Stopping, api.Succeeded, api.Degraded, api.Failed, api.Cancelled, api.SetAside,
	} {
		g.gauge(Runs, "status", string(status))
	}
	lastFinished := map[string]time.Time{} // by plan
	for _, run := range runs {
		g.gauge(Runs, "status", string(run.Status)).Inc()
		if run.Status.Final() {
			last := g.gauge(LastFinishedTime, "plan", run.Name, "status", string(run.Status))
			last.Set(max(last.Get(), float64(run.Finished.Unix())))
			if !run.Check && run.Finished.After(lastFinished[run.Name]) {
				lastFinished[run.Name] = run.Finished
				g.gauge(LastOutOfServiceTargets, "plan", run.Name).Set(float64(run.OutOfService.Count))
			}
			continue
		}
		report, err := c.Get(ctx, run.Run)
		if err != nil {
			return err
		}
		g.addRun(report)
	}
	return nil
}

func (g gauges) addRun(report *api.Report) {
	for _, service := range report.Missing {
		g.gauge(ServiceUp, "service", service)
	}
	g.gauge(RunLostTargets, "run", report.Run).Set(float64(report.Lost))
	g.gauge(RunOutOfServiceTargets, "run", report.Run).Set(float64(report.OutOfService.Count))
	g.flag(RunPaused, report.Paused, "run", report.Run)
	for _, a := range report.Approvals {
		g.gauge(ApprovalRequestedTime, "run", report.Run, "stage", a.Stage).Set(float64(a.Since.Unix()))
	}
	for _, s := range report.Stages {
		if s.Block != "" { // the block's own gauges count its targets, so a sum over the stages counts a failure once
			g.gauge(BlockInsideTargets, "run", report.Run, "stage", s.Block, "at", s.Name).Set(float64(s.Running))
			continue
		}
		if s.Rollout != nil {
			g.addRollout(report.Run, s.Rollout)
		}
		for status, count := range map[api.Status]int{
			api.Pending: s.Total - s.Running - s.Succeeded - s.Failed - s.Skipped, api.Running: s.Running,
			api.Succeeded: s.Succeeded, api.Failed: s.Failed, api.Skipped: s.Skipped, api.Ignored: s.Ignored,
		} {
			g.gauge(StageTargets, "run", report.Run, "stage", s.Name, "status", string(status)).Set(float64(count))
		}
		g.flag(StageGateOpen, s.GateOpen, "run", report.Run, "stage", s.Name)
		if budget, ok := s.Tightest(); ok {
			g.gauge(StageFailuresLeft, "run", report.Run, "stage", s.Name).Set(float64(budget.Left()))
		}
	}
}

// addRollout counts the windows instead of labelling each, because a window's group can be a rack or a hypervisor.
func (g gauges) addRollout(run string, rollout *api.Rollout) {
	full := g.gauge(RolloutFullWindows, "run", run, "stage", rollout.Stage)
	blocked := g.gauge(RolloutBlockedWindows, "run", run, "stage", rollout.Stage)
	for _, window := range rollout.Windows {
		if window.Inside.Count+window.Down.Count >= window.Max {
			full.Inc()
		}
		if window.Down.Count >= window.Max {
			blocked.Inc()
		}
	}
	if !rollout.NextAt.IsZero() {
		g.gauge(RolloutNextTime, "run", run, "stage", rollout.Stage).Set(float64(rollout.NextAt.Unix()))
	}
}

func (g gauges) readHosts(ctx context.Context, c *client.Client) error {
	hosts, err := c.Hosts(ctx, "")
	for _, host := range hosts {
		for noun, seen := range map[string]*api.Sighting{
			api.NounMachine: host.Machine, api.NounVM: host.VM, api.NounMinion: host.Minion,
		} {
			if seen != nil {
				g.gauge(Hosts, "kind", noun, "state", seen.State).Inc()
			}
		}
	}
	return err
}
