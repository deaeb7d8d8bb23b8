package salt_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/saltlab"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// sitePillar makes m1, m2 and m6 hypervisors. The pillar of each lists the VMs of all three, and of a fourth
// hypervisor.
const sitePillar = `
greeting: hello
password: own-password
{% if grains.id in ["m1", "m2", "m6"] %}
salt:
  control:
    enabled: true
    cluster:
      internal:
        engine: virt
        domain: lab
        cloud_init: {user_data: {password: cluster-password}}
        node:
          ctl01: {provider: m1, cloud_init: {user_data: {password: node-password}}}
          second: {name: ctl02, provider: m2}
          ctl03: {provider: elsewhere}
      cloud: {engine: cloud, domain: lab, node: {far: {provider: m1}}}
      logs: {engine: virt, domain: logs.lab, node: {log01: {provider: m1}, 2: {name: log02, provider: m6}}}
      unused: {engine: virt, domain: lab}
{% endif %}
minion_blackout: {{ salt["file.file_exists"](grains.scratch ~ "/blackout") }}
{% if salt["file.file_exists"](grains.scratch ~ "/broken") %}{{ no.such.thing }}{% endif %}
`

// site is a master with the minions m1 to m6. m6 runs Salt 3007, whichever release the others run.
type site struct {
	*saltlab.Master
	minions map[string]*saltlab.Minion
}

// Starting Salt is slow, so the subtests share one master. The first two run alone, and the rest run in parallel.
func TestARealMaster(t *testing.T) {
	t.Parallel()
	s := &site{Master: saltlab.Start(t), minions: map[string]*saltlab.Minion{}}
	s.WritePillar(sitePillar)
	s.WriteState("held", heldState)
	for i := 1; i <= 5; i++ {
		id := fmt.Sprint("m", i)
		s.minions[id] = s.StartMinion(id)
	}
	s.minions["m6"] = s.StartMinionOf("3007", "m6")
	s.AddPendingKeys("m10")
	if !t.Run("a run through a bad proxy and a restart of salt-api applies its state once", s.runThroughFaults) {
		return
	}
	t.Run("a user who may not call minions", s.forbiddenUser) // alone: muster doctor waits only 15 s for the master
	s.minions["m2"].Kill()
	var tests sync.WaitGroup
	for name, test := range map[string]func(*testing.T){
		"three faults give three reasons":  s.threeReasons,
		"sources":                          s.sources,
		"states":                           s.states,
		"a state that restarts its minion": s.restartingState,
		"a state that reboots runs once":   s.rebootingState,
		"a rebuilt host, and then none":    s.rebuild,
		"a secret in the pillar":           s.secretPillar,
		"one fingerprint for a source":     s.sharedFingerprint,
	} {
		tests.Go(func() { t.Run(name, test) })
	}
	tests.Wait()
}

func (s *site) runThroughFaults(t *testing.T) {
	proxy := startProxy(t, s.URL)
	sh := shell(t, proxy.URL, s.Password, "MUSTER_SALT_CA_FILE="+proxy.CAFile)
	var out bytes.Buffer
	cmd := sh.Command("muster", "run", "--json", sh.File(`
targets: {all: ["m[1:6]"]}
stages:
  - {name: registered, action: salt.registered, targets: all, with: {accept: true}, barrier: true}
  - {name: reachable, action: salt.reachable, targets: all, barrier: true}
  - {name: append, action: salt.state, targets: all, with: {states: held}}
`))
	cmd.Stdout = &out
	run := labtest.Start(t, cmd)
	for _, m := range s.minions {
		awaitFile(t, m, "runs")
	}
	s.RestartAPI()
	proxy.again()
	for _, m := range s.minions {
		touch(t, m, "release")
	}
	require.Equal(t, 0, run.Wait(), out.String())

	var report api.Report
	require.NoError(t, json.Unmarshal(out.Bytes(), &report))
	for id, m := range s.minions {
		assert.Equal(t, "ran\n", read(m, "runs"), id)
		assert.Equal(t, "1 state succeeded, 1 changed", musterlab.Rows(report)["append "+id].Message)
	}
	dropped, stalled := proxy.faults()
	t.Logf("the proxy dropped %d answers and stalled %d", dropped, stalled)
	assert.GreaterOrEqual(t, min(dropped, stalled), 4)
	awaitKey(t, s.Master, "m10", salt.Key{Pending: true})
}

