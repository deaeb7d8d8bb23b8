package kvmprovisioner_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	asBefore = "running with 1 vCPU, 4096 MiB, disks of 8 and 10 GiB"
	asLarger = "running with 2 vCPU, 8192 MiB, disks of 20 and 30 GiB"
)

var restarted = virtsim.Count{Defined: 1, Started: 2}

func disks(system, data string) []with {
	return []with{{"size": system}, {"name": "data", "size": data}}
}

func larger(changes with) bustest.Try {
	params := with{"cpu": 2, "memory": "8GiB", "disks": disks("20GiB", "30GiB"), "resize": true}
	maps.Copy(params, changes)
	return vm("ctl01", params)
}

// withSmallVM makes ctl01, and leaves no worker running.
func (s *site) withSmallVM() *site {
	defer s.serve()()
	s.succeeds(vm("ctl01", with{"disks": disks("8GiB", "10GiB")}))
	return s
}

func (s *site) describe() string {
	live, err := s.connect().LiveDomain(s.t.Context(), "ctl01")
	require.NoError(s.t, err)
	stored, status, err := s.connect().Domain(s.t.Context(), "ctl01")
	require.NoError(s.t, err)
	require.Equal(s.t, stored, live)
	volumes := s.volumes()
	return fmt.Sprintf("%s with %d vCPU, %d MiB, disks of %d and %d GiB", status.State, live.CPUs, live.MemoryMiB,
		volumes["muster.ctl01.system.qcow2"].Capacity>>30, volumes["muster.ctl01.data.qcow2"].Capacity>>30)
}

func TestAVMIsResizedOnlyIfThePlanAsks(t *testing.T) {
	s := newSite(t).withSmallVM()
	s.serve()
	s.fails(larger(with{"resize": false}), api.ReasonMismatch, "not 30GiB; set resize: true to restart it with the new size")
	s.fails(larger(with{"resize": false, "vnc": true}), api.ReasonMismatch, "remove it with vm.absent")
	changes := with{
		"shutdown": "requested", "domain": "2 vCPU, 8GiB on kvm01", "disk system": "20GiB", "disk data": "30GiB",
		"state": "running",
	}
	check := larger(nil)
	check.Check = true
	assert.Equal(t, changes, s.succeeds(check).Changes)
	assert.Equal(t, asBefore, s.describe())

	assert.Equal(t, changes, s.succeeds(larger(nil)).Changes)
	assert.Equal(t, asLarger, s.describe())
	assert.Equal(t, api.Result{Status: api.Succeeded, Message: "running on kvm01"}, s.Do(larger(nil)))
	assert.Equal(t, restarted, s.Counts()["ctl01"])

	s.PowerOff("ctl01")
	smaller := s.succeeds(larger(with{"memory": "2GiB"}))
	assert.Equal(t, with{"domain": "2 vCPU, 2GiB on kvm01", "state": "running"}, smaller.Changes)
}

func TestAResizeThatCannotWorkShutsNothingDown(t *testing.T) {
	s := newSiteWith(t, &hypervisor.Resources{CPUs: []int{0, 1}, MemoryMiB: 12 << 10, Networks: []string{"default"}})
	s.withSmallVM().serve()
	s.succeeds(vm("neighbour", nil))
	s.fails(larger(with{"memory": "9GiB"}), "does_not_fit", "the VM keeps its size: kvm01 has 12GiB of memory, but its 2 VMs")
	s.fails(larger(with{"cpu": 3}), "does_not_fit", "2 CPUs, not 3")
	s.fails(larger(with{"disks": disks("20GiB", "9GiB")}), api.ReasonMismatch, "muster never shrinks a disk")
	s.fails(larger(with{"vnc": true}), api.ReasonMismatch, "differs from the plan: vnc is false, not true; remove")

	clone := hypervisor.Volume{Name: "clone", Backing: "muster.ctl01.data.qcow2"}
	_, err := s.connect().CreateVolume(t.Context(), virtsim.Pool, clone)
	require.NoError(t, err)
	s.fails(larger(nil), "volume_in_use", "depends on muster.ctl01.data.qcow2")
	assert.Equal(t, asBefore, s.describe())

	require.NoError(t, s.connect().DeleteVolume(t.Context(), virtsim.Pool, "muster.ctl01.data.qcow2"))
	require.NoError(t, s.connect().DeleteVolume(t.Context(), virtsim.Pool, "clone"))
	s.fails(larger(with{"accept": []string{"hardware"}}), "cannot_resize", "might not start again: disk data is not in")
	assert.Equal(t, once, s.Counts()["ctl01"])
}

