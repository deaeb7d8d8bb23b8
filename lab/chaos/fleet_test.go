// Package chaos_test injects faults into muster's processes and NATS servers while runs are in progress. It kills and
// pauses them, cuts the network between them, fills their disks and skews their clocks. libvirtd is real. MAAS and Salt
// are simulated in the test's process, which is never disturbed.
//
// # The fleets
//
// In a fleet, two copies each of the coordinator and of the MAAS, libvirt and Salt workers run a six-stage plan again and
// again. Each copy and each NATS server has its own network namespace, and each server has its own small disk. Several
// fleets are disturbed side by side. One has a single NATS server and a lease of 3 s, one has the shipped cluster and
// that lease, and one has the cluster and the default lease.
//
// # The blows
//
// A blow is one injected fault. The seed fixes the sequence of blows, but not what each blow interrupts.
//
//   - Kill, pause: a NATS server or the active copy of a service gets SIGKILL, or a SIGSTOP of up to two leases.
//   - Cut-off server: a server loses its peers but keeps its clients. Often every service and every stream's leader is
//     first moved to that server.
//   - Cut between two servers: both still reach the third.
//   - Lost quorum: all three servers are cut from each other, for longer than the timeout of a running event.wait.
//   - Cut-off service: the active copy loses NATS but keeps its backend.
//   - Full disk: a server's disk is full until a write has failed, and for up to a second more. Then the server is
//     restarted.
//   - Skewed clock: the workers restart with their clocks 7 to 66 minutes ahead or behind. The skew is injected into the
//     process.
//
// # The checks
//
// Every run must end as the undisturbed first run did, in each target's status, reason and number of tries. The backends'
// own counts must show each machine enlisted and deployed once, each state applied once, and each VM defined and started
// once. Commands are published between the blows, and each acknowledged command must have been carried out.
//
// A fault that leaves a majority must let a small run end within 30 s. The cut between two servers is only timed, because
// NATS's elections decide how long it takes. During a cut-off server, a lost quorum and a full disk, `muster doctor`,
// /readyz and `muster why` must each name the cause.
//
// # Rollouts
//
// Each fleet also runs one rollout after another, so the same blows hit them; see rolloutPlan. One host fails its check
// and is rolled back. Another also fails its rollback and keeps its slot, so the other host in its rack must not be
// touched. A retry then brings these three through. Beside the fleets, an embedded `muster run` of the same plan, and
// then its `muster retry`, is killed and resumed every few seconds.
//
// The checks read the records of the simulated MAAS and Salt master. A host is down from the start of its drain, release
// or deployment until an undrain has succeeded. The most hosts down at once must be exactly two overall, and exactly one
// in each rack. Each time that a host enters the block, each of its steps must run once and in order, including rollback
// and always.
package chaos_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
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

// fleet is a NATS server or cluster, and two copies of each service under test.
type fleet struct {
	*client.Client
	t        *testing.T
	network  *labtest.Network // nil if everything is on loopback
	nats     *musterlab.NATS
	sh       *musterlab.Shell
	js       jetstream.JetStream
	services map[string][]*replica
}

type replica struct {
	*labtest.Process
	t       *testing.T
	service string
	sh      *musterlab.Shell
	host    *labtest.Host
	monitor string
	// skew is how far ahead the copy's clock is. A change takes effect at the next start.
	skew time.Duration
}

func TestMain(m *testing.M) {
	serveSkewed()
	if out, err := musterlab.Build(); err != nil { // before isolating, because the build may need the network
		log.Fatalf("%v: %s", err, out)
	}
	os.Exit(labtest.RunIsolated(m))
}

func startFleet(t *testing.T, nodes int, services []string, env ...string) *fleet {
	return startFleetOn(t, nil, nodes, services, env...)
}

// startFleetOn starts a fleet in which each NATS server and each copy of a service has its own host in network.
func startFleetOn(t *testing.T, network *labtest.Network, nodes int, services []string, env ...string) *fleet {
	f := &fleet{t: t, network: network, nats: musterlab.StartNATSOn(t, network, nodes), services: map[string][]*replica{}}
	f.sh = musterlab.NewShell(t, env...).With(f.nats.As("operator")...)
	conn := f.nats.Connect("operator")
	f.Client = client.New(conn)
	f.js, _ = jetstream.New(conn)
	for _, name := range services {
		for range 2 {
			r := &replica{t: t, service: name, monitor: fmt.Sprint("127.0.0.1:", labtest.FreePort(t))}
			r.sh = f.sh.With(f.nats.As(name)...).With("MUSTER_METRICS=" + r.monitor)
			if network != nil {
				r.host = network.AddHost()
			}
			r.start()
			f.services[name] = append(f.services[name], r)
			f.services[name][0].Await(t, `"active"`)
		}
	}
	return f
}

func (r *replica) start() {
	cmd := r.sh.Command("muster-" + r.service)
	if r.skew != 0 {
		cmd = skewed(r.t, r.sh, r.service, r.skew)
	}
	r.Process = labtest.Start(r.t, r.host.Enter(cmd))
}

// active returns the copy of a service that holds the lease, or the first copy if neither does.
func (f *fleet) active(service string) *replica {
	return f.services[service][max(slices.IndexFunc(f.services[service], (*replica).active), 0)]
}

// active reports whether the copy holds the lease, according to its log.
func (r *replica) active() bool {
	said := r.Output()
	return strings.LastIndex(said, `"active"`) > strings.LastIndex(said, `"standing by"`)
}

// command publishes a message, and retries until JetStream acknowledges it.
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

// outcome waits for a run to end, and returns its report. The run need not exist yet: its start command may be queued.
func (f *fleet) outcome(run string) api.Report { return f.outcomeWithin(4*time.Minute, run) }

func (f *fleet) outcomeWithin(limit time.Duration, run string) api.Report {
	ctx, cancel := context.WithTimeout(f.t.Context(), limit)
	defer cancel()
	var report *api.Report
	var err, before error
	require.Eventually(f.t, func() bool {
		before = err
		_, err = f.Wait(ctx, run)
		if err == nil {
			report, err = f.Report(ctx, run)
		}
		return err == nil || ctx.Err() != nil
	}, limit+time.Minute, 100*time.Millisecond)
	if err != nil {
		require.FailNow(f.t, "the run does not end", "%v, after %v\n%v", err, before, f.sh.Run("muster", "status", run))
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
