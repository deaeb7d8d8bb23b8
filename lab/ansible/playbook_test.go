package ansible_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// The tasks in these tests run within Ansible's own process, so the hosts need not exist.

const localHosts = "[web]\nweb1\nweb2\n[db]\ndb1\n[all:vars]\nansible_connection=local\n"

func forEachVersion(t *testing.T, files map[string]string, test func(*testing.T, site)) {
	t.Parallel()
	for _, version := range versions {
		t.Run(version, func(t *testing.T) { test(t, newSite(t, version, files)) })
	}
}

func TestVariablesStayAsWrittenAndSecretsStayHidden(t *testing.T) {
	const secret = "correct-horse-battery"
	forEachVersion(t, map[string]string{"hosts": localHosts, "secrets/db": secret, "show.yml": `
- hosts: web
  gather_facts: false
  vars: {alias: "{{ deep.list[0].text }}"}
  tasks:
    - debug: {msg: "seen: {{ top }} {{ alias }} {{ deep.keys() | sort | last }} {{ digits is string }} {{ count + 1 }}"}
    - debug: {msg: "{{ db_password }} has {{ db_password | length }} letters"}
    - {debug: {msg: hidden-by-no-log}, no_log: true}
    - {fail: {msg: "hidden-by-no-log {{ item }}"}, loop: [1], no_log: true, ignore_errors: true}
    - {fail: {}, tags: [unwanted]}
    - assert: {that: "not query('fileglob', lookup('env', 'ANSIBLE_RETRY_FILES_SAVE_PATH') ~ '/vars')"}
    - meta: refresh_inventory
    - assert: {that: "db_password not in lookup('pipe', 'cat /proc/$PPID/cmdline /proc/$PPID/environ')"}
`}, func(t *testing.T, s site) {
		s.Shell = s.With("MUSTER_SECRETS=" + filepath.Join(s.dir, "secrets"))
		report, code := s.Report("run", "--id", "vars", s.plan("web1", `{playbook: show.yml, skip_tags: [unwanted], vars: {
			top: "{{ 6 * 7 }}", deep: {list: [{text: "{% if 1 %}x{% endif %}"}], "{{ 1 + 1 }}": 0}, digits: "12", count: 1,
			db_password: {secret: db}}}`))
		logs := s.logs("vars", "web1")
		require.Zero(t, code, "%+v\n%s", report, logs)
		assert.Contains(t, logs, "seen: {{ 6 * 7 }} {% if 1 %}x{% endif %} {{ 1 + 1 }} True 2")
		assert.Contains(t, logs, "has 21 letters")
		assert.NotContains(t, logs, "hidden-by-no-log")
		assert.NotContains(t, logs+s.stored(), secret)
	})
}

// Ansible's statistics show such a host as healthy.
func TestAHostThatAnotherHostsFailureCutShortHasNotSucceeded(t *testing.T) {
	const play = "- {hosts: %s, gather_facts: false, %s " +
		"tasks: [debug: {}, {fail: {}, when: inventory_hostname == '%s'}, debug: {}]}\n"
	healthy := fmt.Sprintf(play, "all", "", "nobody")
	forEachVersion(t, map[string]string{
		"hosts":      localHosts,
		"fatal.yml":  fmt.Sprintf(play, "db", "", "nobody") + fmt.Sprintf(play, "web", "any_errors_fatal: true,", "web1"),
		"budget.yml": fmt.Sprintf(play, "db", "", "nobody") + fmt.Sprintf(play, "web", "max_fail_percentage: 0,", "web1"),
		"serial.yml": healthy + fmt.Sprintf(play, "web", "serial: 1,", "web1"),
		"later.yml":  healthy + fmt.Sprintf(play, "web1", "", "web1") + fmt.Sprintf(play, "web", "", "nobody"),
	}, func(t *testing.T, s site) {
		plan, stages := "targets: {all: [web1, web2, db1]}\nstages:\n", []string{"fatal", "budget", "serial", "later"}
		for _, name := range stages {
			plan += fmt.Sprintf("- {name: %s, targets: all, action: ansible.playbook, ignore_errors: true, "+
				"with: {playbook: %[1]s.yml, together: true}}\n", name)
		}
		report, _ := s.Report("run", s.File(plan))
		rows := musterlab.Rows(report)
		for _, name := range stages {
			assert.Equal(t, "task_failed", rows[name+" web1"].Reason, name)
			assert.Equal(t, "playbook_stopped", rows[name+" web2"].Reason, name)
			assert.Equal(t, api.Succeeded, rows[name+" db1"].Status, "%s: %s", name, rows[name+" db1"].Message)
		}
	})
}