func (s *site) threeReasons(t *testing.T) {
	s.WriteState("full", "disk:\n  test.fail_without_changes:\n    - comment: the disk is full\n")
	sh := shell(t, s.URL, s.Password)
	// Only the two targets that cannot succeed have a short timeout.
	plan := sh.File(`
targets: {absent: [m2, m10], present: [m1]}
stages:
  - {name: brief, action: salt.state, targets: absent, with: {states: full}, timeout: 2s, ignore_errors: true}
  - {name: full, action: salt.state, targets: present, with: {states: full}}
`)
	report, code := sh.Report("run", plan)
	unreachable := func(row api.Target) bool { return row.Reason == api.ReasonUnreachable }
	for began := time.Now(); slices.ContainsFunc(report.Stages[0].Targets, unreachable) && time.Since(began) < waitTimeout; {
		report, code = sh.Report("run", plan) // run again: the master was too busy to answer before the timeout
	}
	assert.Equal(t, 1, code)
	rows := musterlab.Rows(report)
	for row, want := range map[string]string{
		"brief m2":  "failed timeout: the minion's key is accepted, but the minion does not answer after 2s",
		"brief m10": "failed key_pending: the minion's key is still waiting to be accepted",
		"full m1":   "failed state_failed: 1 of 1 state failed: disk (test.fail_without_changes) (job ",
	} {
		assert.Contains(t, verdict(rows[row])+": "+rows[row].Message, want)
	}
}

// sources tests the Salt target sources. The minion m2 has been killed by now.
func (s *site) sources(t *testing.T) {
	b := startBridge(t, s.Master)
	find := func(source action.SourceSpec[saltspec.Target], target string) []api.Found {
		found, err := b.Find(source.Source(), target)
		for began := time.Now(); err != nil && time.Since(began) < waitTimeout; { // m1 may be authenticating again
			found, err = b.Find(source.Source(), target)
		}
		require.NoError(t, err)
		return found
	}
	assert.Equal(t, []api.Found{{Name: "m1"}, {Name: "m2"}, {Name: "m6"}}, find(saltspec.Source, "I@salt:control and m*"))
	assert.Empty(t, find(saltspec.Source, "I@no:such"))
	assert.Equal(t, []api.Found{
		{Name: "ctl01.lab", Parent: "m1"}, {Name: "ctl02.lab", Parent: "m2"},
		{Name: "log01.logs.lab", Parent: "m1"}, {Name: "log02.logs.lab", Parent: "m6"},
	}, find(saltspec.ControlSource, "I@salt:control"))

	t.Log("salt_control has asked for names, and for no password")
	assert.True(t, s.JobCacheContains("log02"))
	assert.False(t, s.JobCacheContains("cluster-password"))
	assert.False(t, s.JobCacheContains("node-password"))

	t.Log("a 3007 minion lists its VMs with no other hypervisor's help")
	assert.Equal(t, []api.Found{{Name: "log02.logs.lab", Parent: "m6"}}, find(saltspec.ControlSource, "m6"))
}

// restartState blocks on its first run, so that the test can restart the minion in the middle of the job. A
// service.running state that watches the minion's configuration has the same effect.
const restartState = `
restart:
  cmd.run:
    - name: echo now > restart; sleep 600
    - cwd: {{ grains.scratch }}
    - creates: {{ grains.scratch }}/restart
after:
  cmd.run:
    - name: echo ran >> after
    - cwd: {{ grains.scratch }}
`

