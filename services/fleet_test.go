package services_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
	maasspec "github.com/muster-fleet/muster/services/maas-watcher/spec"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

const (
	forever     = 100_000 * time.Hour
	unasked     = "cannot ask "
	waitTimeout = 90 * time.Second
)

// fleet is a bus with a coordinator. Its tests check the hosts that the coordinator puts together from the workers' reports.
type fleet struct {
	*bustest.Bus
	t           *testing.T
	client      *client.Client
	stopLeading func()
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	f := &fleet{Bus: bustest.Start(t), t: t, stopLeading: func() {}}
	f.client = client.New(f.Conn)
	f.restartCoordinator()
	return f
}

func (f *fleet) restartCoordinator() {
	f.stopLeading()
	f.stopLeading = f.Go(func(ctx context.Context) error {
		return coordinator.Run(ctx, coordinator.Config{
			Catalog: services.Catalog(), Conn: f.Conn, Clock: f.Clock, Grace: forever, Store: store.Layout{Memory: true},
		})
	})
}

func (f *fleet) start(id, plan string) {
	_, err := f.client.Start(f.t.Context(), api.StartRequest{ID: id, Plan: client.Plan([]byte(plan))})
	require.NoError(f.t, err)
}

// shows waits until the fleet is exactly these lines. A state that is only the last known one ends in a question mark.
func (f *fleet) shows(want ...string) (page *api.HostsPage) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(c *assert.CollectT) {
		var err error
		page, err = f.client.Fleet(f.t.Context(), "")
		require.NoError(c, err)
		var lines []string
		for _, host := range page.Hosts {
			line := host.Name
			for _, seen := range []*api.Sighting{host.Machine, host.VM, host.Minion} {
				if seen != nil {
					line += " " + seen.State + map[bool]string{true: "?"}[seen.LastKnown]
				}
			}
			lines = append(lines, strings.Join(strings.Fields(line+" "+host.Address+" "+host.Parent), " "))
		}
		for _, b := range page.Backends {
			if b.Problem != "" {
				assert.False(c, b.Since.IsZero())
				lines = append(lines, strings.TrimSpace(unasked+b.Worker+" "+b.Hypervisor))
			}
		}
		assert.Equal(c, want, lines)
	}, waitTimeout, 20*time.Millisecond)
	return page
}

// region is a simulated MAAS, and a client with which a test changes it.
type region struct {
	*maassim.MAAS
	operator *maas.Client
	cut      breaker
	watch    func() (stop func())
}

// breaker cuts a worker off from its backend, while the test can still reach the backend.
type breaker struct {
	atomic.Bool
	refused atomic.Int64
}

func (b *breaker) RoundTrip(r *http.Request) (*http.Response, error) {
	if b.Load() {
		b.refused.Add(1)
		return nil, fmt.Errorf("no route to %s", r.URL.Host)
	}
	return http.DefaultTransport.RoundTrip(r)
}

func (f *fleet) region(backend string, status maas.Status, names ...string) *region {
	sim, err := maassim.New(maassim.Config{Clock: f.Clock, Domains: []string{"dc1", "dc2"}})
	require.NoError(f.t, err)
	f.t.Cleanup(sim.Close)
	for _, name := range names {
		require.NoError(f.t, sim.Add(maassim.Machine{Name: name, Status: status}))
	}
	r := &region{MAAS: sim}
	r.operator, err = maas.NewClient(maas.Config{URL: sim.URL, APIKey: sim.APIKey})
	require.NoError(f.t, err)
	cfg := maaswatcher.Config{
		Worker: f.Worker(), HTTPClient: &http.Client{Transport: &r.cut},
		Settings: maasspec.Settings{URL: sim.URL, APIKey: sim.APIKey, ListInterval: forever},
	}
	cfg.Worker.Backend = backend
	r.watch = func() func() { return f.Go(func(ctx context.Context) error { return maaswatcher.Run(ctx, cfg) }) }
	return r
}

func (r *region) id(name string) string {
	m, _ := r.Record(name)
	return m.SystemID
}

func (r *region) rename(t *testing.T, from, to string) {
	require.NoError(t, r.operator.Update(t.Context(), r.id(from), maas.Description{Hostname: to}))
}

// remove deletes a machine, which muster's client cannot do.
func (r *region) remove(t *testing.T, name string) {
	url, key := strings.TrimSuffix(r.URL, "/")+"/api/2.0/machines/"+r.id(name)+"/", strings.Split(r.APIKey, ":")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodDelete, url, nil)
	require.NoError(t, err)
	request.Header.Set("Authorization", fmt.Sprintf(`OAuth oauth_version="1.0", oauth_signature_method="PLAINTEXT", `+
		`oauth_consumer_key=%q, oauth_token=%q, oauth_signature="&%s", oauth_nonce=%q, oauth_timestamp="%d"`,
		key[0], key[1], key[2], name, time.Now().Unix()))
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusNoContent, response.StatusCode)
}

