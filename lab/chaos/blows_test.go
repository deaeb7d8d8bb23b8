package chaos_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// blow is one kind of fault. deal injects the fault, and returns when the fault is over.
type blow struct {
	name string
	// delay is the upper bound of the random wait before the fault. A run often ends during a long fault, so long faults
	// have a larger bound, which lets them start at any point in the run.
	delay time.Duration
	deal  func()
}

func (s *storm) kinds() []blow {
	const soon, anywhere = 2 * time.Second, 8 * time.Second
	kinds := append(slices.Repeat([]blow{{"kill", soon, s.kill}}, 4), []blow{
		{"pause", soon, s.pause}, {"skewed clock", anywhere, s.skewClock}, {"cut-off service", anywhere, s.cutService},
	}...)
	if len(s.nats.Nodes) == 1 {
		kinds = append(kinds, blow{"full disk of the only server", anywhere, s.fillOnlyDisk})
	} else {
		kinds = append(kinds, []blow{
			{"cut-off server", anywhere, s.cutServer}, {"lost quorum", anywhere, s.loseQuorum},
			{"full disk of one server", anywhere, s.fillOneDisk}, {"cut between two servers", anywhere, s.cutLink},
		}...)
	}
	return slices.DeleteFunc(kinds, func(b blow) bool { return !strings.Contains(b.name, *only) })
}

// disturb waits for a random time, and then injects the next fault unless the run has already started all its VMs.
func (s *storm) disturb(run string) {
	if len(s.deck) == 0 {
		s.deck = s.kinds()
		s.random.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
	}
	next := s.deck[0]
	<-s.afterRandom(next.delay)
	if s.started(run) == 3 {
		return
	}
	s.say(next.name)
	if r := s.rollout.Load(); r != nil && r.hasHostDown() {
		s.dealtWhileDown++
	}
	next.deal()
	// Wait for NATS to recover, because a cluster of three is only meant to survive one fault at a time.
	if !eventually(2*time.Minute, s.nats.Healthy) {
		for _, node := range s.nats.Nodes {
			s.t.Log(node.Name, node.Health())
		}
		require.FailNow(s.t, "NATS does not recover")
	}
	s.deck, s.dealt = s.deck[1:], s.dealt+1
	s.figures.count(next.name)
}

func (s *storm) say(what ...any) {
	s.t.Helper()
	s.t.Log(append([]any{time.Now().Format(time.TimeOnly)}, what...)...)
}

// victim picks a NATS server or the active copy of a service.
func (s *storm) victim() (_ *labtest.Process, restart func()) {
	if index := s.random.IntN(len(chaosServices) + 1); index < len(chaosServices) {
		r := s.active(chaosServices[index])
		s.say("of", r.service)
		return r.Process, r.start
	}
	node := s.nats.Nodes[s.random.IntN(len(s.nats.Nodes))]
	s.say("of", node.Name)
	return node.Process, node.Start
}

func (s *storm) kill() {
	victim, restart := s.victim()
	victim.Kill()
	<-s.afterRandom(300 * time.Millisecond)
	restart()
}

// pause stops a process with SIGSTOP for up to two leases, so the process may lose its lease.
func (s *storm) pause() {
	victim, _ := s.victim()
	victim.Signal(syscall.SIGSTOP)
	<-s.afterRandom(2 * s.lease)
	victim.Signal(syscall.SIGCONT)
}

// skewClock restarts both copies of each worker, one with its clock minutes ahead and the other with its clock behind.
// The clocks stay wrong afterwards.
func (s *storm) skewClock() {
	skew := time.Duration(7+s.random.IntN(60)) * time.Minute * time.Duration(1-2*s.random.IntN(2))
	for _, service := range skewable {
		for _, r := range s.services[service] {
			r.Signal(syscall.SIGTERM)
			r.Wait()
			r.skew, skew = skew, -skew
			r.start()
		}
	}
	s.expectTimeoutsToHold()
}

func hosts(nodes []*musterlab.Node) (hosts []*labtest.Host) {
	for _, node := range nodes {
		hosts = append(hosts, node.Host)
	}
	return hosts
}

// cutService cuts the active copy of a service off from NATS. The copy can still reach its backend.
func (s *storm) cutService() {
	probe := s.startProbe(time.Hour)
	r := s.active(chaosServices[s.random.IntN(len(chaosServices))])
	s.say("of", r.service)
	standby := s.services[r.service][1-slices.Index(s.services[r.service], r)]
	defer s.network.Cut(r.host, hosts(s.nats.Nodes)...)()
	cut := time.Now()
	together(
		func() {
			eventually(time.Minute, standby.active) // the probe alone does not need every service to fail over
			s.expectProgress("a cut-off service", probe, cut)
		},
		func() { s.expectCause("a cut-off service", "/readyz", "not connected", r.readiness) },
	)
}

// target picks a NATS server to disturb. At least half of the time it picks the leader of the log stream, whose loss is
// the most disruptive.
func (s *storm) target() (target *musterlab.Node, others []*musterlab.Node) {
	index, wantLeader := s.random.IntN(len(s.nats.Nodes)), s.random.IntN(2) == 0
	if log, err := s.js.Stream(s.t.Context(), api.StreamLog); err == nil && wantLeader {
		leads := func(n *musterlab.Node) bool { return n.Name == log.CachedInfo().Cluster.Leader }
		index = max(slices.IndexFunc(s.nats.Nodes, leads), 0)
	}
	s.say("of", s.nats.Nodes[index].Name)
	return s.nats.Nodes[index], slices.Delete(slices.Clone(s.nats.Nodes), index, index+1)
}