// Ansible asks one host whether to end a play, and ends it for all.
func TestAHostWhosePlayAnotherHostEndedHasNotSucceeded(t *testing.T) {
	forEachVersion(t, map[string]string{"hosts": "h[1:8] ansible_connection=local", "end.yml": `
- {hosts: all, gather_facts: false, tasks: [debug: {}, {meta: end_play, when: inventory_hostname == 'h2'}]}
- hosts: h1:h2:h3
  gather_facts: false
  tasks: [{meta: end_play, when: inventory_hostname != 'h2'}, fail: {}]
- hosts: h4:h5
  gather_facts: false
  tasks: [{block: [{fail: {}, when: inventory_hostname == 'h5'}], rescue: [meta: end_play]}, fail: {}]
- hosts: h6:h7:h8
  gather_facts: false
  serial: 1
  tasks: [{ansible.builtin.meta: end_play, when: inventory_hostname != 'h8'}, fail: {}]
`}, func(t *testing.T, s site) {
		report, _ := s.Report("run", s.plan("all", "{playbook: end.yml, together: true}"))
		rows := musterlab.Rows(report)
		for _, host := range []string{"h1", "h3", "h5", "h6", "h7"} {
			assert.Equal(t, api.Succeeded, rows["do "+host].Status, "%s: %s", host, rows["do "+host].Message)
		}
		for _, host := range []string{"h2", "h4", "h8"} {
			assert.Equal(t, "playbook_stopped", rows["do "+host].Reason, host)
		}
	})
}

func TestATaskThatFailsAfterAChangeCountsAsAChange(t *testing.T) {
	t.Parallel()
	s := newSite(t, "ansible", map[string]string{"hosts": localHosts, "site.yml": `
- hosts: web
  gather_facts: false
  tasks:
    - {block: [{name: Rescued, fail: {}, changed_when: true}], rescue: [debug: {}]}
    - {name: Ignored, fail: {}, changed_when: true, ignore_errors: true}
    - {name: Unchanged, fail: {}, ignore_errors: true}
`})
	report, code := s.Report("run", s.plan("web1", "{playbook: site.yml}"))
	require.Zero(t, code, "%+v", report)
	assert.Equal(t, map[string]any{"tasks": []any{"Rescued", "Ignored"}}, musterlab.Rows(report)["do web1"].Changes)
}

// lost is an action that changes its host, and then cannot reach it.
const lost = `
from ansible.plugins.action import ActionBase

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        return {"changed": True, "unreachable": True, "msg": "gone"}
`

func TestTasksThatAnsibleReportsInUnusualWays(t *testing.T) {
	forEachVersion(t, map[string]string{"hosts": localHosts, "action_plugins/lost.py": lost, "site.yml": `
- {hosts: web, gather_facts: false, tasks: [{name: Has one event for all hosts, pause: {seconds: 1}}]}
- hosts: db
  gather_facts: false
  tasks: [{block: [{name: Fatal, fail: {}}], always: [{name: Ignored, lost: {}, ignore_unreachable: true}]}]
`}, func(t *testing.T, s site) {
		report, _ := s.Report("run", s.plan("all", "{playbook: site.yml, together: true}"))
		rows := musterlab.Rows(report)
		assert.Equal(t, api.Succeeded, rows["do web1"].Status, rows["do web1"].Message)
		assert.Equal(t, api.Succeeded, rows["do web2"].Status, rows["do web2"].Message)
		assert.Contains(t, rows["do db1"].Message, `the task "Fatal" failed`)
		assert.Equal(t, map[string]any{"tasks": []any{"Ignored"}}, rows["do db1"].Changes)
	})
}

