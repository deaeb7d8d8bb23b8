package cli_test

import (
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/cli"
	"github.com/muster-fleet/muster/internal/backend/maas"
)

// onTerminal runs muster on a terminal, at which the user has typed the answer. The command's err holds what the terminal shows.
func (u *user) onTerminal(answer string, args ...string) *command {
	screen, terminal, err := pty.Open()
	require.NoError(u.t, err)
	defer screen.Close()
	_, err = screen.WriteString(answer)
	require.NoError(u.t, err)
	c := &command{t: u.t, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		_, _ = io.Copy(&c.err, screen) // it ends with an error when the terminal is closed
	}()
	c.code = cli.Run(u.t.Context(), args, cli.IO{In: terminal, Out: &c.out, Err: terminal, LookupEnv: lookUpIn(u.env)})
	require.NoError(u.t, terminal.Close())
	<-c.done
	return c
}

func TestATerminalIsAskedBeforeMachinesAreReleased(t *testing.T) {
	t.Parallel()
	const question = "Go on? [y/N]"
	u := newUser(t)
	sim := u.newMAAS(maas.Deployed, "a", "b", "c")
	plan := u.file("targets: {all: {maas: {pool: lab}}}\nstages: [{name: wipe, action: maas.release, targets: all}]")
	for _, no := range []string{"\n", "no\n", "\x04"} {
		u.onTerminal(no, "run", plan, "--id", "job", "--limit", "!c*").exits(2).
			says("Stage wipe will release 2 machines: a.maas, b.maas").says("nothing was started")
	}
	assert.Empty(t, u.runs())
	record, _ := sim.Record("a")
	assert.Equal(t, maas.Deployed, record.Status)

	assert.NotContains(t, u.onTerminal("", "run", plan, "--check").exits(0).err.String(), question)
	u.onTerminal("Y\n", "run", plan, "--id", "job", "--limit", "a.*").exits(0).says(question)
	assert.NotContains(t, u.onTerminal("", "run", plan, "--id", "job", "--limit", "a.*").exits(0).err.String(), question)
	u.onTerminal("n\n", "retry", "job", "--from", "wipe", "--limit", "a.*").exits(2).says("will release 1 machine: a.maas")
	asked := u.onTerminal("y\n", "retry", "job", "--from", "wipe", "--limit", "a.*").exits(0).err.String()
	assert.Equal(t, 1, strings.Count(asked, question))

	assert.NotContains(t, u.onTerminal("", "run", plan, "--yes", "--limit", "b*").exits(0).err.String(), question)
	u.exits(0, "run", plan, "--limit", "c*") // with no terminal
	record, _ = sim.Record("c")
	assert.Equal(t, maas.Ready, record.Status)
}

func TestOnlyVMsThatLoseTheirDisksAreCounted(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.env["MUSTER_LIBVIRT_URI"] = "qemu+unix:///system?socket=" + filepath.Join(t.TempDir(), "none")
	u.onTerminal("n\n", "run", u.file(`
targets: {all: [{name: "vm[1:7]", parent: kvm01}, {name: kept, parent: kvm01, with: {gone: {keep_volumes: true}}}]}
stages: [{name: gone, action: vm.absent, targets: all, ignore: vm1}]`)).exits(2).says("Stage gone will delete the disks of 6 VMs: vm2,")
}
