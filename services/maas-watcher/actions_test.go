package maaswatcher_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestFromNothingToDeployed(t *testing.T) {
	s := watched(t)
	image := with{"distro_series": "focal", "hwe_kernel": "hwe-20.04", "user_data": "#cloud-config\na: b&c=+\n"}

	assert.Equal(t, with{"enlist": mac}, s.succeeds(enlist(host, nil)).Changes)
	assert.False(t, s.succeeds(enlist(host, nil)).Changed)
	ready := s.succeeds(wait(host, nil))
	assert.Equal(t, api.Result{Status: api.Succeeded, Message: "Ready"}, ready, "the commissioning lease is no address")
	deployed := s.succeeds(deploy(host, image))
	assert.Equal(t, api.Result{
		Status: api.Succeeded, Message: "Deployed with focal", Address: "127.18.0.2",
		Changed: true, Changes: with{"deploy": "focal"}, Outputs: with{"address": "127.18.0.2"},
	}, deployed)
	assert.Equal(t, image["user_data"], s.maas.UserData(host))
	assert.Equal(t, "hwe-20.04", s.machine(host).HWEKernel)

	assert.False(t, s.succeeds(deploy(host, image)).Changed)
	assert.Equal(t, maassim.Counts{Writes: maassim.Writes{Enlisted: 1, Deployed: 1}}, s.maas.Counts(host))
}

func TestUserDataAsWindowsSavesIt(t *testing.T) {
	s := watched(t, in(maas.Ready))
	s.succeeds(deploy(host, with{"user_data": "\ufeff#!/bin/sh\r\ntrue\r\n"}))
	assert.Equal(t, "#!/bin/sh\ntrue\n", s.maas.UserData(host))
}

func TestEachRetryCommissionsOnce(t *testing.T) {
	s := watched(t, in(maas.New), maassim.Machine{Name: "bystander"})
	s.maas.Inject(host, maassim.FailCommissioning, 1)
	s.fails(wait(host, nil), "wrong_status", "New, which does not lead to Ready")
	s.untouched(host)
	s.fails(retry(wait(host, nil)), "commissioning_failed", "20-maas-01-install-lldpd failed: E: Unable to fetch")
	s.accepted(host, maassim.Writes{Commissioned: 1})
	assert.Equal(t, with{"commission": "was Failed commissioning"}, s.succeeds(retry(wait(host, nil))).Changes)
	s.accepted(host, maassim.Writes{Commissioned: 2})
	s.untouched("bystander")
}

func TestFailedTestsAreOverriddenOnlyOnRequest(t *testing.T) {
	s := watched(t)
	s.maas.Inject(host, maassim.FailTesting, 1)
	s.succeeds(enlist(host, nil))
	override := with{"override_failed_testing": true}
	s.fails(wait(host, override), "testing_failed", "smartctl-validate failed")
	s.fails(retry(wait(host, nil)), "testing_failed", "smartctl-validate failed")
	s.succeeds(retry(wait(host, override)))
	s.accepted(host, maassim.Writes{Enlisted: 1, Other: 1})
}

func TestEachRetryInstallsOnceAndKeepsTheLog(t *testing.T) {
	s := watched(t, in(maas.Ready))
	s.maas.Inject(host, maassim.FailDeployment, 2)
	s.fails(deploy(host, nil), "deployment_failed", "no disk to install on")
	s.fails(deploy(host, nil), "deployment_failed", "Failed deployment: Installation failed")
	s.fails(retry(deploy(host, nil)), "deployment_failed", "no disk to install on")
	assert.Contains(t, s.succeeds(retry(deploy(host, nil))).Changes["release"], "no disk to install on")
	assert.Equal(t, maassim.Counts{Writes: maassim.Writes{Deployed: 3, Released: 2}}, s.maas.Counts(host))
}

func TestARemedyGoesTowardsWhatIsAwaited(t *testing.T) {
	s := watched(t, in(maas.Ready), maassim.Machine{Name: "cmp01", Status: maas.FailedDeployment})
	s.succeeds(retry(wait("cmp01", nil)))
	s.accepted("cmp01", maassim.Writes{Released: 1})

	deployed := with{"status": []string{"deployed"}}
	s.fails(retry(wait(host, deployed)), "wrong_status", "only if the stage sets distro_series")
	s.maas.Inject(host, maassim.FailDeployment, 1)
	require.NoError(t, s.operator.Deploy(t.Context(), s.machine(host).SystemID, maas.Image{UserData: "theirs"}))
	s.fails(wait(host, deployed), "deployment_failed", "install.log failed")
	s.fails(retry(wait(host, deployed)), "deployment_failed", "only if the stage sets distro_series")
	s.accepted(host, maassim.Writes{Deployed: 1})

	deployed["distro_series"], deployed["user_data"] = "focal", "ours"
	assert.NotEmpty(t, s.succeeds(retry(wait(host, deployed))).Address)
	assert.Equal(t, []string{"focal", "ours"}, []string{s.machine(host).DistroSeries, s.maas.UserData(host)})
}