func TestAMissingRoleIsAnErrorOfThePlaybook(t *testing.T) {
	t.Parallel()
	s := newSite(t, "ansible", map[string]string{"hosts": localHosts, "site.yml": "- {hosts: web, roles: [absent]}"})
	report, _ := s.Report("run", "--id", "broken", s.plan("web1", "{playbook: site.yml}"))
	assert.Equal(t, "playbook_error", musterlab.Rows(report)["do web1"].Reason)
	assert.Contains(t, s.logs("broken", "web1"), "'absent' was not found")
}

func TestAMisspeltTagIsNoSuccess(t *testing.T) {
	t.Parallel()
	s := newSite(t, "ansible", map[string]string{"hosts": localHosts, "site.yml": `
- {hosts: all, gather_facts: false, tasks: [{debug: {}, tags: always}]}
- {hosts: web, gather_facts: false, tags: config, tasks: [debug: {}]}
- {hosts: db, gather_facts: false, tags: cnofig, tasks: [debug: {}]}
`})
	report, _ := s.Report("run", s.plan("web1:db1", "{playbook: site.yml, tags: [config]}"))
	assert.Equal(t, api.Succeeded, musterlab.Rows(report)["do web1"].Status)
	assert.Equal(t, "unmatched", musterlab.Rows(report)["do db1"].Reason)
}

// linger is an action whose worker stays a while after it has sent its result, as any worker may on a busy machine.
const linger = `
import time
from ansible.executor.process import worker
from ansible.plugins.action import ActionBase

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        queue = worker.current_worker._final_q
        put = queue.put
        queue.put = lambda result: (put(result), time.sleep(0.5))
        return {}
`

func TestAWorkerThatOutlivesItsPlayDoesNotHangThePlaybook(t *testing.T) {
	t.Parallel()
	s := newSite(t, "ansible", map[string]string{"hosts": localHosts, "action_plugins/linger.py": linger, "site.yml": `
- {hosts: web, gather_facts: false, tasks: [debug: {}, debug: {}, linger: {}]}
- {hosts: web, gather_facts: false, tasks: [debug: {}, debug: {}]}
`})
	report, code := s.Report("run", s.plan("web1", "{playbook: site.yml}"), "--set", "timeout=1m")
	assert.Zero(t, code, "%+v", report)
}

// hang has a worker for each host. Each starts a command that notes its own id and its worker's, and then hangs.
const hang = `
- hosts: web
  gather_facts: false
  tasks: [{name: Hang, raw: "echo $$ $PPID >>{{ playbook_dir }}/pids; exec sleep 300", loop: [1, 2]}]
`

func TestCancelNowEndsAnsibleAndItsWorkersAndLeavesNoTemporaryFiles(t *testing.T) {
	forEachVersion(t, map[string]string{"hosts": localHosts, "hang.yml": hang}, func(t *testing.T, s site) {
		temp := t.TempDir()
		s.Shell = s.With("ANSIBLE_LOCAL_TEMP=" + temp)
		run := s.Start("muster", "run", "--id", "hang", s.plan("web", "{playbook: hang.yml, together: true}"))
		var pids []string
		require.Eventually(t, func() bool {
			text, _ := os.ReadFile(filepath.Join(s.dir, "pids"))
			pids = strings.Fields(string(text))
			return len(pids) == 4 || run.Ended()
		}, 2*time.Minute, 20*time.Millisecond)
		require.Len(t, pids, 4)
		s.Run("muster", "cancel", "hang", "--now")
		assert.Equal(t, 1, run.Wait())
		report, _ := s.Report("status", "hang")
		assert.Contains(t, musterlab.Rows(report)["do web1"].Message, `muster ended the playbook at the task "Hang"`)
		for _, pid := range pids {
			assert.Eventually(t, func() bool {
				line, _ := os.ReadFile("/proc/" + pid + "/cmdline")
				return len(line) == 0
			}, time.Minute, 20*time.Millisecond)
		}
		left, _ := os.ReadDir(temp)
		assert.Empty(t, left)
	})
}
