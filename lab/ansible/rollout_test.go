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
	"github.com/muster-fleet/muster/lab/sshlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// newSSHSite returns a site whose group web has hosts with real SSH servers. more follows them in the inventory.
func newSSHSite(t *testing.T, names []string, more string, files map[string]string) (site, map[string]*sshlab.Host) {
	lab, hosts, inventory := sshlab.New(t), map[string]*sshlab.Host{}, "[web]\n"
	for _, name := range names {
		hosts[name] = lab.AddHost(name)
		inventory += fmt.Sprintf("%s ansible_host=%s\n", name, hosts[name].Address)
	}
	s := newSite(t, "ansible", files)
	s.write("hosts", inventory+more)
	s.write("group_vars/all.yml", "{ansible_python_interpreter: /usr/bin/python3, ansible_user: \"{{ 'o' ~ 'ps' }}\"}")
	s.write("ansible.cfg", "[ssh_connection]\npipelining = true\nusetty = false\nssh_args = -F "+lab.Config+"\n")
	// This configuration names the wrong user, so the ssh actions work only with the inventory's.
	s.write("ssh_config", fmt.Sprintf("User nobody\nIdentityFile %s\nUserKnownHostsFile %s\n", lab.Key, lab.KnownHosts))
	s.Shell = s.With("MUSTER_SSH_CONFIG=" + filepath.Join(s.dir, "ssh_config"))
	return s, hosts
}

const upgrade = `
- hosts: web
  gather_facts: false
  tasks:
    - name: Upgrade to {{ version }}
      shell: 'test ! -e /etc/broken || { echo "the disk is full" >&2; exit 1; }; echo "$VERSION" >>upgrades'
      environment: {VERSION: "{{ version }}"}
`

func TestAPlaybookRollsThroughABlockAndEachFailureHasItsOwnReason(t *testing.T) {
	t.Parallel()
	const more = "dead ansible_host=127.0.0.1 ansible_port=9\n[db]\ndb1 ansible_host=127.0.0.1 ansible_port=9\n"
	s, hosts := newSSHSite(t, []string{"web1", "web2", "web3"}, more, map[string]string{"upgrade.yml": upgrade})
	hosts["web2"].Write("/etc/broken", "")
	// The target web is no host, but has the name of a group.
	plan := s.File(`
targets: {hosts: {ansible: "web:db"}, stray: [web]}
stages:
  - name: roll
    targets: [hosts, stray]
    serial: [1, "100%"]
    stages:
      - {name: upgrade, action: ansible.playbook, with: {playbook: upgrade.yml, vars: {version: "2.10"}}}
      - {name: healthy, action: ssh.run, with: {command: [grep, "2.10", upgrades], read_only: true}}
`)
	report, code := s.Report("run", plan, "--id", "roll")
	require.Equal(t, 3, code, "%+v", report)
	rows := musterlab.Rows(report)
	for target, reason := range map[string]string{
		"web1": "", "web2": "task_failed", "web3": "", "dead": "unreachable", "db1": "unmatched", "web": "unmatched",
	} {
		assert.Equal(t, reason, rows["roll "+target].Reason, "%s: %s", target, rows["upgrade "+target].Message)
		assert.Equal(t, hosts[target] != nil, rows["upgrade "+target].Changed, target)
	}
	assert.Equal(t, `the task "Upgrade to {{ version }}" failed (upgrade.yml:5)`, rows["upgrade web2"].Message)
	assert.Equal(t, "Upgrade to {{ version }}", rows["upgrade web2"].Outputs["failed_task"])
	assert.Contains(t, s.logs("roll", "web2"), "the disk is full")
	assert.NotContains(t, s.logs("roll", "web3"), "the disk is full")
	assert.Contains(t, s.logs("roll", "dead"), "Connection refused")
	started, _ := filepath.Glob(filepath.Join(s.records, "*", "started"))
	assert.Len(t, started, 2, "each batch shares one process")

	require.NoError(t, os.Remove(hosts["web2"].Path("/etc/broken")))
	report, _ = s.Report("retry", "roll", "--limit", "web2")
	assert.Equal(t, api.Succeeded, musterlab.Rows(report)["roll web2"].Status)
	for _, host := range hosts {
		assert.Equal(t, "2.10\n", host.Read("/home/ops/upgrades"), host.Name)
	}
}

func TestAKilledMusterNeitherRepeatsThePlaybookNorLosesItsResult(t *testing.T) {
	t.Parallel()
	s, hosts := newSSHSite(t, []string{"web1"}, "", map[string]string{"slow.yml": `
- hosts: web
  gather_facts: false
  tasks: [{name: Migrate, shell: "echo ran >>runs; until test -e /etc/go; do sleep 0.1; done"}]
`})
	args := []string{"run", s.plan("web", "{playbook: slow.yml}"), "--id", "slow"}
	first := s.Start("muster", args...)
	require.Eventually(t, func() bool {
		_, err := os.Stat(hosts["web1"].Path("/home/ops/runs"))
		return err == nil || first.Ended()
	}, 2*time.Minute, 20*time.Millisecond)
	require.False(t, first.Ended())
	first.Kill()

	hosts["web1"].Write("/etc/go", "")
	report, code := s.Report(args...)
	require.Zero(t, code, "%+v", report)
	assert.True(t, musterlab.Rows(report)["do web1"].Changed)
	assert.Equal(t, "ran\n", hosts["web1"].Read("/home/ops/runs"))
	assert.Contains(t, s.logs("slow", "web1"), "changed: Migrate")
}

func TestACheckShowsEachHostsDiffAndChangesNothing(t *testing.T) {
	t.Parallel()
	s, hosts := newSSHSite(t, []string{"web1", "web2"}, "", map[string]string{"motd.yml": `
- hosts: web
  gather_facts: false
  tasks: [{name: Greet, lineinfile: {path: /etc/motd, line: welcome}}]
`})
	hosts["web1"].Write("/etc/motd", "old\n")
	hosts["web2"].Write("/etc/motd", "welcome\n")
	report, code := s.Report("run", s.plan("web", "{playbook: motd.yml}"), "--id", "check", "--check")
	require.Zero(t, code, "%+v", report)
	rows := musterlab.Rows(report)
	assert.Equal(t, map[string]any{"tasks": []any{"Greet"}}, rows["do web1"].Changes)
	assert.False(t, rows["do web2"].Changed)
	assert.Contains(t, s.logs("check", "web1"), " old\n+welcome\n")
	assert.Equal(t, "old\n", hosts["web1"].Read("/etc/motd"))
}

func TestTogetherWaitsForTheSlowestTargetAndRunsOnce(t *testing.T) {
	t.Parallel()
	s, hosts := newSSHSite(t, []string{"web1", "web2"}, "", map[string]string{"cluster.yml": `
- hosts: web
  gather_facts: false
  tasks: [{name: Elect, run_once: true, raw: "echo {{ ansible_play_hosts | join(' ') }} >>members"}]
`})
	hosts["web2"].Write("/etc/slow", "")
	report, code := s.Report("run", s.File(`
targets: {web: {ansible: web}}
stages:
  - {name: prepare, targets: web, action: ssh.run, with: {script: "test ! -e /etc/slow || sleep 4"}}
  - {name: join, targets: web, action: ansible.playbook, with: {playbook: cluster.yml, together: true}}
`))
	require.Zero(t, code, "%+v", report)
	assert.Equal(t, "web1 web2", strings.TrimSpace(hosts["web1"].Read("/home/ops/members")))
	assert.NoFileExists(t, hosts["web2"].Path("/home/ops/members"))
}
