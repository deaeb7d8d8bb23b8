package kvmprovisioner_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

const imageURL = "https://images.example/noble.img"

var once = virtsim.Count{Defined: 1, Started: 1}

type with = map[string]any

// site is the test fixture: a message bus and simulated hypervisors. Make any changes to cfg before calling serve.
type site struct {
	*bustest.Bus
	*virtsim.Sim
	t   *testing.T
	cfg kvmprovisioner.Config
}

func newSite(t *testing.T) *site { return newSiteWith(t, nil) }

func newSiteWith(t *testing.T, resources *hypervisor.Resources) *site {
	b := bustest.Start(t)
	sim := virtsim.New(virtsim.Config{Clock: b.Clock, Resources: resources})
	t.Cleanup(sim.Close)
	return &site{b, sim, t, kvmprovisioner.Config{
		Worker: b.Worker(), Dial: sim.Dial, HTTPClient: sim.HTTPClient(),
		Resolves: func(_ context.Context, name string) bool { return strings.HasSuffix(name, ".example") },
	}}
}

func (s *site) serve() (stop func()) {
	cfg := s.cfg
	return s.Go(func(ctx context.Context) error { return kvmprovisioner.Run(ctx, cfg) })
}

func (s *site) succeeds(try bustest.Try) api.Result {
	s.t.Helper()
	result := s.Do(try)
	require.Equal(s.t, api.Succeeded, result.Status, result.Message)
	return result
}

func (s *site) fails(try bustest.Try, reason, message string) {
	s.t.Helper()
	result := s.Do(try)
	assert.Equal(s.t, api.Failed, result.Status)
	assert.Equal(s.t, reason, result.Reason)
	assert.Contains(s.t, result.Message, message)
}

// connect connects to kvm01.
func (s *site) connect() hypervisor.Conn {
	conn, err := s.Dial(s.t.Context(), hypervisor.Host{Name: "kvm01"})
	require.NoError(s.t, err)
	return conn
}

// volumes returns the volumes on kvm01, by name.
func (s *site) volumes() map[string]hypervisor.Volume {
	volumes, err := s.connect().Volumes(s.t.Context(), virtsim.Pool, "")
	require.NoError(s.t, err)
	byName := map[string]hypervisor.Volume{}
	for _, volume := range volumes {
		byName[volume.Name] = volume
	}
	return byName
}

func (s *site) volumeNames() []string { return slices.Sorted(maps.Keys(s.volumes())) }

// vm returns a vm.present try for a VM on kvm01.
func vm(name string, params with) bustest.Try {
	all := with{"memory": "4GiB"}
	maps.Copy(all, params)
	return bustest.Try{Action: spec.Present.Action(), Target: name, Parent: "kvm01", With: all}
}

func TestAVMIsMadeOnce(t *testing.T) {
	s := newSite(t)
	s.serve()
	try := vm("ctl01", with{
		"cpu": 2, "image": imageURL, "disks": []with{{}, {"name": "data", "size": "100GiB"}},
		"nics": []with{{"bridge": "br-mgmt"}, {"network": "default", "mac": "52:54:00:AA:BB:CC"}},
	})
	assert.Equal(t, with{
		"image": "fetched", "disk system": "8GiB", "disk data": "100GiB", "cloud_init": "written",
		"domain": "2 vCPU, 4GiB on kvm01", "autostart": true, "state": "running",
	}, s.succeeds(try).Changes)
	assert.Equal(t, api.Result{Status: api.Succeeded, Message: "running on kvm01"}, s.Do(try))
	assert.Equal(t, map[string]virtsim.Count{"ctl01": once}, s.Counts())

	domain, _, err := s.connect().Domain(t.Context(), "ctl01")
	require.NoError(t, err)
	assert.Equal(t, hypervisor.Domain{
		Name: "ctl01", UUID: "14033b42-645b-5cd8-aec6-69971373ca27", Mark: "muster", CPUs: 2, MemoryMiB: 4096,
		RNG: hypervisor.RNG{Backend: "/dev/urandom"}, ConsoleLog: "/var/lib/libvirt/images/muster.ctl01.console.log",
		Disks: []hypervisor.Disk{
			{Path: "/var/lib/libvirt/images/muster.ctl01.system.qcow2", Format: hypervisor.Qcow2, Bus: "virtio"},
			{Path: "/var/lib/libvirt/images/muster.ctl01.data.qcow2", Format: hypervisor.Qcow2, Bus: "virtio"},
			{Path: "/var/lib/libvirt/images/muster.ctl01.cloud-init.iso", Format: hypervisor.Raw, Bus: "virtio", ReadOnly: true},
		},
		NICs: []hypervisor.NIC{
			{Bridge: "br-mgmt", Model: "virtio", MAC: "52:88:69:dc:50:b5"},
			{Network: "default", Model: "virtio", MAC: "52:54:00:aa:bb:cc"},
		},
	}, domain)
	assert.Empty(t, s.volumes()["muster.ctl01.data.qcow2"].Backing)
}