func TestAnAcceptedLargerDiskKeepsItsSize(t *testing.T) {
	s := newSite(t).withSmallVM()
	s.serve()
	result := s.succeeds(larger(with{"disks": disks("20GiB", "9GiB"), "accept": []string{"hardware"}}))
	assert.Contains(t, result.Message, "drift: the size of disk data is 10GiB, not 9GiB")
	assert.Equal(t, "running with 2 vCPU, 8192 MiB, disks of 20 and 10 GiB", s.describe())
}

func TestAnotherToolsDomainIsNotResized(t *testing.T) {
	s := newSite(t)
	require.NoError(t, s.connect().Define(t.Context(), hypervisor.Domain{Name: "ctl01", CPUs: 1, MemoryMiB: 512}))
	s.serve()
	result := s.succeeds(larger(with{"accept": []string{"foreign", "hardware"}}))
	assert.Equal(t, with{"state": "running"}, result.Changes)
}

func TestAWorkerDiesAfterEachStepOfAResize(t *testing.T) {
	for writes := range int32(5) {
		t.Run(fmt.Sprint(writes+1), func(t *testing.T) {
			s := newSite(t).withSmallVM()
			assert.True(t, s.outlive(larger(nil), writes+1).Changed)
			assert.Equal(t, asLarger, s.describe())
			assert.Equal(t, restarted, s.Counts()["ctl01"])
		})
	}
}

func TestAStoppingRunFinishesAResize(t *testing.T) {
	for _, takeover := range []bool{false, true} {
		s := newSite(t).withSmallVM()
		s.Inject("ctl01", virtsim.IgnoresShutdown, virtsim.Always)
		stop := s.serve()
		try := larger(nil)
		try.Timeout = 1000 * time.Hour
		opened := s.Open(try)
		opened.Progress("to shut down")
		opened.Stop()
		if takeover {
			stop()
			s.serve()
		}
		s.succeeds(waitFor("ctl01", "running")) // tasks arrive in order, so the worker has now seen the stop
		s.Inject("ctl01", virtsim.IgnoresShutdown, 0)
		assert.Equal(t, api.Succeeded, opened.Result().Status)
		assert.Equal(t, asLarger, s.describe())
	}
}

func TestAWorkerThatTakesOverDoesNotAbandonAGuestThatIsShuttingDown(t *testing.T) {
	s := newSite(t).withSmallVM()
	s.Inject("ctl01", virtsim.IgnoresShutdown, virtsim.Always)
	stop := s.serve()
	try := larger(nil)
	try.Timeout = 1000 * time.Hour
	opened := s.Open(try)
	opened.Progress("to shut down")
	stop()
	clone := hypervisor.Volume{Name: "clone", Backing: "muster.ctl01.data.qcow2"}
	_, err := s.connect().CreateVolume(t.Context(), virtsim.Pool, clone)
	require.NoError(t, err)
	looks := make(chan struct{})
	s.cfg.Dial = func(ctx context.Context, host hypervisor.Host) (hypervisor.Conn, error) {
		conn, err := s.Dial(ctx, host)
		return scanCounter{conn, looks}, err
	}
	s.serve()
	<-looks
	<-looks // the first look found the clone, and did not end the try
	require.NoError(t, s.connect().DeleteVolume(t.Context(), virtsim.Pool, "clone"))
	s.Inject("ctl01", virtsim.IgnoresShutdown, 0)
	assert.Equal(t, api.Succeeded, opened.Result().Status)
	assert.Equal(t, asLarger, s.describe())
}

