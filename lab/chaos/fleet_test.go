// Package chaos_test kills and pauses muster's processes and NATS servers while runs are under way.
// libvirtd is real. MAAS and Salt are simulated, in the test's process, which is never disturbed.
package chaos_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

// fleet is NATS, and two copies of each of some services.
type fleet struct {
	*client.Client
	t        *testing.T
	nats     *musterlab.NATS
	sh       *musterlab.Shell
	js       jetstream.JetStream
	services map[string][]*replica
}

type replica struct {
	*labtest.Process
	start func() *labtest.Process
}

func startFleet(t *testing.T, nodes int, services []string, env ...string) *fleet {
	f := &fleet{t: t, nats: musterlab.StartNATS(t, nodes), services: map[string][]*replica{}}
	f.sh = musterlab.NewShell(t, env...).With(f.nats.As("operator")...)
	conn := f.nats.Connect("operator")
	f.Client = client.New(conn)
	f.js, _ = jetstream.New(conn)
	for _, name := range services {
		start := func() *labtest.Process { return f.sh.With(f.nats.As(name)...).Start("muster-" + name) }
		first := start()
		first.Await(t, `"active"`)
		f.services[name] = []*replica{{first, start}, {start(), start}}
	}
	return f
}

// active tells whether the copy last said that it holds its lease.
func (r *replica) active() bool {
	said := r.Output()
	return strings.LastIndex(said, `"active"`) > strings.LastIndex(said, `"standing by"`)
}

// command publishes until the stream has acknowledged it.
func (f *fleet) command(subject string, body any) {
	data, err := json.Marshal(body)
	require.NoError(f.t, err)
	require.Eventually(f.t, func() bool {
		ctx, cancel := context.WithTimeout(f.t.Context(), 2*time.Second)
		defer cancel()
		_, err := f.js.Publish(ctx, subject, data)
		return err == nil
	}, 2*time.Minute, 50*time.Millisecond)
}

// outcome waits for a run that a command may not have started yet.
func (f *fleet) outcome(run string) api.Report {
	ctx, cancel := context.WithTimeout(f.t.Context(), 4*time.Minute)
	defer cancel()
	var report *api.Report
	var err error
	require.Eventually(f.t, func() bool {
		if _, err = f.Wait(ctx, run); err == nil {
			report, err = f.Report(ctx, run)
		}
		return err == nil || ctx.Err() != nil
	}, 5*time.Minute, 100*time.Millisecond)
	if err != nil {
		require.FailNow(f.t, "the run does not end", "%v\n%v", err, f.sh.Run("muster", "status", run))
	}
	return *report
}

func start(id, plan string) api.StartRequest {
	return api.StartRequest{ID: id, Plan: client.Plan([]byte(plan))}
}

// signalPlan waits for muster.event.custom.go.a, and then for muster.event.custom.on.a.
const signalPlan = `
targets: {all: [a]}
stages:
  - {name: one, action: event.wait, targets: all, with: {event: go}}
  - {name: two, action: event.wait, targets: all, with: {event: "on"}}`

func (f *fleet) signal(event string) {
	f.command(api.EventSubject(api.NounCustom, event, "a"), api.Signal{})
}