func (s *site) restartingState(t *testing.T) {
	b, m4 := startBridge(t, s.Master), s.minions["m4"]
	s.WriteState("restart", restartState)
	restart := apply("m4", "restart")
	restart.With["resend"] = true
	opened := b.Open(restart)
	awaitFile(t, m4, "restart")
	// Like a service manager, signal only the daemon and not its children.
	require.NoError(t, syscall.Kill(m4.PID(), syscall.SIGTERM))
	m4.Await(t, "received a SIGTERM")
	// Kill the remaining processes. A 3006 daemon waits for its job, and on a busy host the job can outlive its daemon.
	m4.Kill()
	s.StartMinion("m4")
	assert.Contains(t, succeeded(t, opened.Result(), "2 states succeeded").Changes, "resent")
	assert.Equal(t, "ran\n", read(m4, "after"))

	t.Log("a refresh notices a pillar that does not render")
	touch(t, m4, "broken")
	failed(t, b.Do(try(saltspec.Refresh, "m4", nil)), "refresh_failed", "pillar does not render")
}

// rebootState adds a line to a file each time it runs. Its first run blocks until the test simulates a reboot by
// killing the minion's processes.
const rebootState = `
reboot:
  cmd.run:
    - name: test -e reboots && first=false || first=true; echo once >> reboots; if $first; then sleep 600; fi
    - cwd: {{ grains.scratch }}
`

func (s *site) rebootingState(t *testing.T) {
	s.WriteState("reboot", rebootState)
	host := s.minions["m6"]
	sh := shell(t, s.URL, s.Password)
	args := []string{"run", "--id", "reboot", sh.File(`
targets: {all: [m6]}
stages: [{name: reboot, action: salt.state, targets: all, with: {states: reboot}, retries: 2, retry_delay: 0}]
`)}
	first := sh.Start("muster", args...)
	awaitFile(t, host, "reboots")
	host.Kill()
	first.Kill() // so that a new salt-bridge takes over the try
	s.StartMinionOf("3007", "m6")

	report, code := sh.Report(args...)
	assert.Equal(t, 1, code)
	row := musterlab.Rows(report)["reboot m6"]
	assert.Equal(t, "failed outcome_unknown", verdict(row))
	assert.Contains(t, row.Message, "resend: true")
	assert.Equal(t, "once\n", read(host, "reboots"))
}

func (s *site) rebuild(t *testing.T) {
	b := startBridge(t, s.Master)
	s.minions["m5"].Kill()
	s.ForgetKey("m5")
	rebuilt := s.StartMinion("m5")
	awaitKey(t, s.Master, "m5", salt.Key{Accepted: true, Denied: true})
	expected := map[string]any{"fingerprint": s.MinionFingerprint("m5")}
	failed(t, b.lastLook(try(saltspec.Registered, "m5", nil)), "key_denied", "denied a second key")
	failed(t, b.lastLook(try(saltspec.Registered, "m5", expected)), "key_mismatch", "not the expected fingerprint")

	expected["replace_key"] = true
	result := succeeded(t, b.Do(try(saltspec.Registered, "m5", expected)), "accepted")
	assert.Equal(t, map[string]any{"old_key": "deleted", "key": "accepted"}, result.Changes)
	succeeded(t, b.Do(try(saltspec.Reachable, "m5", nil)), "answers")

	t.Log("the fingerprint that the master prints will do as well")
	fingerprints, err := s.Client.Fingerprints(t.Context(), "m5")
	require.NoError(t, err)
	expected["fingerprint"] = fingerprints["m5"][0]
	assert.False(t, succeeded(t, b.Do(try(saltspec.Registered, "m5", expected)), "accepted").Changed)

	t.Log("an id that reads as a number is an id, and a longer one is another")
	rebuilt.Kill()
	s.AddPendingKeys("007", "0070")
	for _, id := range []string{"m5", "007"} {
		assert.True(t, succeeded(t, b.Do(try(saltspec.KeyAbsent, id, nil)), "no key").Changed)
		awaitKey(t, s.Master, id, salt.Key{})
	}
	awaitKey(t, s.Master, "0070", salt.Key{Pending: true})
	b.Fact(api.NounMinion, "unregistered", "m5")
}