func TestAMachineThatIsDeletedWhileMAASCannotBeAskedIsAbsentAfterwards(t *testing.T) {
	f := newFleet(t)
	r := f.region("", maas.Deployed, "a.dc1")
	r.watch()
	f.shows("a.dc1 Deployed 127.18.0.2")
	r.cut.Store(true)
	r.remove(t, "a.dc1")
	require.Eventually(t, func() bool { return r.cut.refused.Load() > 10 }, waitTimeout, time.Millisecond)
	r.cut.Store(false)
	f.shows("a.dc1 Absent")
}

func TestAShortNameInTwoRegionsStaysTwoHosts(t *testing.T) {
	f := newFleet(t)
	f.region("east", maas.Ready, "a.dc1").watch()
	f.region("west", maas.Ready, "a.dc2").watch()
	const plan = "{targets: {all: [a]}, stages: [{name: s, action: maas.wait, via: %s, targets: all, timeout: 700h}]}"
	f.start("one", fmt.Sprintf(plan, "east"))
	f.shows("a Ready", "a.dc2 Ready")
	f.start("two", fmt.Sprintf(plan, "west"))
	bustest.Await(f.Bus, "muster.event.machine.status.a", 0, func(fact api.Fact) bool { return fact.SameAs == "a.dc2" })
	f.shows("a", "a.dc1 Ready", "a.dc2 Ready")
}

func TestAReleasedMachineLosesItsAddress(t *testing.T) {
	f := newFleet(t)
	r := f.region("", maas.Deployed, "a.dc1")
	r.watch()
	f.shows("a.dc1 Deployed 127.18.0.2")
	require.NoError(t, r.operator.Release(t.Context(), r.id("a.dc1")))
	f.shows("a.dc1 Ready")
}

func TestMachinesThatGoDuringAnOutageAreAbsentAfterIt(t *testing.T) {
	f := newFleet(t)
	r := f.region("", maas.Ready, "a.dc1", "b.dc1")
	stop := r.watch()
	f.shows("a.dc1 Ready", "b.dc1 Ready")

	r.cut.Store(true)
	since := f.shows("a.dc1 Ready?", "b.dc1 Ready?", unasked+"maas-watcher").Backends[0].Since
	stop()
	stop = r.watch()
	f.restartCoordinator()
	assert.Equal(t, since, f.shows("a.dc1 Ready?", "b.dc1 Ready?", unasked+"maas-watcher").Backends[0].Since)
	r.rename(t, "a.dc1", "c")
	r.cut.Store(false)
	f.shows("a.dc1 Absent", "b.dc1 Ready", "c.dc1 Ready")

	stop()
	page := f.shows("a.dc1 Absent?", "b.dc1 Ready?", "c.dc1 Ready?", unasked+"maas-watcher")
	assert.Equal(t, "maas-watcher is not running", page.Backends[0].Problem)
	r.rename(t, "b.dc1", "d")
	f.restartCoordinator()
	r.watch()
	f.shows("a.dc1 Absent", "b.dc1 Absent", "c.dc1 Ready", "d.dc1 Ready")
}

func TestEachMAASSpeaksForItsOwnMachines(t *testing.T) {
	f := newFleet(t)
	east, west := f.region("east", maas.Ready, "a.dc1", "moved.dc1"), f.region("west", maas.New, "a.dc2", "moved.dc1")
	stopEast := east.watch()
	f.shows("a.dc1 Ready", "moved.dc1 Ready")
	stopEast()
	west.watch()
	f.shows("a.dc1 Ready?", "a.dc2 New", "moved.dc1 New", unasked+"maas-watcher/east")
	east.rename(t, "moved.dc1", "other")
	east.watch()
	f.shows("a.dc1 Ready", "a.dc2 New", "moved.dc1 New", "other.dc1 Ready")
	f.restartCoordinator()
	f.shows("a.dc1 Ready", "a.dc2 New", "moved.dc1 New", "other.dc1 Ready")
}

func (f *fleet) hypervisors(names ...string) (sim *virtsim.Sim, watch func(...string) (stop func())) {
	sim = virtsim.New(virtsim.Config{Clock: f.Clock})
	f.t.Cleanup(sim.Close)
	for _, name := range names {
		require.NoError(f.t, f.dial(sim, name).Define(f.t.Context(), hypervisor.Domain{Name: "on-" + name}))
	}
	return sim, func(listed ...string) func() {
		cfg := kvmprovisioner.Config{Worker: f.Worker(), Dial: sim.Dial, HTTPClient: sim.HTTPClient()}
		cfg.Hypervisors, cfg.Resolves = listed, func(context.Context, string) bool { return true }
		return f.Go(func(ctx context.Context) error { return kvmprovisioner.Run(ctx, cfg) })
	}
}