func TestABlankVMHasNoCloudInitDisk(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("ctl01", nil))
	assert.Equal(t, []string{"muster.ctl01.console.log", "muster.ctl01.defined", "muster.ctl01.system.qcow2"}, s.volumeNames())
}

func TestCheckWritesNothing(t *testing.T) {
	s := newSite(t)
	s.serve()
	try := vm("ctl01", with{"image": imageURL})
	try.Check = true
	assert.Equal(t, with{"image": "to be fetched", "domain": "1 vCPU, 4GiB on kvm01"}, s.succeeds(try).Changes)
	assert.Empty(t, s.volumes())
	assert.Empty(t, s.Counts())

	s.succeeds(vm("ctl01", with{"image": imageURL}))
	assert.False(t, s.succeeds(try).Changed)
	next := try
	next.Target = "ctl02"
	assert.NotContains(t, s.succeeds(next).Changes, "image")
	s.PowerOff("ctl01")
	assert.Equal(t, with{"state": "running"}, s.succeeds(try).Changes)
	assert.Equal(t, once, s.Counts()["ctl01"])
}

func TestAnotherToolsDomainIsAtMostStarted(t *testing.T) {
	s := newSite(t)
	nics := []hypervisor.NIC{{Bridge: "br0", Model: "e1000"}}
	theirs := hypervisor.Domain{Name: "ctl01", CPUs: 4, MemoryMiB: 512, NICs: nics}
	require.NoError(t, s.connect().Define(t.Context(), theirs))
	s.serve()
	s.fails(vm("ctl01", nil), "not_made_by_muster", "set accept: [foreign]")
	result := s.succeeds(vm("ctl01", with{"image": imageURL, "accept": []string{"foreign", "hardware"}}))
	assert.Equal(t, with{"state": "running"}, result.Changes)
	assert.Equal(t, "running on kvm01; not made by muster; drift: cpu is 4, not 1; memory is 512MiB, not 4GiB; "+
		"the number of disks is 0, not 1; nic 1 is e1000 on br0, not virtio on default", result.Message)
	assert.Empty(t, s.volumes())
}

func TestARetryStartsTheSameDomain(t *testing.T) {
	s := newSite(t)
	s.Inject("ctl01", virtsim.FailsToStart, 1)
	s.serve()
	s.fails(vm("ctl01", nil), "start_failed", "kvm01: cannot set up guest memory")
	s.succeeds(vm("ctl01", nil))
	assert.Equal(t, once, s.Counts()["ctl01"])
}

func TestAGuestThatStopsAtOnceIsNotStartedForEver(t *testing.T) {
	s := newSite(t)
	s.cfg.Dial = intercept(s.Dial, func(_ hypervisor.Conn, call string, write func() error) error {
		if call == "Start" {
			defer s.PowerOff("ctl01")
			defer s.PowerOff("ctl02")
		}
		return write()
	})
	s.serve()
	s.fails(vm("ctl01", nil), "start_failed", "stopped again (its console is in the volume muster.ctl01.console.log)")
	s.fails(vm("ctl02", with{"show_console": true}), "start_failed", "(its console ends: ctl02 login: (simulated))")
	assert.Equal(t, once, s.Counts()["ctl01"])
}

func TestWhatCannotWorkFailsAtOnce(t *testing.T) {
	s := newSite(t)
	s.cfg.Pool = "fast"
	s.serve()
	s.fails(vm("ctl01", nil), "hypervisor_refused", `kvm01: there is no storage pool "fast"`)
	s.fails(vm("rack/ctl01", nil), api.ReasonInvalid, "no /")
	s.fails(vm(strings.Repeat("a", 201), nil), api.ReasonInvalid, "at most 200")
	err := kvmprovisioner.Run(t.Context(), kvmprovisioner.Config{})
	assert.ErrorContains(t, err, "the libvirt URI: expected a URI such as")
}

