package kvmprovisioner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

func waitFor(name, state string) bustest.Try {
	return bustest.Try{Action: spec.Wait.Action(), Target: name, Parent: "kvm01", With: with{"state": state}}
}

// The fake clock never advances, so the worker never polls. Only a libvirt event can end a wait.
func TestEventsEndAWait(t *testing.T) {
	s := newSite(t)
	clock := clockwork.NewFakeClock()
	s.Clock, s.cfg.Worker.Clock = clock, clock
	s.serve()
	for _, state := range []hypervisor.State{hypervisor.Stopped, hypervisor.Running, hypervisor.Paused, hypervisor.Undefined} {
		want := strings.Replace(string(state), "undefined", "absent", 1)
		opened := s.Open(waitFor("web01", want))
		// Wait until the try has set its three timers: for its deadline, its next poll and its progress report.
		require.NoError(t, clock.BlockUntilContext(t.Context(), 3))
		s.Set("kvm01", "web01", state)
		assert.Equal(t, api.Result{Status: api.Succeeded, Message: want + " on kvm01"}, opened.Result())
	}
}

func TestAWaitSeesWhatHappenedDuringAnOutage(t *testing.T) {
	s := newSite(t)
	s.serve()
	try := waitFor("web01", "running")
	try.Timeout = 10000 * time.Hour
	opened := s.Open(try)
	opened.Progress("still absent on kvm01")
	s.Inject("kvm01", virtsim.Unreachable, virtsim.Always)
	s.Set("kvm01", "web01", hypervisor.Running)
	s.Inject("kvm01", virtsim.Unreachable, 0)
	assert.Equal(t, api.Succeeded, opened.Result().Status)
}

func TestATimeoutShowsTheEndOfTheConsoleAsPlainText(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("ctl01", nil))
	s.PowerOff("ctl01")
	output := strings.Repeat("early\r\n", 1000) + "\x1b[2J\x1b[1;31mKernel\a panic\xff\x1b[0m\r\n\r\n"
	require.NoError(t, s.connect().Upload(t.Context(), virtsim.Pool, "muster.ctl01.console.log", strings.NewReader(output)))
	try := waitFor("ctl01", "running")
	try.Timeout, try.With["show_console"] = time.Minute, true
	s.fails(try, api.ReasonTimeout,
		"still stopped on kvm01 (its console ends: "+strings.Repeat("early | ", 9)+"Kernel  panic) after 1m")
}
