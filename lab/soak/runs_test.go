package soak_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/pkg/api"
)

// muster's exit codes.
const (
	succeeded = 0
	failed    = 1
	refused   = 2
	degraded  = 3
)

// In these plans, RUN is replaced by the run's id. Machines, minions and VMs have the same names in every run, as on a
// real site. muster keeps the last known state of each of those, so new names would look like a leak. All other targets
// get new names in each run, and muster must forget them.
const (
	metalPlan = `
targets: {metal: {maas: {pool: metal}}}
stages:
  - {name: release, action: maas.release, targets: metal}
  - {name: ready, action: maas.wait, targets: metal}
  - {name: deploy, action: maas.deploy, targets: metal, with: {user_data: {file: RUN.txt}}}
  - {name: registered, action: salt.registered, targets: metal}
  - {name: reachable, action: salt.reachable, targets: metal}
  - {name: state, action: salt.state, targets: metal, retries: 1,
     with: {states: RUN, broadcast_secrets: true,
            pillar: {token: {secret: token}, password: {model: "cfg01.dc1.example:_param:ipmi_password"}}}}`

	guestsPlan = `
targets: {guests: [{name: vm1.lab, parent: kvm1.lab}]}
stages:
  - {name: make, action: vm.present, targets: guests,
     with: {memory: 16MiB, nics: [], cloud_init: {user_data: {file: RUN.txt}}}}
  - {name: up, action: vm.wait, targets: guests}
  - {name: remove, action: vm.absent, targets: guests}`

	objectsPlan = `
targets: {objects: {manifests: RUN.json}}
stages:
  - {name: apply, action: k8s.apply, targets: objects}
  - {name: delete, action: k8s.delete, targets: objects}`

	modelPlan = `
targets: {nodes: ["RUN-[1:3].lab"]}
stages:
  - {name: register, action: reclass.node_present, targets: nodes, with: {parameters: {run: RUN}}}
  - {name: forget, action: reclass.node_absent, targets: nodes}`

	portsPlan = `
targets: {hosts: [{name: "RUN-[1:100]", address: 127.0.0.1}]}
stages: [{name: ssh, action: port.wait, targets: hosts, with: {port: OPEN, search_regex: SSH}}]`

	// silencePlan waits for things that never happen. Depending on TIMEOUT, it times out or runs until it is cancelled.
	silencePlan = `
targets:
  dead: [dead.lab]
  new: [{name: "RUN-[1:3]", address: 127.0.0.1, parent: kvm1.lab}]
stages:
  - {name: machine, after: [], timeout: TIMEOUT, ignore_errors: true, action: maas.wait, targets: new}
  - {name: deploy, after: [], timeout: 2s, ignore_errors: true, action: maas.deploy, targets: dead}
  - {name: key, after: [], timeout: TIMEOUT, ignore_errors: true, action: salt.registered, targets: new}
  - {name: ping, after: [], timeout: TIMEOUT, ignore_errors: true, action: salt.reachable, targets: dead}
  - {name: vm, after: [], timeout: TIMEOUT, ignore_errors: true, action: vm.wait, targets: new}
  - {name: pod, after: [], timeout: TIMEOUT, ignore_errors: true, action: k8s.wait, targets: new, with: {kind: pod}}
  - {name: event, after: [], timeout: TIMEOUT, ignore_errors: true, action: event.wait, targets: new, with: {event: never}}
  - {name: port, after: [], timeout: TIMEOUT, action: port.wait, targets: new, with: {port: CLOSED}}`

	configMap = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "RUN"}}`
)

// runsPerRound is how many runs one round starts, including the run that `muster retry` starts.
const runsPerRound = 8

// round does one run of each kind, in parallel. It checks each run's exit code, because otherwise the soak could be
// measuring an idle site.
func (s *site) round(n int) {
	id := func(kind string) string { return fmt.Sprint(kind, "-", n) }
	if n%2 == 0 { // restarting salt-api in every round would make salt-bridge back off
		s.salt.RestartAPI()
	}
	s.maas.Inject(machine(n), maassim.FailDeployment, 1)
	s.salt.Inject(machine(n+1), saltsim.StateFails, 1)

	var runs sync.WaitGroup
	plain := map[string]string{"guests": guestsPlan, "objects": objectsPlan, "model": modelPlan, "ports": portsPlan}
	for kind, plan := range plain {
		runs.Go(func() { s.run(succeeded, id(kind), plan) })
	}
	runs.Go(func() {
		s.run(degraded, id("metal"), metalPlan)
		s.muster(succeeded, "why", id("metal"))
		s.fetch("/data/run?run="+id("metal"), new(any))
		s.fetch("/data/history?run="+id("metal")+"&host="+machine(n), new(any))
		s.muster(succeeded, "retry", id("metal"), "--id", id("retry"), "--from", "release")
		s.muster(succeeded, "hosts")
	})
	runs.Go(func() {
		s.run(failed, id("timeout"), strings.ReplaceAll(silencePlan, "TIMEOUT", "2s"))
		s.run(succeeded, id("cancel"), strings.ReplaceAll(silencePlan, "TIMEOUT", "1h"), "--detach")
		s.abandonWatch(id("cancel"))
		s.muster(succeeded, "cancel", id("cancel"))
		s.muster(refused, "status", id("unknown"))
	})
	runs.Wait()
}

func (s *site) run(want int, id, plan string, flags ...string) {
	fill := strings.NewReplacer("RUN", id, "OPEN", fmt.Sprint(s.openPort), "CLOSED", fmt.Sprint(s.closedPort))
	for suffix, text := range map[string]string{".yaml": plan, ".txt": "#cloud-config\n# RUN\n", ".json": configMap} {
		path := filepath.Join(s.dir, id+suffix)
		assert.NoError(s.t, os.WriteFile(path, []byte(fill.Replace(text)), 0o600))
		defer os.Remove(path)
	}
	s.muster(want, append([]string{"run", id + ".yaml", "--id", id}, flags...)...)
}

func (s *site) muster(want int, args ...string) {
	cmd := s.command("muster", args...)
	hung := time.AfterFunc(5*time.Minute, func() { _ = cmd.Process.Kill() }) // the exit code then fails the test
	defer hung.Stop()
	out, _ := cmd.CombinedOutput()
	assert.Equal(s.t, want, cmd.ProcessState.ExitCode(), "muster %s:\n%s", args, out)
}

// abandonWatch runs `muster watch` for two seconds and then kills it, as happens when a CI job is aborted.
func (s *site) abandonWatch(id string) {
	cmd := s.command("muster", "watch", id)
	if assert.NoError(s.t, cmd.Start()) {
		<-time.After(2 * time.Second)
		assert.NoError(s.t, cmd.Process.Kill())
		assert.Error(s.t, cmd.Wait())
	}
}

// browse polls the dashboard as its page would, following the newest run, until ctx ends.
func (s *site) browse(ctx context.Context) {
	var update struct{ Cursor string }
	for tick := time.Tick(2 * time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		var list struct{ Runs []api.Report }
		s.fetch("/data/fleet", new(any))
		s.fetch("/data/runs", &list)
		if len(list.Runs) > 0 {
			s.fetch("/data/run?run="+list.Runs[0].Run+"&cursor="+update.Cursor, &update)
		}
	}
}

// fetch decodes a JSON response from the dashboard. Like the page, it pauses and retries after a 503, which the
// dashboard gives at once while the coordinator is silent.
func (s *site) fetch(path string, into any) {
	for triesLeft := 30; ; triesLeft-- {
		answer, err := http.Get("http://anyone:sesame@" + s.dashboard + path)
		if !assert.NoError(s.t, err) {
			return
		}
		body, err := io.ReadAll(answer.Body)
		answer.Body.Close()
		if answer.StatusCode != http.StatusServiceUnavailable || triesLeft == 0 {
			assert.Equal(s.t, http.StatusOK, answer.StatusCode, "%s: %s", path, body)
			assert.NoError(s.t, errors.Join(err, json.Unmarshal(body, into)), path)
			return
		}
		s.t.Logf("asking again for %s: %s", path, body)
		<-time.After(2 * time.Second)
	}
}
