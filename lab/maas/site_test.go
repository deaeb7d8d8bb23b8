package maas_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// site is a simulated MAAS and Salt master that use the real clock, and a shell with muster's settings for both.
type site struct {
	*musterlab.Shell
	maas *maassim.MAAS
	salt *saltsim.Master
}

func newSite(t *testing.T) site {
	const moment = 300 * time.Millisecond
	salt, err := saltsim.New(saltsim.Config{AutoAccept: true, Register: moment, State: moment})
	require.NoError(t, err)
	t.Cleanup(salt.Close)
	region, err := maassim.New(maassim.Config{Commission: moment, Deploy: moment, OnDeployed: salt.Boot})
	require.NoError(t, err)
	t.Cleanup(region.Close)
	return site{maas: region, salt: salt, Shell: musterlab.NewShell(t,
		"MUSTER_MAAS_URL="+region.URL, "MUSTER_MAAS_API_KEY="+region.APIKey, "MUSTER_MAAS_EVENTS_INTERVAL=100ms",
		"MUSTER_SALT_URL="+salt.URL, "MUSTER_SALT_USERNAME="+salt.Username, "MUSTER_SALT_PASSWORD="+salt.Password,
		"MUSTER_SALT_EAUTH="+salt.EAuth)}
}

func machineName(i int) string { return fmt.Sprintf("cmp%03d.dc1.example", i) }

func machineMAC(i int) string { return fmt.Sprintf("52:54:00:00:%02x:%02x", i>>8, byte(i)) }

// machineGroup returns a plan's targets section. Its group "metal" has count machines, each with the parameters that
// maas.enlist needs.
func machineGroup(count int) string {
	var text strings.Builder
	text.WriteString("targets:\n  metal:\n")
	for i := range count {
		fmt.Fprintf(&text, "    - {name: %s, with: {enlist: {pxe_interface_mac: %q}}}\n", machineName(i), machineMAC(i))
	}
	return text.String()
}

const growth = `
max_fail_percentage: 10
stages:
  - name: enlist
    action: maas.enlist
    targets: metal
    barrier: true
    with: {ignore_deployed_machines: true, power_parameters: {power_type: redfish}}
  - {name: ready, action: maas.wait, targets: metal, retries: 2}
  - {name: configure, action: maas.configure, targets: metal, with: {disk_layout: {type: lvm, root_size: 20}}}
  - {name: deploy, action: maas.deploy, targets: metal}
  - {name: registered, action: salt.registered, targets: metal}
  - {name: refresh, action: salt.refresh, targets: metal}
  - {name: state, action: salt.state, targets: metal, with: {states: linux}}
`

func TestTwentyMachinesJoinTwoHundredThatAreLeftAlone(t *testing.T) {
	const old, added = 200, 20
	// The failure limit must count only the new machines. Three failures are more than 10% of the 20 new machines, but far
	// less than 10% of all 220.
	for failing, want := range map[int]api.Status{2: api.Degraded, 3: api.Failed} {
		t.Run(fmt.Sprint(failing, " fail"), func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			for i := range old {
				require.NoError(t, s.maas.Add(maassim.Machine{
					Name: machineName(i), Status: maas.Deployed, MACs: []string{machineMAC(i)},
				}))
				s.salt.Add(machineName(i))
			}
			for i := range failing {
				s.maas.Inject(machineName(old+i), maassim.FailDeployment, maassim.Always)
			}
			report, _ := s.Report("run", s.File(machineGroup(old+added)+growth))
			require.Equal(t, want, report.Status)
			for _, stage := range report.Stages {
				assert.Equal(t, []int{added, old}, []int{stage.Total, stage.Ignored}, stage.Name)
			}
			salt := s.salt.Counts()
			for i := range old {
				name := machineName(i)
				assert.Zero(t, s.maas.Counts(name), name)
				assert.Zero(t, salt.Applied[name]+salt.Refreshed[name], name)
			}
			if want == api.Failed {
				assert.Empty(t, salt.Applied)
				return
			}
			for i := old + failing; i < old+added; i++ {
				name := machineName(i)
				assert.Equal(t, maassim.Writes{Enlisted: 1, Other: 1, Deployed: 1}, s.maas.Counts(name).Writes, name)
				assert.Equal(t, 1, salt.Applied[name], name)
				assert.Positive(t, salt.Refreshed[name], name)
			}
		})
	}
}

func TestAPoolIsRebuiltExceptForAMachineThatOneStageIgnores(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for name, pool := range map[string]string{"kvm01": "lab", "kvm02": "lab", "db01": "live"} {
		image := maas.Image{DistroSeries: map[string]string{"kvm02": "noble"}[name]}
		require.NoError(t, s.maas.Add(maassim.Machine{Name: name, Status: maas.Deployed, Pool: pool, Image: image}))
	}
	plan := s.File(`
targets: {lab: {maas: {pool: lab}}}
stages:
  - {name: release, action: maas.release, targets: lab, ignore: ["kvm02*"], with: {erase: true}}
  - {name: deploy, action: maas.deploy, targets: lab, with: {distro_series: noble}}`)
	report, code := s.Report("run", plan, "--check")
	require.Equal(t, 0, code)
	assert.True(t, musterlab.Rows(report)["release kvm01.maas"].Changed)
	assert.True(t, musterlab.Rows(report)["deploy kvm01.maas"].Changed)
	assert.Zero(t, s.maas.Counts("kvm01"))

	report, code = s.Report("run", plan)
	require.Equal(t, 0, code)
	rows := musterlab.Rows(report)
	assert.Len(t, rows, 4)
	assert.Equal(t, "Deployed with noble", rows["deploy kvm01.maas"].Message)
	assert.Equal(t, api.Ignored, rows["release kvm02.maas"].Status)
	assert.Equal(t, api.Succeeded, rows["deploy kvm02.maas"].Status, "one stage's ignore does not change the group")
	assert.Zero(t, s.maas.Counts("kvm02"))
	assert.Zero(t, s.maas.Counts("db01"))
}

