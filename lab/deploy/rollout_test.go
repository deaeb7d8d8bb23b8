package deploy_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/sshlab"
)

// rolloutPlan takes its targets from the test.
const rolloutPlan = `
stages:
  - name: roll
    targets: all
    max_unavailable: 1
    stages:
      - {name: patch, action: ssh.run, with: {become: true, script: echo 2 >/etc/version && record patched}}
      - {name: reboot, action: ssh.reboot, with: {become: true}}
      - {name: check, action: ssh.run, with: {script: record has version $(cat /etc/version)}}
targets:
  all:
`

// rollOut patches and reboots real SSH hosts, one at a time. muster sees only the machine's files, so it has nothing from
// the checkout, and no settings but those in ~/.ssh.
func (m *machine) rollOut(muster string) {
	t, lab, plan := m.t, sshlab.New(m.t), rolloutPlan
	hosts := []string{"a", "b", "c"}
	for _, name := range hosts {
		plan += fmt.Sprintf("    - {name: %s, address: %s}\n", name, lab.AddHost(name).Address)
	}
	m.copy(lab.Key)
	m.copy(lab.KnownHosts)
	m.run(`cd /root; mkdir -p .ssh; mv key .ssh/id_ed25519; mv known_hosts .ssh/; echo User ` + sshlab.User + ` >.ssh/config`)
	before := len(lab.Records())

	// The machine has only loopback, so muster stays in the test's network, where the hosts are.
	cmd := m.command("cd /root; cat >plan.yaml; " + muster + " run plan.yaml")
	cmd.Args = slices.DeleteFunc(cmd.Args, func(arg string) bool { return arg == "--net" })
	cmd.Stdin = strings.NewReader(plan)
	require.Zero(t, labtest.Start(t, cmd).Wait())

	var order, happened, expected []string
	for _, r := range lab.Records()[before:] {
		happened = append(happened, r.Host+" "+r.Event)
		if !slices.Contains(order, r.Host) {
			order = append(order, r.Host)
		}
	}
	for _, host := range order {
		for _, event := range []string{"patched", sshlab.Shutdown, sshlab.Boot, "has version 2"} {
			expected = append(expected, host+" "+event)
		}
	}
	assert.ElementsMatch(t, hosts, order)
	assert.Equal(t, expected, happened, "each host must be through before the next one is touched")
}
