package ssh_test

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/sshlab"
)

// patchPlan takes its targets from the test. A host's script does not finish while the file /hold exists there.
const patchPlan = `
stages:
  - name: roll
    targets: all
    max_unavailable: {per: rack, max: 1}
    max_fail_percentage: 0
    stages:
      - name: patch
        action: ssh.run
        with:
          become: true
          script: |
            record patching
            while [ -e /hold ]; do sleep 0.1; done
            echo 2 >/etc/version
            record patched
      - {name: reboot, action: ssh.reboot, with: {become: true}}
      - {name: health, action: http.wait, with: {url: "http://${{ target.address }}` + sshlab.HealthPath + `"}}
targets:
  all:
`

// delayedReboot returns at once, and leaves the host up and healthy for three more seconds.
const delayedReboot = `{reboot: {command: [sh, -c, "record scheduled && shutdown -r +3"]}}`

// Each rack has the hosts a to d. The b and d hosts reboot after a delay, and r1b is a virtual machine.
func TestTwelveHostsArePatchedAndRebootedThroughTwoKills(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	lab, plan := o.lab, patchPlan
	hosts, expected := map[string]*sshlab.Host{}, map[string][]string{}
	for _, rack := range []string{"r1", "r2", "r3"} {
		for _, letter := range "abcd" {
			name, address, with := rack+string(letter), "", "{}"
			expected[name] = []string{sshlab.Boot, "patching", "patched", sshlab.Shutdown, sshlab.Boot, sshlab.Healthy}
			if name == "r1b" {
				address, with = lab.AddGuest(name), "{patch: {become: false}, reboot: {become: false}}"
			} else {
				hosts[name] = lab.AddHost(name)
				address = hosts[name].Address
				if letter == 'b' || letter == 'd' {
					with, expected[name] = delayedReboot, slices.Insert(expected[name], 3, "scheduled")
				}
			}
			plan += fmt.Sprintf("    - {name: %s, address: %s, labels: {rack: %s}, with: %s}\n", name, address, rack, with)
		}
	}
	for _, name := range []string{"r1a", "r2a", "r3a", "r2b"} {
		hosts[name].Write("/hold", "")
	}
	release := func(name string) { require.NoError(t, os.Remove(hosts[name].Path("/hold"))) }
	command := []string{"run", o.File(plan), "--id", "patch"}

	// The first kill comes while three scripts run. One ends while muster is down, and the others after it is back.
	muster := o.Start("muster", command...)
	for _, name := range []string{"r1a", "r2a", "r3a"} {
		lab.Await(name, "patching", 1)
	}
	muster.Kill()
	release("r1a")
	lab.Await("r1a", "patched", 1)
	muster = o.Start("muster", command...)
	lab.Await("r1a", sshlab.Shutdown, 1)
	release("r2a")
	release("r3a")

	// The second comes when the virtual machine has gone down, and r2b is about to.
	lab.Await("r2b", "patching", 1)
	lab.Await("r1b", sshlab.Shutdown, 1)
	release("r2b")
	lab.Await("r2b", "scheduled", 1)
	muster.Kill()
	interrupted, _ := o.Report("status", "patch")
	require.True(t, interrupted.Interrupted)

	report, code := o.Report(command...)
	require.Zero(t, code, "%+v", report)
	assert.Equal(t, 12, report.Stages[0].Succeeded)

	records := lab.Records()
	assert.Equal(t, expected, eventsByHost(records))
	assert.Equal(t, map[string]int{"r1": 1, "r2": 1, "r3": 1, "all": 3}, mostDown(records))
	for name, host := range hosts {
		assert.Equal(t, "2\n", host.Read("/etc/version"), name)
	}
}

// eventsByHost returns each host's events in order. Health checks that follow each other count as one. So do requests for a
// delayed reboot, which muster may repeat within one boot if it was killed before it had stored the first.
func eventsByHost(records []sshlab.Record) map[string][]string {
	events := map[string][]string{}
	for _, r := range records {
		events[r.Host] = slices.CompactFunc(append(events[r.Host], r.Event), func(a, b string) bool {
			return a == b && (a == sshlab.Healthy || a == "scheduled")
		})
	}
	return events
}

// mostDown returns the most hosts that were down at once, in each rack and in all. A host is down from the start of its
// script until it answers a health check in a later boot.
func mostDown(records []sshlab.Record) map[string]int {
	most, down, patchedIn := map[string]int{}, map[string]int{}, map[string]string{}
	for _, r := range records {
		change := 0
		switch bootID, isDown := patchedIn[r.Host]; {
		case r.Event == "patching":
			change, patchedIn[r.Host] = 1, r.BootID
		case r.Event == sshlab.Healthy && isDown && r.BootID != bootID:
			change = -1
			delete(patchedIn, r.Host)
		}
		for _, group := range []string{r.Host[:2], "all"} {
			down[group] += change
			most[group] = max(most[group], down[group])
		}
	}
	return most
}