// scanCounter signals each call of FileUses, if the test is listening.
type scanCounter struct {
	hypervisor.Conn
	scans chan<- struct{}
}

func (c scanCounter) FileUses(ctx context.Context) ([]hypervisor.FileUse, error) {
	select {
	case c.scans <- struct{}{}:
	default:
	}
	return c.Conn.FileUses(ctx)
}

func TestAStoppingRunBeginsNoResize(t *testing.T) {
	s := newSite(t).withSmallVM()
	opened := s.Open(larger(nil))
	opened.Stop()
	s.serve()
	assert.Equal(t, api.Skipped, opened.Result().Status)
	assert.Equal(t, asBefore, s.describe())
}

func TestAGuestThatIgnoresThePowerButtonIsLeftRunning(t *testing.T) {
	s := newSite(t).withSmallVM()
	s.Inject("ctl01", virtsim.IgnoresShutdown, virtsim.Always)
	s.serve()
	try := larger(nil)
	try.Timeout = 10 * time.Minute
	opened := s.Open(try)
	assert.Equal(t, "shutdown_ignored", opened.Result().Reason)
	assert.Equal(t, asBefore, s.describe())

	s.PowerOff("ctl01") // the guest obeys at last
	mistaken := larger(with{"vnc": true})
	mistaken.Notes = opened.Notes()
	s.fails(mistaken, api.ReasonMismatch, "the VM was shut down, and runs again with 1 vCPU, 4GiB on kvm01: ")
	assert.Equal(t, asBefore, s.describe())

	s.PowerOff("ctl01")
	try.Notes, try.Timeout = opened.Notes(), -time.Minute // even a try that is out of time finishes
	s.succeeds(try)
	assert.Equal(t, asLarger, s.describe())
}

func TestAVMWhoseResizeFailsRunsAgainAsBefore(t *testing.T) {
	for step, want := range map[string]string{
		"Resize": asBefore, "GrowVolume": asBefore, "Start": "running with 1 vCPU, 4096 MiB, disks of 20 and 30 GiB",
	} {
		t.Run(step, func(t *testing.T) {
			s, refused := newSite(t).withSmallVM(), false
			s.cfg.Dial = intercept(s.Dial, func(_ hypervisor.Conn, call string, write func() error) error {
				if call != step || refused {
					return write()
				}
				refused = true
				return &hypervisor.Refusal{Message: "no room"}
			})
			s.serve()
			result := s.Do(larger(nil))
			assert.Equal(t, api.Failed, result.Status)
			assert.Equal(t, "the VM was shut down, and runs again with 1 vCPU, 4GiB on kvm01: kvm01: no room", result.Message)
			assert.Equal(t, want, s.describe())
		})
	}
}

func TestKeptDisksGrowIfThePlanAsks(t *testing.T) {
	s := newSite(t).withSmallVM()
	s.serve()
	s.succeeds(removal("ctl01", with{"keep_volumes": true}))
	s.fails(larger(with{"resize": false}), api.ReasonMismatch, "not 30GiB; set resize: true to grow them")
	s.fails(larger(with{"disks": disks("20GiB", "9GiB")}), api.ReasonMismatch, "muster never shrinks a disk")
	check := larger(nil)
	check.Check = true
	assert.Subset(t, s.succeeds(check).Changes, with{"disk system": "20GiB", "disk data": "30GiB"})
	s.succeeds(larger(nil))
	assert.Equal(t, asLarger, s.describe())
}

func TestAVMThatRunsAgainAsBeforeIsNotShutDownTwiceInATry(t *testing.T) {
	s, starts := newSite(t).withSmallVM(), 0
	s.cfg.Dial = intercept(s.Dial, func(_ hypervisor.Conn, call string, write func() error) error {
		if call != "Start" {
			return write()
		}
		switch starts++; starts {
		case 1:
			return &hypervisor.Refusal{Message: "no room"}
		case 2:
			return cmp.Or(write(), errors.New("the answer was lost"))
		}
		return write()
	})
	s.serve()
	s.fails(larger(nil), "cannot_resize", "runs again with its old size")
	assert.Equal(t, restarted, s.Counts()["ctl01"])
}
