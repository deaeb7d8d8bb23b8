package chaos_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/api"
)

var (
	blows  = flag.Int("blows", 0, "how many blows to deal in all; each storm deals each kind at least once")
	storms = flag.Int("storms", 2, "how many fleets to disturb side by side")
	only   = flag.String("only", "", "deal only the blows whose names hold this `text`")
	seed   = flag.Uint64("seed", 1, "decides whom to disturb, how, and when")
)

const shortLease, defaultLease = 3 * time.Second, 15 * time.Second

// In chaosPlan, RUN is replaced by the run's id, so that each run has its own hosts. The first machine fails
// commissioning once, and the third never deploys. A worker's clock may be skewed by more than the 6m timeouts.
const chaosPlan = `
targets:
  metal:
    - {name: RUN-kvm1.lab, with: {enlist: {pxe_interface_mac: "52:54:MAC:01"}}}
    - {name: RUN-kvm2.lab, with: {enlist: {pxe_interface_mac: "52:54:MAC:02"}}}
    - {name: RUN-kvm3.lab, with: {enlist: {pxe_interface_mac: "52:54:MAC:03"}}}
  guests:
    - {name: "RUN-vm[1:2].lab", parent: RUN-kvm1.lab}
    - {name: RUN-vm3.lab, parent: RUN-kvm2.lab}
    - {name: RUN-vm4.lab, parent: RUN-kvm3.lab}
stages:
  - {name: enlist, action: maas.enlist, targets: metal}
  - {name: ready, action: maas.wait, targets: metal, retries: 1, timeout: 6m}
  - {name: deploy, action: maas.deploy, targets: metal, max_fail_percentage: 34, timeout: 6m}
  - {name: registered, action: salt.registered, targets: metal, timeout: 6m}
  - {name: libvirt, action: salt.state, targets: metal, with: {states: libvirt}, timeout: 6m}
  - {name: vms, action: vm.present, targets: guests, with: {memory: 16MiB, nics: []}, concurrency: {per: parent, max: 1},
     timeout: 6m}`

var chaosServices = []string{"coordinator", "maas-watcher", "kvm-provisioner", "salt-bridge"}

// storm is one fleet with its backends, into which the test injects one fault after another.
type storm struct {
	*fleet
	*simulators
	random  *rand.Rand
	libvirt *virtlab.Lab
	lease   time.Duration
	figures *figures
	// deck holds the next faults, in random order. When it is empty, it is refilled with every kind.
	deck                []blow
	runs, probes, dealt int
	// rollout is the latest rollout. dealtWhileDown counts the faults that began while one of its hosts was down.
	rollout        atomic.Pointer[rollout]
	dealtWhileDown int
}

// The storms run in parallel, because they mostly wait. They cycle through three setups: a single server with a short
// lease, a cluster with a short lease, and a cluster with the default lease. A short lease makes a run see many
// takeovers. Beside the storms, an embedded `muster run` is killed and resumed.
func TestEveryRunEndsAsAnUndisturbedOneDoes(t *testing.T) {
	var all sync.WaitGroup
	found := new(figures)
	for i := range *storms {
		nodes, lease := []int{1, 3, 3}[i%3], []time.Duration{shortLease, shortLease, defaultLease}[i%3]
		all.Go(func() {
			t.Run(fmt.Sprintf("storm_%d_with_%d_NATS_nodes_and_a_lease_of_%s", i, nodes, lease), func(t *testing.T) {
				s := newStorm(t, nodes, lease, found)
				s.random = rand.New(rand.NewPCG(*seed, uint64(i)))
				undisturbed := s.round(func(string) { <-time.After(time.Second) })
				require.Equal(t, "degraded", undisturbed["run"])
				require.Equal(t, "failed parent_failed, 0 tries", undisturbed["vms vm4.lab"])
				require.Equal(t, "succeeded , 2 tries", undisturbed["ready kvm1.lab"])
				finishRolling := s.keepRolling()
				defer finishRolling()
				for kinds := len(s.kinds()); kinds > 0 && (s.dealt < kinds || found.blows() < *blows) && !t.Failed(); {
					require.Equal(t, undisturbed, s.round(s.disturb))
				}
				t.Logf("%d blows in %d runs, %d while a rollout had a host down", s.dealt, s.runs-1, s.dealtWhileDown)
			})
		})
	}
	all.Go(func() { t.Run("embedded_rollout", killAndResumeRollouts) })
	all.Wait()
	t.Logf("seed %d, %d blows:\n%s", *seed, found.blows(), found)
}