func TestAnUnreachableHypervisorIsAskedUntilTheDeadline(t *testing.T) {
	s := newSite(t)
	s.Inject("kvm01", virtsim.Unreachable, virtsim.Always)
	s.serve()
	try := vm("ctl01", nil)
	try.Timeout = time.Minute
	s.fails(try, api.ReasonUnreachable, "connect to kvm01: no route to host")

	s.Inject("kvm01", virtsim.Unreachable, 3)
	s.succeeds(vm("ctl01", nil))
}

func TestAFrozenHypervisorHoldsUpNoOther(t *testing.T) {
	s := newSite(t)
	frozen := make(chan struct{})
	s.cfg.Dial = func(ctx context.Context, host hypervisor.Host) (hypervisor.Conn, error) {
		if host.Name == "kvm01" {
			close(frozen)
			<-ctx.Done()
		}
		return s.Dial(ctx, host)
	}
	s.serve()
	s.Open(vm("ctl01", nil))
	<-frozen
	try := vm("ctl02", nil)
	try.Parent = "kvm02"
	assert.Equal(t, "running on kvm02", s.succeeds(try).Message)
}

func TestEventsWhenNoRunAsks(t *testing.T) {
	s := newSite(t)
	conn := s.connect()
	require.NoError(t, conn.Define(t.Context(), hypervisor.Domain{Name: "web01"}))
	s.cfg.Hypervisors = []string{"kvm01"}
	s.serve()
	next := func(what string) api.Fact { return s.Fact(api.NounVM, what, "web01") }
	assert.Equal(t, api.Fact{State: "stopped", Parent: "kvm01"}, next(api.WhatDown))

	require.NoError(t, conn.Start(t.Context(), "web01"))
	assert.Equal(t, api.Fact{State: "running", Previous: "stopped", Parent: "kvm01"}, next(api.WhatUp))
	s.PowerOff("web01")
	assert.Equal(t, api.Fact{State: "stopped", Previous: "running", Message: "destroyed", Parent: "kvm01"}, next(api.WhatDown))

	require.NoError(t, conn.Start(t.Context(), "web01"))
	next(api.WhatUp)
	s.Inject("kvm01", virtsim.Unreachable, virtsim.Always)
	s.PowerOff("web01")
	s.Inject("kvm01", virtsim.Unreachable, 0)
	assert.Equal(t, api.Fact{State: "stopped", Previous: "running", Parent: "kvm01"}, next(api.WhatDown), "missed, then read")
}

func TestTheDoctorTriesEachListedHypervisor(t *testing.T) {
	s := newSite(t)
	s.cfg.Hypervisors = []string{"kvm01=192.0.2.1", "kvm02"}
	var dialled sync.Map
	s.cfg.Dial = func(ctx context.Context, host hypervisor.Host) (hypervisor.Conn, error) {
		dialled.Store(host, true)
		return s.Dial(ctx, host)
	}
	s.serve()
	ask := func() (finding *api.Finding) {
		// Retry, because the request fails until the worker has acquired its lease and begun to serve.
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			var err error
			finding, err = bus.Request[api.Finding](t.Context(), s.Conn, api.DoctorSubject("kvm-provisioner"), struct{}{})
			assert.NoError(c, err)
		}, time.Minute, 10*time.Millisecond)
		return finding
	}
	const reached = "reached 2 hypervisors, with at least 1.0 TiB free in the pool default"
	assert.Equal(t, reached+"; kvm02 was dialled by name, so list it as kvm02=ADDRESS if your plans give it an address",
		ask().Message)
	s.succeeds(vm("ctl01", nil))
	_, byName := dialled.Load(hypervisor.Host{Name: "kvm01"})
	assert.False(t, byName, "the watch, the doctor and the run all dial the address in the settings")

	try := vm("ctl02", nil)
	try.Parent, try.ParentAddress = "kvm02", "192.0.2.2"
	s.succeeds(try)
	assert.Equal(t, reached, ask().Message)
	s.Inject("kvm02", virtsim.Unreachable, virtsim.Always)
	assert.Equal(t, &api.Finding{
		Service: "kvm-provisioner",
		Message: "connect to kvm02 at 192.0.2.2: no route to host (simulated); check MUSTER_LIBVIRT_URI",
	}, ask())
}
