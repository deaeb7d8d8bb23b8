package ssh_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/sshlab"
)

// runWithFewFiles runs a plan that must succeed, in a process that may have only 128 files open.
func (o operator) runWithFewFiles(plan string) {
	o.t.Helper()
	cmd := o.Command("muster", "run", plan)
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -n 128 && exec "$0" "$@"`}, cmd.Args...)
	muster := labtest.Start(o.t, cmd)
	require.Zero(o.t, muster.Wait())
	assert.NotContains(o.t, muster.Output(), "too many open files")
}

// assertNothingDropped checks that an sshd never had as many logins under way as its MaxStartups allows.
func assertNothingDropped(t *testing.T, host *sshlab.Host) {
	t.Helper()
	assert.NotContains(t, host.Log(), "MaxStartups")
	assert.NotContains(t, host.Log(), "drop connection")
}

func TestManyHostsBehindOneJumpHost(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	jump, fleet := o.lab.AddHost("jump"), o.lab.AddFleet("fleet", 150)
	o = o.withConfig("Host * !%s\nProxyJump %[1]s"+usual, jump.Address)

	o.runWithFewFiles(o.plan(strings.Join(fleet.Addresses, ", "),
		`action: ssh.run, with: {script: 'set -- $SSH_CONNECTION; echo "$1>$3" >>~/logins; sleep 1'}`))
	var expected []string
	for _, address := range fleet.Addresses {
		expected = append(expected, jump.Address+">"+address)
	}
	assert.ElementsMatch(t, expected, strings.Fields(fleet.Read("/home/ops/logins")))
	assertNothingDropped(t, jump)
}

func TestManyTargetsActOnOneHost(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	balancer := o.lab.AddHost("balancer")
	var targets []string
	for i := range 80 {
		targets = append(targets, fmt.Sprint("web", i))
	}

	o.runWithFewFiles(o.plan(strings.Join(targets, ", "),
		`action: ssh.run, with: {host: balancer, env: {NODE: "${{ target.name }}"}, script: 'echo "$NODE" >>~/drained'}`))
	assert.ElementsMatch(t, targets, strings.Fields(balancer.Read("/home/ops/drained")))
	assertNothingDropped(t, balancer)
}
