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

	"github.com/muster-fleet/muster/internal/bustest"
	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/internal/sim/maassim"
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
		Changed: true, Changes: with{"deploy": "focal"},
	}, deployed)
	assert.Equal(t, image["user_data"], s.maas.UserData(host))
	assert.Equal(t, "hwe-20.04", s.machine(host).HWEKernel)

	again := s.succeeds(deploy(host, with{"distro_series": "jammy"}))
	assert.False(t, again.Changed)
	assert.Contains(t, again.Message, "Deployed with focal, not jammy")
	assert.Equal(t, maassim.Counts{Writes: maassim.Writes{Enlisted: 1, Deployed: 1}}, s.maas.Counts(host))
}

func TestUserDataAsWindowsSavesIt(t *testing.T) {
	s := watched(t, in(maas.Ready))
	s.succeeds(deploy(host, with{"user_data": "\ufeff#!/bin/sh\r\ntrue\r\n"}))
	assert.Equal(t, "#!/bin/sh\ntrue\n", s.maas.UserData(host))
}

func TestEnlistCorrectsPowerSettingsAndReportsNoValue(t *testing.T) {
	s := watched(t, in(maas.Ready))
	assert.Equal(t, with{"update": "power_address, power_pass"}, s.succeeds(enlist(host, nil)).Changes)
	power, err := s.operator.PowerParameters(t.Context(), s.machine(host).SystemID)
	require.NoError(t, err)
	assert.Subset(t, power, with{"power_address": "192.0.2.7", "power_pass": password})
	assert.False(t, s.succeeds(enlist(host, nil)).Changed)
	s.accepted(host, maassim.Writes{Other: 1})
}

func TestEnlistRefusals(t *testing.T) {
	s := watched(t)
	s.fails(enlist("a_b", nil), "refused", "hostname: Host label cannot contain underscore")
	s.maas.Inject(host, maassim.Conflict, maassim.Always)
	began := s.Clock.Now()
	s.fails(enlist(host, nil), "refused", "same BMC address")
	assert.Equal(t, maassim.Counts{Refused: maassim.Writes{Enlisted: 3}}, s.maas.Counts(host))
	assert.GreaterOrEqual(t, s.Clock.Since(began), 10*time.Second, "Retry-After is obeyed")
}

func TestNames(t *testing.T) {
	s := watched(t, in(maas.Ready), maassim.Machine{Name: "MiXed01", Status: maas.Ready})
	for _, name := range []string{"kvm01", "KVM01.DC1.example", "mixed01", "mixed01.dc1.example"} {
		s.succeeds(wait(name, nil))
	}
	s.fails(deploy("kvm01.dc2.example", nil), "mismatch", "MAAS's kvm01 is "+host)
	s.fails(wait("kvm1", nil), "not_found", "no machine named kvm1")
	s.untouched(host)

	s.succeeds(enlist("kvm02.dc2.example", with{"pxe_interface_mac": []string{"52:54:00:ab:00:02"}}))
	assert.Equal(t, "kvm02.maas", s.machine("kvm02").FQDN, "MAAS lacks that domain")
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
	s.fails(retry(wait(host, deployed)), "wrong_status", "nothing says what to install")
	s.maas.Inject(host, maassim.FailDeployment, 1)
	require.NoError(t, s.operator.Deploy(t.Context(), s.machine(host).SystemID, maas.Image{DistroSeries: "focal"}))
	s.fails(wait(host, deployed), "deployment_failed", "install.log failed")
	assert.NotEmpty(t, s.succeeds(retry(wait(host, deployed))).Address)
	assert.Equal(t, "focal", s.machine(host).DistroSeries)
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
	assert.False(t, s.succeeds(enlist(host, nil)).Changed)
	assert.False(t, s.succeeds(retry(deploy(host, nil))).Changed)
	s.succeeds(wait(host, with{"status": []string{"Ready|Deployed"}}))
	assert.Equal(t, "Deployed with other settings, and left as it is", s.succeeds(configure(host, layout("lvm"))).Message)
	s.fails(retry(wait(host, nil)), "wrong_status", "set ignore_deployed_machines")
	s.fails(enlist("renamed", nil), "mismatch", "which is Deployed")
	s.untouched(host)
}

func TestCheckWritesNothingInAnyStatus(t *testing.T) {
	s := watched(t)
	for _, status := range maas.Statuses() {
		name, address := fmt.Sprintf("m%02d", status), fmt.Sprintf("52:54:00:00:00:%02d", status)
		require.NoError(t, s.maas.Add(maassim.Machine{Name: name, Status: status, MACs: []string{address}}))
		s.succeeds(check(enlist(name, with{"pxe_interface_mac": []string{address}})))
		s.succeeds(check(retry(wait(name, nil))))
		s.Do(check(retry(deploy(name, nil))))
		s.Do(check(configure(name, layout("lvm"))))
		s.Do(check(retry(release(name, with{"erase": true}))))
		s.untouched(name)
	}
	assert.True(t, s.succeeds(check(enlist(host, nil))).Changed)
	s.succeeds(check(wait(host, nil)))
	assert.Equal(t, with{"deploy": "once Ready; it is not in MAAS"}, s.succeeds(check(deploy(host, nil))).Changes)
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

func TestAShortArchitectureServesAnUpdateToo(t *testing.T) {
	s := watched(t, in(maas.Ready))
	assert.True(t, s.succeeds(enlist(host, with{"architecture": "arm64"})).Changed)
	assert.Equal(t, "arm64/generic", s.machine(host).Architecture)
	assert.False(t, s.succeeds(enlist(host, with{"architecture": "arm64"})).Changed)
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