func TestEachMAASActionCanBeRehearsedAndMadeToFail(t *testing.T) {
	t.Parallel()
	sh := musterlab.NewShell(t)
	reasons := map[string]string{
		"enlist": "refused", "ready": "commissioning_failed", "configure": "refused",
		"deploy": "deployment_failed", "release": "release_failed",
	}
	plan := machineGroup(len(reasons)) + `
    - name: sound
      with:
        enlist: {pxe_interface_mac: "52:54:00:ff:00:01"}
        configure:
          interfaces:
            a: {mac: "52:54:00:ff:00:01", mode: static, ip: 192.0.2.9, subnet: front, gateway: 192.0.2.1}
            b: {mac: "52:54:00:ff:00:02", mode: dhcp, vlan: 5002, name: back0}
stages:
  - {name: enlist, action: maas.enlist, targets: metal, timeout: 10h}
  - {name: ready, action: maas.wait, targets: metal, timeout: 10h}
  - {name: configure, action: maas.configure, targets: metal, timeout: 10h,
     with: {disk_layout: {type: lvm, root_device: nvme0n1, bootable_device: vda, volume_size: 8}}}
  - {name: deploy, action: maas.deploy, targets: metal, timeout: 10h}
  - {name: release, action: maas.release, targets: metal, timeout: 10h}`
	args, stages := []string{"rehearse", sh.File(plan)}, slices.Sorted(maps.Keys(reasons))
	for i, stage := range stages {
		args = append(args, "--fail", machineName(i)+":"+stage)
	}
	report, _ := sh.Report(args...)
	rows := musterlab.Rows(report)
	for i, stage := range stages {
		assert.Equal(t, reasons[stage], rows[stage+" "+machineName(i)].Reason, stage)
		assert.Equal(t, api.Succeeded, rows[stage+" sound"].Status, rows[stage+" sound"].Message)
	}
}

func TestTwoTargetsCannotAdoptOneMachine(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	macs := []string{"52:54:00:00:00:01", "52:54:00:00:00:02"}
	require.NoError(t, s.maas.Add(maassim.Machine{Name: "keen-otter", MACs: macs}))
	const plan = `
targets: {all: [kvm01, {name: kvm02, with: {enlist: {pxe_interface_mac: "%s"}}}]}
stages: [{name: enlist, action: maas.enlist, targets: all, with: {pxe_interface_mac: "52:54:00:00:00:01"}}]`
	assert.Contains(t, s.Run("muster", "run", s.File(fmt.Sprintf(plan, macs[0]))).Err, "both have the MAC address")

	report, _ := s.Report("run", s.File(fmt.Sprintf(plan, macs[1]))) // only MAAS knows that both cards are in one machine
	require.NotEmpty(t, report.Stages)
	require.Len(t, report.Stages[0].Targets, 2)
	for _, row := range report.Stages[0].Targets {
		assert.Equal(t, api.ReasonMismatch, row.Reason, row.Message)
	}
	assert.Zero(t, s.maas.Counts("keen-otter"))
}

func TestTwoTargetsThatMeanOneMachineBothFailOneAtATime(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	require.NoError(t, s.maas.Add(maassim.Machine{Name: "n01", Status: maas.Deployed}))
	plan := s.File(`
targets: {all: [n01.dc1.example, n01.dc2.example]}
stages: [{name: release, action: maas.release, targets: all, concurrency: 1}]`)
	for failing, args := range map[int][]string{2: nil, 1: {"--limit", "n01.dc2.example"}} {
		report, _ := s.Report(append([]string{"run", plan}, args...)...)
		require.Len(t, report.Stages[0].Targets, failing)
		for _, row := range report.Stages[0].Targets {
			assert.Equal(t, api.ReasonMismatch, row.Reason, row.Message)
		}
	}
	assert.Zero(t, s.maas.Counts("n01"))
}

func TestAMachineWithTwoNamesIsOneHost(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	require.NoError(t, s.maas.Add(maassim.Machine{Name: "kvm01.dc1.example", Status: maas.Ready}))
	plan := s.File("{targets: {all: [kvm01]}, stages: [{name: deploy, action: maas.deploy, targets: all}]}")
	_, code := s.Report("run", plan)
	require.Equal(t, 0, code)
	listed := s.Run("muster", "hosts", "--json")
	hosts := decode[api.HostsPage](t, []byte(listed.Out)).Hosts
	require.Len(t, hosts, 1)
	assert.Equal(t, []string{"kvm01", "Deployed"}, []string{hosts[0].Name, hosts[0].Machine.State})
}
