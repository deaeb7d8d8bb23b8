package cli_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestValidateRefusesTwoVMsWithOneAddress(t *testing.T) {
	u := newUser(t)
	plan := u.file(`targets:
  vms:
    - {name: a, parent: kvm01, address: 192.0.2.7}
    - {name: b, parent: kvm02, address: 192.0.2.7}
stages: [{name: vms, action: vm.present, targets: vms, with: {memory: 1GiB}}]`)
	u.exits(2, "validate", plan).says(plan + ":4: a (line 3) and b both have the IP address 192.0.2.7")
}

func TestACheckFailsAMisspeltMinion(t *testing.T) {
	t.Parallel()
	master, err := saltsim.New(saltsim.Config{Clock: clockwork.NewRealClock()})
	require.NoError(t, err)
	t.Cleanup(master.Close)
	master.Add("web01")
	u := newUser(t)
	u.env["MUSTER_SALT_URL"], u.env["MUSTER_SALT_EAUTH"] = master.URL, master.EAuth
	u.env["MUSTER_SALT_USERNAME"], u.env["MUSTER_SALT_PASSWORD"] = master.Username, master.Password
	plan := u.file(`
targets: {good: [web01], typo: [wbe01, web01], guest: [{name: vm1, parent: web01}], late: [new01]}
stages:
  - {name: control, action: salt.state, targets: good, with: {states: [salt.control]}}
  - {name: racked, action: event.wait, targets: late, with: {event: racked}, after: []}
  - {name: registered, action: salt.registered, targets: [typo, guest, late], after: [control, racked]}
  - {name: reachable, action: salt.reachable, targets: typo, after: []}
  - {name: refresh, action: salt.refresh, targets: typo, after: []}
  - {name: state, action: salt.state, targets: typo, with: {states: [ntp]}, after: []}`)
	c := u.exits(3, "run", plan, "--check", "--json", "--set", "max_fail_percentage=100")
	results := c.results()
	for _, stage := range []string{"registered", "reachable", "refresh", "state"} {
		assert.Equal(t, "failed unknown_minion", results[stage+" wbe01"], stage)
	}
	assert.Contains(t, c.out.String(), `did you mean \"web01\"?`)
	assert.Equal(t, "succeeded unchecked", results["registered vm1"], "a state on its parent may create it")
	assert.Equal(t, "succeeded unchecked", results["registered new01"], "it is not racked yet")
}

func TestACheckFailsAVMThatWouldNeverAnswer(t *testing.T) {
	u := newUser(t)
	plan := func(with, action string) string {
		return u.file("targets: {vms: [{name: a, parent: kvm01}]}\nmax_fail_percentage: 0\nstages:\n" +
			"  - {name: vms, action: vm.present, targets: vms, with: {memory: 1GiB" + with + "}}\n" +
			"  - {name: up, targets: vms, action: " + action + "}")
	}
	assert.Contains(t, u.exits(1, "rehearse", plan("", "port.wait, with: {port: 22}"), "--check").out.String(),
		"Would fail:\n  a in vms:\n    no_image: the VM has no image and would boot nothing, but stage up (port.wait)")
	const image = `, image: "https://images.example/noble.img"`
	assert.Contains(t, u.exits(1, "rehearse", plan(image+", minion: {id: b}", "salt.registered"), "--check").out.String(),
		"vm.present gives the VM the minion id b")
	u.exits(0, "rehearse", plan(image+", minion: {id: a}", "salt.registered"), "--check")
}

func TestACheckFindsOneAddressInAFileThatTwoVMsShare(t *testing.T) {
	u := newUser(t)
	plan := u.file(`
targets: {vms: [{name: "vm[1:2]", parent: kvm01}]}
max_fail_percentage: 0
stages:
  - {name: vms, action: vm.present, targets: vms, with: {memory: 1GiB, cloud_init: {network_config: {file: net.yaml}}}}`)
	network := []byte("version: 2\nethernets: {eth0: {addresses: [192.0.2.7/24]}}")
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(plan), "net.yaml"), network, 0o600))
	assert.Contains(t, u.exits(1, "rehearse", plan, "--check").out.String(), "gives this VM the same address as vm")
}

func TestACheckOfASiteThatDoesNotExistYetPassesAndSaysWhatIsUnchecked(t *testing.T) {
	u := newUser(t)
	markdown, junit := filepath.Join(t.TempDir(), "check.md"), filepath.Join(t.TempDir(), "check.xml")
	summary := u.exits(0, "rehearse", exampleSite, "--check", "--markdown", markdown, "--junit", junit).out.String()
	assert.Regexp(t, `\nssh +port.wait +unchecked +3 +- +3 +-`, summary)
	assert.Contains(t, summary, "60 steps unchecked")
	assert.Contains(t, read(t, markdown), "ctl03.dc1.example in vms:\n        domain: 4 vCPU, 8GiB on PARENT\n")
	assert.Contains(t, read(t, markdown), "ctl03.dc1.example in ssh:\n        stage vms may change the target first\n")
	assert.Contains(t, read(t, junit), `failures="0" errors="0" skipped="42"`)

	rebuild := decode[api.Report](u.exits(0, "rehearse", "../../../examples/rebuild.yaml", "--check", "--json"))
	assert.Equal(t, 3, rebuild.Unchecked, "only the wait for SSH; MAAS's stages are judged after the release")
}

func TestARehearsalEndsWithWhatItDidNotTest(t *testing.T) {
	u := newUser(t)
	_, last, _ := strings.Cut(u.exits(0, "rehearse", exampleSite).out.String(), "This rehearsal did not test:\n")
	for _, topic := range []string{"no image URL was fetched", "Salt states", "Hypervisors", "Ports", "muster run --check"} {
		assert.Contains(t, last, topic)
	}
	assert.NotRegexp(t, "Kubernetes|Secrets", last)

	plan := u.file("targets: {all: [a]}\n" +
		"stages: [{name: s, action: maas.deploy, targets: all, with: {user_data: {secret: s}}}]")
	c := u.exits(0, "rehearse", plan, "--json").says("Secrets: ")
	assert.NotContains(t, c.err.String(), "Images")
	assert.True(t, json.Valid([]byte(c.out.String())))
}

func TestARehearsalReplacesAVMOnItsOwnDisks(t *testing.T) {
	u := newUser(t)
	u.exits(0, "rehearse", u.file(`
targets: {vms: [{name: a, parent: kvm01}]}
stages:
  - name: make
    action: vm.present
    targets: vms
    with: &vm {memory: 1GiB, image: "https://images.example/noble.img", checksum: `+strings.Repeat("a", 64)+`}
  - {name: remove, action: vm.absent, targets: vms, with: {keep_volumes: true}}
  - {name: again, action: vm.present, targets: vms, with: {<<: *vm, cpu: 2}}`))
}

func TestAValueThatAnEarlierEditWouldAddToTheModelIsUnchecked(t *testing.T) {
	u := newUser(t)
	plan := u.file(`
targets: {all: [new.dc1.example]}
stages:
  - {name: node, action: reclass.node_present, targets: all, with: {parameters: {script: "#!/bin/sh"}}}
  - {name: deploy, action: maas.deploy, targets: all, with: {user_data: {model: "new.dc1.example:_param:script"}}}`)
	results := u.exits(0, "rehearse", plan, "--model", exampleModel, "--check", "--json").results()
	assert.Equal(t, "succeeded unchecked", results["deploy new.dc1.example"])
	u.exits(0, "rehearse", plan, "--model", exampleModel)
}