func (f *fleet) dial(sim *virtsim.Sim, name string) hypervisor.Conn {
	conn, err := sim.Dial(f.t.Context(), hypervisor.Host{Name: name})
	require.NoError(f.t, err)
	return conn
}

func TestAVMIsGoneOnlyIfItsHypervisorSaysSo(t *testing.T) {
	f := newFleet(t)
	sim, watch := f.hypervisors("k1", "k2", "k3")
	stop := watch("k1", "k2", "k3")
	f.shows("on-k1 stopped k1", "on-k2 stopped k2", "on-k3 stopped k3")
	sim.Inject("k2", virtsim.Unreachable, virtsim.Always)
	f.shows("on-k1 stopped k1", "on-k2 stopped? k2", "on-k3 stopped k3", unasked+"kvm-provisioner k2")
	stop()
	require.NoError(t, f.dial(sim, "k1").Undefine(t.Context(), "on-k1"))
	watch("k1", "k2")
	f.shows("on-k1 gone k1", "on-k2 stopped? k2", "on-k3 stopped? k3", unasked+"kvm-provisioner k2", unasked+"kvm-provisioner k3")
	sim.Inject("k2", virtsim.Unreachable, 0)
	f.shows("on-k1 gone k1", "on-k2 stopped k2", "on-k3 stopped? k3", unasked+"kvm-provisioner k3")
}

func (f *fleet) master(cut *breaker, minions ...string) (m *saltsim.Master, watch func() (stop func())) {
	m, err := saltsim.New(saltsim.Config{Clock: f.Clock, AutoAccept: true})
	require.NoError(f.t, err)
	f.t.Cleanup(m.Close)
	for _, id := range minions {
		m.Add(id)
	}
	cfg := saltbridge.Config{
		Worker: f.Worker(), HTTPClient: &http.Client{Transport: cut},
		Settings: saltspec.Settings{URL: m.URL, Username: m.Username, Password: m.Password, EAuth: m.EAuth},
	}
	return m, func() func() { return f.Go(func(ctx context.Context) error { return saltbridge.Run(ctx, cfg) }) }
}

func TestAKeyThatGoesDuringAnOutageIsUnregisteredAfterIt(t *testing.T) {
	f, cut := newFleet(t), &breaker{}
	m, watch := f.master(cut, "a", "b")
	stop := watch()
	f.shows("a reachable", "b reachable")
	cut.Store(true)
	m.RestartAPI()
	f.shows("a reachable?", "b reachable?", unasked+"salt-bridge")
	stop()
	operator, err := salt.New(salt.Config{URL: m.URL, Username: m.Username, Password: m.Password, EAuth: m.EAuth})
	require.NoError(t, err)
	defer operator.Close()
	_, err = operator.Delete(t.Context(), "a")
	require.NoError(t, err)
	cut.Store(false)
	watch()
	f.shows("a unregistered", "b reachable")
}

func TestAMinionIsListedUnderTheVMThatWasGivenItsID(t *testing.T) {
	f := newFleet(t)
	_, watchVMs := f.hypervisors()
	_, watchMinions := f.master(&breaker{}, "app.salt", "vm.other")
	watchVMs()
	watchMinions()
	f.start("make", `{targets: {all: [{name: vm, parent: k1}]}, stages: [
  {name: make, action: vm.present, targets: all, timeout: 700h, with: {memory: 1GiB, minion: {id: app.salt}}}]}`)
	assert.Equal(t, "app.salt", f.shows("vm running reachable k1", "vm.other reachable").Hosts[0].Minion.Name)
}

func TestTargetsAreListedAndJoinOnlyTheHostThatTheyMean(t *testing.T) {
	f := newFleet(t)
	f.region("", maas.Ready, "one.dc1", "two.dc1", "far.dc1").watch()
	f.region("west", maas.Ready, "two.dc2").watch()
	f.start("job", `{targets: {all: [one, two, {name: far, address: 127.0.0.9}]}, stages: [
  {name: wait, action: event.wait, targets: all, timeout: 700h, with: {event: never}},
  {name: ping, action: salt.reachable, targets: all}]}`)
	page := f.shows("far 127.0.0.9", "far.dc1 Ready", "one.dc1 Ready", "two", "two.dc1 Ready", "two.dc2 Ready",
		unasked+"salt-bridge")
	assert.Equal(t, "job", page.Hosts[0].Run)
	assert.Equal(t, []string{"one"}, page.Hosts[2].Aliases)
}
