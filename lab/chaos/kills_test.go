package chaos_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/sim/maassim"
	"github.com/muster-fleet/muster/internal/sim/saltsim"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/api"
)

var (
	kills = flag.Int("kills", 10, "how many processes to SIGKILL; pauses come on top")
	seed  = flag.Uint64("seed", 1, "decides whom to disturb, how, and when")
)

// lease is short, so that a run sees many takeovers. TestAStandbyTakesOver has the default one.
const lease = 3 * time.Second

// RUN stands for the run's id, so that each run has hosts of its own. The third machine never deploys, and the first
// fails commissioning once.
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
  - {name: ready, action: maas.wait, targets: metal, retries: 1}
  - {name: deploy, action: maas.deploy, targets: metal, max_fail_percentage: 34}
  - {name: registered, action: salt.registered, targets: metal}
  - {name: libvirt, action: salt.state, targets: metal, with: {states: libvirt}}
  - {name: vms, action: vm.present, targets: guests, with: {memory: 16MiB, nics: []}, concurrency: {per: parent, max: 1}}`

var chaosServices = []string{"coordinator", "maas-watcher", "kvm-provisioner", "salt-bridge"}

type storm struct {
	*fleet
	dice    *rand.Rand
	maas    *maassim.MAAS
	salt    *saltsim.Master
	libvirt *virtlab.Lab
	runs    int
	struck  map[string]int
	killed  int
}

func TestEveryRunEndsAsAnUndisturbedOneDoes(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, "_NATS_nodes"), func(t *testing.T) {
			s := newStorm(t, nodes)
			undisturbed := s.round(func() { <-time.After(time.Second) })
			require.Equal(t, "degraded", undisturbed["run"])
			require.Equal(t, "failed parent_failed, 0 tries", undisturbed["vms vm4.lab"])
			require.Equal(t, "succeeded , 2 tries", undisturbed["ready kvm1.lab"])
			for 2*s.killed < *kills && !t.Failed() {
				require.Equal(t, undisturbed, s.round(s.disturb))
			}
			t.Logf("seed %d: %d disturbed runs, %d kills: %v", *seed, s.runs-1, s.killed, s.struck)
		})
	}
}

func newStorm(t *testing.T, nodes int) *storm {
	s := &storm{dice: rand.New(rand.NewPCG(*seed, uint64(nodes))), libvirt: virtlab.Start(t), struck: map[string]int{}}
	var err error
	s.salt, err = saltsim.New(saltsim.Config{AutoAccept: true, Register: 300 * time.Millisecond, State: time.Second})
	require.NoError(t, err)
	t.Cleanup(s.salt.Close)
	s.maas, err = maassim.New(maassim.Config{Commission: time.Second, Deploy: 2 * time.Second, OnDeployed: s.salt.Boot})
	require.NoError(t, err)
	t.Cleanup(s.maas.Close)
	s.fleet = startFleet(t, nodes, chaosServices, "MUSTER_LEASE="+lease.String(),
		"MUSTER_MAAS_URL="+s.maas.URL, "MUSTER_MAAS_API_KEY="+s.maas.APIKey,
		"MUSTER_LIBVIRT_URI="+s.libvirt.URI, "MUSTER_LIBVIRT_POOL="+s.libvirt.Pool, "MUSTER_LIBVIRT_SINGLE_HOST=true",
		"MUSTER_SALT_URL="+s.salt.URL, "MUSTER_SALT_USERNAME="+s.salt.Username, "MUSTER_SALT_PASSWORD="+s.salt.Password,
		"MUSTER_SALT_EAUTH="+s.salt.EAuth)
	return s
}

// round calls meanwhile over and over until a run has made its last VM, and returns how each part of the run ended.
// Between the calls it publishes commands, each of which must be carried out.
func (s *storm) round(meanwhile func()) map[string]string {
	s.runs++
	id := fmt.Sprint("r", s.runs)
	s.maas.Inject(id+"-kvm1.lab", maassim.FailCommissioning, 1)
	s.maas.Inject(id+"-kvm3.lab", maassim.FailDeployment, maassim.Always)
	mac := fmt.Sprintf("00:%02x:%02x", s.runs/256, s.runs%256)
	s.command(api.CommandStart, start(id, strings.NewReplacer("RUN", id, "MAC", mac).Replace(chaosPlan)))

	var cancelled []string
	began := time.Now()
	for s.started(id) < 3 && time.Since(began) < 3*time.Minute {
		meanwhile()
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

// checkBackends asks the backends themselves how often each thing was done.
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

func (s *storm) upTo(d time.Duration) <-chan time.Time {
	return time.After(time.Duration(s.dice.Int64N(int64(d))))
}

// disturb waits a moment, and then kills or pauses a NATS server or the active copy of a service.
// A pause may outlast the lease.
func (s *storm) disturb() {
	<-s.upTo(2 * time.Second)
	pause, index := s.dice.IntN(4) == 0, s.dice.IntN(len(chaosServices)+1)
	var (
		name    = "nats-server"
		victim  *labtest.Process
		restart func()
	)
	if index < len(chaosServices) {
		name = chaosServices[index]
		copies := s.services[name]
		r := copies[max(slices.IndexFunc(copies, (*replica).active), 0)]
		victim, restart = r.Process, func() { r.Process = r.start() }
	} else {
		node := s.nats.Nodes[s.dice.IntN(len(s.nats.Nodes))]
		victim, restart = node.Process, node.Start
		// One node at a time is what a cluster of three is meant to survive.
		defer require.Eventually(s.t, s.nats.Healthy, 2*time.Minute, 50*time.Millisecond, "NATS does not recover")
	}
	s.t.Logf("%s %s %s", time.Now().Format(time.TimeOnly), map[bool]string{true: "pausing", false: "killing"}[pause], name)
	if pause {
		s.struck["SIGSTOP "+name]++
		victim.Signal(syscall.SIGSTOP)
		<-s.upTo(2 * lease)
		victim.Signal(syscall.SIGCONT)
		return
	}
	s.struck["SIGKILL "+name]++
	s.killed++
	victim.Kill()
	<-s.upTo(300 * time.Millisecond)
	restart()
}