func newStorm(t *testing.T, nodes int, lease time.Duration, found *figures) *storm {
	s := &storm{simulators: startSimulators(t), libvirt: virtlab.Start(t), lease: lease, figures: found}
	require.NoError(t, s.maas.Add(maassim.Machine{Name: "ready.lab", Status: maas.Ready}))
	network := labtest.NewNetwork(t, hostOf(t, s.maas.URL), hostOf(t, s.salt.URL))
	s.fleet = startFleetOn(t, network, nodes, chaosServices, append(s.settings(), "MUSTER_LEASE="+lease.String(),
		"MUSTER_LIBVIRT_URI="+s.libvirt.URI, "MUSTER_LIBVIRT_POOL="+s.libvirt.Pool, "MUSTER_LIBVIRT_SINGLE_HOST=true")...)
	return s
}

func hostOf(t *testing.T, address string) string {
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	return parsed.Host
}

// round starts a run, and calls meanwhile repeatedly until the run has started its last VM. It returns the outcome of
// the run and of each target in each stage. Between the calls it publishes commands that start and cancel other runs,
// and it checks that each command was carried out.
func (s *storm) round(meanwhile func(run string)) map[string]string {
	s.runs++
	id := fmt.Sprint("r", s.runs)
	s.maas.Inject(id+"-kvm1.lab", maassim.FailCommissioning, 1)
	s.maas.Inject(id+"-kvm3.lab", maassim.FailDeployment, maassim.Always)
	mac := fmt.Sprintf("00:%02x:%02x", s.runs/256, s.runs%256)
	s.command(api.CommandStart, start(id, strings.NewReplacer("RUN", id, "MAC", mac).Replace(chaosPlan)))

	var cancelled []string
	began := time.Now()
	for s.started(id) < 3 && time.Since(began) < 5*time.Minute && !s.t.Failed() {
		meanwhile(id)
		other := fmt.Sprint(id, "-", len(cancelled))
		s.command(api.CommandStart, start(other, signalPlan))
		s.command(api.CommandCancel, api.RunRequest{Run: other})
		cancelled = append(cancelled, other)
	}

	report := s.outcome(id)
	ending := map[string]string{"run": string(report.Status)}
	for work, row := range musterlab.Rows(report) {
		ending[strings.Replace(work, id+"-", "", 1)] = fmt.Sprintf("%s %s, %d tries", row.Status, row.Reason, row.Attempts)
	}
	for _, other := range cancelled {
		assert.Equal(s.t, api.Cancelled, s.outcome(other).Status)
	}
	s.checkBackends(id)
	s.t.Logf("run %s took %s", id, report.Finished.Sub(report.Started).Round(time.Second))
	return ending
}

func (s *storm) started(id string) (vms int) {
	for name, count := range s.libvirt.Counts() {
		if strings.HasPrefix(name, id+"-") && count.Started > 0 {
			vms++
		}
	}
	return vms
}

// checkBackends uses the backends' own counters to check that no operation was repeated or left out.
func (s *storm) checkBackends(id string) {
	for i := range 3 {
		want := maassim.Writes{Enlisted: 1, Commissioned: []int{1, 0, 0}[i], Deployed: 1}
		machine, vm := fmt.Sprintf("%s-kvm%d.lab", id, i+1), fmt.Sprintf("%s-vm%d.lab", id, i+1)
		assert.Equal(s.t, want, s.maas.Counts(machine).Writes, machine)
		assert.Equal(s.t, []int{1, 1, 0}[i], s.salt.Counts().Applied[machine], machine)
		if assert.Equal(s.t, virtlab.Count{Defined: 1, Started: 1}, s.libvirt.Counts()[vm], vm) {
			s.libvirt.PowerOff(vm)
		}
	}
	assert.Zero(s.t, s.libvirt.Counts()[id+"-vm4.lab"])
}

func (s *storm) afterRandom(d time.Duration) <-chan time.Time {
	return time.After(time.Duration(s.random.Int64N(int64(d))))
}