// cutServer cuts a server from its peers, but not from its clients.
func (s *storm) cutServer() {
	probe, idle := s.startProbe(time.Hour), s.startProbe(time.Hour)
	node, peers := s.target()
	if s.dealt < len(s.kinds()) || s.random.IntN(2) == 0 {
		s.moveEverythingTo(node, peers)
	}
	defer s.finishProbe(idle)
	defer s.network.Cut(node.Host, hosts(peers)...)()
	cut := time.Now()
	together(
		func() { s.expectProgress("a cut-off server", probe, cut) },
		func() { s.expectAllToName("a cut-off server", idle, node.Name+`(, which)? is cut off from its peers`) },
	)
}

// moveEverythingTo makes node the worst server to lose: every service connects to it, and it leads every stream.
func (s *storm) moveEverythingTo(node *musterlab.Node, peers []*musterlab.Node) {
	for _, copies := range s.services {
		for _, r := range copies {
			defer s.network.Cut(r.host, hosts(peers)...)()
		}
	}
	admin, system := s.nats.Connect("admin"), s.nats.Connect("system")
	defer admin.Close()
	defer system.Close()
	preferred := fmt.Appendf(nil, `{"placement": {"preferred": %q}}`, node.Name)
	// These requests fail if node is already the leader, so their errors are ignored.
	_, _ = system.Request("$JS.API.META.LEADER.STEPDOWN", preferred, time.Second)
	streams := []string{api.StreamLog, api.StreamEvents, api.StreamCommands, api.StreamMarks, "KV_" + lease.Bucket}
	for _, stream := range streams {
		_, _ = admin.Request("$JS.API.STREAM.LEADER.STEPDOWN."+stream, preferred, time.Second)
	}
	for _, copies := range s.services {
		for _, r := range copies {
			require.Eventually(s.t, func() bool { return node.HasClient(r.host) }, time.Minute, 100*time.Millisecond)
		}
	}
	s.finishProbe(s.startProbe(time.Hour))
	s.say("with every service and every stream's leader on it")
}

// cutLink cuts two servers off from each other, while both still reach the third. The two keep forcing new elections
// until the third server has won them all. That takes a random time, so the test measures the time but sets no limit.
func (s *storm) cutLink() {
	probe := s.startProbe(time.Hour)
	node, peers := s.target()
	defer s.network.Cut(node.Host, peers[s.random.IntN(len(peers))].Host)()
	cut := time.Now()
	<-s.afterRandom(5 * time.Second) // give the servers time to start competing for leadership
	s.measureProgress("a cut between two servers", probe, cut)
}

// shortWait is the timeout of a probe's event.wait stage, in the cases where the outage must last longer than that
// timeout.
const shortWait = 15 * time.Second

func (s *storm) loseQuorum() {
	probe, nodes := s.startProbe(shortWait), hosts(s.nats.Nodes)
	overrun := time.After(shortWait + time.Second)
	restoreFirst, restoreRest := s.network.Cut(nodes[0], nodes[1:]...), s.network.Cut(nodes[1], nodes[2])
	s.expectAllToName("a lost quorum", probe, "has no quorum: the servers that run are cut off from each other")
	<-overrun
	restoreFirst()
	restoreRest()
	restored := time.Now()
	s.figures.measure("a run goes on after a quorum is back", s.finishProbe(probe).Sub(restored))
}

// fill keeps a server's disk full until a write has failed, and for up to a second more. Half of the time it publishes
// large events, so that the events stream is likely to fail first. Otherwise any stream may fail first.
func (s *storm) fill(node *musterlab.Node) {
	require.Empty(s.t, restartedBy(s.t, node))
	defer node.Disk.Fill()()
	ballast := fmt.Appendf(nil, `{"message": %q}`, strings.Repeat("x", s.random.IntN(2)*8<<10))
	require.Eventually(s.t, func() bool {
		ctx, cancel := context.WithTimeout(s.t.Context(), 200*time.Millisecond)
		defer cancel()
		_, _ = s.js.Publish(ctx, api.EventSubject(api.NounCustom, "ballast", "a"), ballast) // expected to fail
		return node.Failed()
	}, time.Minute, 50*time.Millisecond, "%s does not notice that its disk is full", node.Name)
	<-s.afterRandom(time.Second)
}

// restart restarts a server whose disk was full, as muster's error message advises. It first checks that the health
// probes in deploy/ would also have restarted the server.
func (s *storm) restart(node *musterlab.Node) {
	assert.Equal(s.t, []string{"Compose", "Kubernetes"}, restartedBy(s.t, node), node.Health())
	node.Signal(syscall.SIGTERM)
	node.Wait()
	node.Start()
}

func (s *storm) fillOneDisk() {
	probe, idle := s.startProbe(time.Hour), s.startProbe(time.Hour)
	node, _ := s.target()
	filled := time.Now()
	s.fill(node)
	together(
		func() { s.expectProgress("a full disk of one server", probe, filled) },
		func() { s.expectAllToName("a full disk of one server", idle, node.Name+`.*(disk is full|full disk)`) },
	)
	s.finishProbe(idle)
	s.restart(node)
}

func (s *storm) fillOnlyDisk() {
	probe, node := s.startProbe(shortWait), s.nats.Nodes[0]
	s.fill(node)
	overrun := time.After(shortWait + time.Second)
	s.expectAllToName("a full disk of the only server", probe, "no space left on device.*restart nats-server")
	<-overrun
	s.restart(node)
	restarted := time.Now()
	s.figures.measure("a run goes on after the only server's restart", s.finishProbe(probe).Sub(restarted))
}