func TestNoRemedyReleasesAnAllocation(t *testing.T) {
	s := watched(t, in(maas.Allocated))
	s.fails(retry(wait(host, nil)), "not_ours", "maas.release")
	s.untouched(host)
}

func TestNoRemedyReleasesAVMThatMAASMayDelete(t *testing.T) {
	s := watched(t, maassim.Machine{Name: host, Status: maas.Ready, VMHost: "lxd01"},
		maassim.Machine{Name: "composed", Status: maas.FailedDeployment, VMHost: "lxd01"})
	s.fails(retry(deploy("composed", nil)), "not_ours", "VM on lxd01")
	s.fails(retry(wait("composed", nil)), "not_ours", "VM on lxd01")
	s.untouched("composed")

	s.maas.Inject(host, maassim.FailDeployment, 1)
	first, second := s.Open(deploy(host, nil)), retry(deploy(host, nil))
	require.Equal(t, "deployment_failed", first.Result().Reason)
	second.Notes = first.Notes()
	s.succeeds(second)
}

func TestAScriptThatNeverRanIsNotBlamed(t *testing.T) {
	s := watched(t, in(maas.New))
	s.maas.Inject(host, maassim.FailPowerOn, 1)
	result := s.fails(retry(wait(host, nil)), "commissioning_failed", "Could not authenticate")
	assert.NotContains(t, result.Message, "lldpd")
}

func TestAnotherInstallationIsAMismatch(t *testing.T) {
	s := watched(t, in(maas.Deployed),
		maassim.Machine{Name: "theirs", Status: maas.Deployed, Owner: "tenant"},
		maassim.Machine{Name: "coming", Status: maas.Deploying, Owner: "tenant"},
		maassim.Machine{Name: "centos", Status: maas.Deployed, Locked: true, Image: maas.Image{DistroSeries: "centos/centos70"}})
	for want, try := range map[string]bustest.Try{
		"Deployed, and owned by tenant":                 deploy("theirs", nil),
		"owned by tenant; the API key belongs to admin": deploy("coming", nil),
		"and owned by tenant":                           configure("theirs", layout("flat")),
		"ubuntu/jammy, not focal":                       deploy(host, with{"distro_series": "focal"}),
		"not 20.04":                                     check(deploy(host, with{"distro_series": "20.04"})),
		"not custom/jammy":                              deploy(host, with{"distro_series": "custom/jammy"}),
		"not centos/cent":                               deploy("centos", with{"distro_series": "centos/cent"}),
		"not jam":                                       wait(host, with{"status": []string{"Deployed"}, "distro_series": "jam"}),
		"the kernel ga-22.04, not hwe-22.04":            retry(deploy(host, with{"hwe_kernel": "hwe-22.04"})),
		"set_storage_layout":                            configure(host, layout("lvm")),
		"no disk vda":                                   configure(host, with{"disk_layout": with{"bootable_device": "vda"}}),
		"power_address, power_pass":                     enlist(host, nil),
	} {
		result := s.Do(try)
		assert.Equal(t, api.ReasonMismatch, result.Reason, want)
		assert.Contains(t, result.Message, want)
		assert.Empty(t, result.Address)
	}
	for _, series := range []string{"", "jammy", "ubuntu/jammy", "22.04", "ubuntu/22.04", "ubuntu"} {
		s.succeeds(deploy(host, with{"distro_series": series, "hwe_kernel": "ga-22.04"}))
	}
	s.succeeds(deploy("centos", with{"distro_series": "centos7"}))
	for _, name := range []string{host, "theirs", "coming", "centos"} {
		s.untouched(name)
	}
}

func TestACheckAllowsForAnEarlierRelease(t *testing.T) {
	s := watched(t, in(maas.Deployed))
	for key, try := range map[string]bustest.Try{
		"deploy": deploy(host, with{"distro_series": "focal"}), "set_storage_layout": configure(host, layout("lvm")),
	} {
		try = s.after(release(host, nil), try)
		assert.Contains(t, s.succeeds(check(try)).Changes, key)
		s.fails(try, api.ReasonMismatch, "")
	}
	spared := check(s.after(release(host, nil), deploy(host, with{"distro_series": "focal"})))
	spared.Plan.Stages[0].Ignored = []int{0}
	s.fails(spared, api.ReasonMismatch, "not focal")
	s.untouched(host)
}

func TestADeadBMCCountsAgainstTheMachine(t *testing.T) {
	s := watched(t)
	s.maas.Inject(host, maassim.DeadBMC, 2)
	assert.True(t, s.succeeds(enlist(host, nil)).Changed, "the 503 still creates it")
	s.fails(wait(host, nil), "bmc_unreachable", "back to New: Failed to query node's BMC")
	s.fails(retry(wait(host, nil)), "bmc_unreachable", "No rack controllers can access the BMC")
	s.succeeds(retry(wait(host, nil)))

	s.maas.Inject(host, maassim.DeadBMC, 1)
	s.fails(deploy(host, nil), "bmc_unreachable", "No rack controllers can access the BMC")
	s.succeeds(retry(deploy(host, nil)))
	s.accepted(host, maassim.Writes{Enlisted: 1, Commissioned: 1, Deployed: 1})
}

func TestDeployRefusals(t *testing.T) {
	s := watched(t, in(maas.Ready),
		maassim.Machine{Name: "theirs", Status: maas.Allocated, Owner: "tenant"},
		maassim.Machine{Name: "their-failure", Status: maas.FailedDeployment, Owner: "tenant"},
		maassim.Machine{Name: "locked", Status: maas.FailedDeployment, Locked: true})
	s.fails(deploy(host, with{"distro_series": "nope"}), "refused", "'nope' is not a valid distro_series")
	for name, why := range map[string]string{"theirs": "by tenant", "their-failure": "by tenant", "locked": "locked"} {
		s.fails(retry(deploy(name, nil)), "not_ours", why)
		s.fails(retry(wait(name, nil)), "not_ours", why)
		s.untouched(name)
	}
}

func TestOnlyAReleaseChangesADeployedMachine(t *testing.T) {
	s := watched(t, in(maas.Deployed))
	ignoring := with{"ignore_deployed_machines": true}
	for _, try := range []bustest.Try{
		enlist(host, ignoring), enlist("renamed", ignoring), wait(host, ignoring), retry(wait(host, ignoring)),
		wait(host, with{"ignore_deployed_machines": true, "status": []string{"Deployed"}}), check(wait(host, ignoring)),
	} {
		result := s.Do(try)
		assert.Equal(t, api.Ignored, result.Status, result.Message)
		assert.Equal(t, api.ReasonAlreadyDeployed, result.Reason)
	}
	assert.False(t, s.succeeds(enlist(host, with{"power_parameters": with{"power_type": "ipmi"}})).Changed)
	assert.False(t, s.succeeds(retry(deploy(host, nil))).Changed)
	s.succeeds(wait(host, with{"status": []string{"Ready|Deployed"}}))
	s.fails(retry(wait(host, nil)), "wrong_status", "set ignore_deployed_machines")
	s.fails(enlist("renamed", nil), "mismatch", "which is Deployed")
	s.untouched(host)
}

func TestCheckWritesNothingInAnyStatus(t *testing.T) {
	s := watched(t)
	for _, status := range maas.Statuses() {
		name, address := fmt.Sprintf("m%02d", status), fmt.Sprintf("52:54:00:00:00:%02d", status)
		require.NoError(t, s.maas.Add(maassim.Machine{Name: name, Status: status, MACs: []string{address}}))
		enlisted := s.Do(check(enlist(name, with{"pxe_interface_mac": []string{address}})))
		assert.Equal(t, status != maas.Deployed && status != maas.Deploying, enlisted.Changed, status)
		s.succeeds(check(retry(wait(name, nil))))
		s.Do(check(retry(deploy(name, nil))))
		s.Do(check(configure(name, layout("lvm"))))
		s.Do(check(retry(release(name, with{"erase": true}))))
		s.untouched(name)
	}
	assert.True(t, s.succeeds(check(enlist(host, nil))).Changed)
	for _, try := range []bustest.Try{wait(host, nil), deploy(host, nil), configure(host, layout("lvm"))} {
		try = check(try)
		s.fails(try, "not_found", "MAAS has no machine named")
		try.Unapplied = []task.Unapplied{{Stage: "enlist", Action: "maas.enlist", Target: host}}
		assert.Equal(t, api.ReasonUnchecked, s.succeeds(try).Reason)
	}
	s.untouched(host)
}

func TestAMachineThatHangsTimesOut(t *testing.T) {
	s := watched(t)
	s.maas.Inject(host, maassim.HangCommissioning, 1)
	s.succeeds(enlist(host, nil))
	s.fails(within(5*time.Minute, wait(host, nil)), api.ReasonTimeout, "still Commissioning after 5m")
}

func TestAStoppingRunWaitsForItsInstallation(t *testing.T) {
	s := watched(t, in(maas.Ready))
	try := s.Open(deploy(host, nil))
	s.until(maas.Deploying)
	try.Stop()
	assert.Equal(t, api.Succeeded, try.Result().Status)
}

func TestFailedTestsAreNotOverriddenOnAnInstalledMachine(t *testing.T) {
	s := newSite(t, in(maas.FailedTesting))
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		answer, err := send(r)
		if err == nil {
			body, _ := io.ReadAll(answer.Body)
			answer.Body.Close()
			answer.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), `"osystem":""`, `"osystem":"ubuntu"`)))
		}
		return answer, err
	})
	s.start()
	s.fails(retry(wait(host, with{"override_failed_testing": true})), "testing_failed", "")
	s.untouched(host)
}
