package hypervisortest

import (
	"context"
	"slices"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// domain creates a disk, and returns the definition of a small domain that uses the disk.
func (f fixture) domain(name string) hypervisor.Domain {
	return hypervisor.Domain{
		Name: name, UUID: uuid.NewString(), CPUs: 1, MemoryMiB: 32,
		Disks: []hypervisor.Disk{{Path: f.create(blankVolume(name + ".disk")).Path, Format: hypervisor.Qcow2, Bus: "virtio"}},
	}
}

// assertDomain asserts that the hypervisor has a domain with this definition and status.
func (f fixture) assertDomain(want hypervisor.Domain, status hypervisor.Status) {
	f.Helper()
	got, gotStatus, err := f.conn.Domain(f.ctx, want.Name)
	require.NoError(f, err)
	assert.Contains(f, got.Machine, want.Machine)
	got.Machine = want.Machine
	if want.CPUMode == "" {
		got.CPUMode = "" // the hypervisor picked the mode
	}
	assert.Equal(f, want, got)
	assert.Equal(f, status, gotStatus)
}

// nextChange returns the domain's next event whose state differs from known.
func (f fixture) nextChange(events <-chan hypervisor.Event, name string, known hypervisor.State) hypervisor.Event {
	f.Helper()
	for {
		select {
		case event, open := <-events:
			require.True(f, open, "the connection was lost while waiting for an event")
			if event.Domain == name && event.State != known {
				return event
			}
		case <-f.ctx.Done():
			f.Fatalf("timed out waiting for an event in which domain %s leaves the state %q", name, known)
		}
	}
}

func domainReadsBack(f fixture) {
	d := f.domain("full")
	d.Mark, d.Fingerprint, d.CPUs, d.CPUSet, d.CPUMode = "suite", "00:ff", 2, "0-2,4", "host-passthrough"
	d.Parent, d.Disks[0].Backing, d.Disks[0].BackingFormat = "kvm01", "/no/such/base", hypervisor.Raw
	d.HostKey, d.OldLeases = "ssh-ed25519 AAAA+/=", "192.0.2.1@17 2001:db8::1@0"
	d.Machine, d.EFI, d.VNC, d.ConsoleLog = "q35", true, true, "/no/such/log"
	d.RNG = hypervisor.RNG{Backend: "/dev/random", Bytes: 1234, PeriodMS: 2000}
	d.Disks = append(d.Disks,
		hypervisor.Disk{Path: "/no/such/seed", Format: hypervisor.Raw, Bus: "virtio", ReadOnly: true},
		hypervisor.Disk{Path: "/no/such/first", Format: hypervisor.Raw, Bus: "scsi"},
		hypervisor.Disk{Path: "/no/such/second", Format: hypervisor.Qcow2, Bus: "sata"})
	d.NICs = []hypervisor.NIC{
		{Bridge: "br-none", Model: "e1000", MAC: "52:54:00:00:00:02", OpenVSwitch: true},
		{Network: "default", Model: "virtio", MAC: "52:54:00:00:00:01"},
	}
	require.NoError(f, f.conn.Define(f.ctx, d))
	f.assertDomain(d, hypervisor.Status{State: hypervisor.Stopped})

	other := d
	other.CPUs = 3
	assert.ErrorIs(f, f.conn.Define(f.ctx, other), hypervisor.ErrExists)
	for _, on := range []bool{true, false} {
		require.NoError(f, f.conn.SetAutostart(f.ctx, d.Name, on))
		f.assertDomain(d, hypervisor.Status{State: hypervisor.Stopped, Autostart: on})
	}
	require.NoError(f, f.conn.Undefine(f.ctx, d.Name))

	d = f.domain("loaded")
	d.EFI, d.Loader = true, "/usr/share/OVMF/OVMF_CODE.fd"
	require.NoError(f, f.conn.Define(f.ctx, d))
	f.assertDomain(d, hypervisor.Status{State: hypervisor.Stopped})
}

func domainLifecycle(f fixture) {
	d := f.domain("passing")
	_, events, err := f.connect().Watch(f.ctx)
	require.NoError(f, err)
	isListed := func() bool {
		all, err := f.conn.AllDomains(f.ctx)
		require.NoError(f, err)
		return slices.ContainsFunc(all, func(other hypervisor.Domain) bool {
			return other.Name == d.Name && slices.Equal(other.Disks, d.Disks)
		})
	}
	require.NoError(f, f.conn.Define(f.ctx, d))
	assert.Equal(f, hypervisor.Defined, f.nextChange(events, d.Name, "").State)
	assert.True(f, isListed())

	require.NoError(f, f.conn.Start(f.ctx, d.Name))
	assert.Equal(f, hypervisor.Running, f.nextChange(events, d.Name, "").State)
	for range 2 {
		require.NoError(f, f.conn.Stop(f.ctx, d.Name))
		state, err := f.conn.State(f.ctx, d.Name)
		require.NoError(f, err)
		assert.Equal(f, hypervisor.Stopped, state)
	}
	assert.Equal(f, hypervisor.Stopped, f.nextChange(events, d.Name, hypervisor.Running).State)

	require.NoError(f, f.conn.Undefine(f.ctx, d.Name))
	assert.Equal(f, hypervisor.Undefined, f.nextChange(events, d.Name, hypervisor.Stopped).State)
	assert.False(f, isListed())
	f.volume("passing.disk")
}

func usageIsReported(f fixture) {
	d, clone := f.domain("busy"), blankVolume("busy.clone")
	clone.Backing, clone.BackingFormat = "busy.disk", hypervisor.Qcow2
	clone = f.create(clone)
	require.NoError(f, f.conn.Define(f.ctx, d))
	uses, err := f.conn.FileUses(f.ctx)
	require.NoError(f, err)
	disk := d.Disks[0].Path
	assert.Subset(f, uses, []hypervisor.FileUse{{File: disk, Domain: d.Name}, {File: disk, Overlay: clone.Path}})

	assertUsage := func(state hypervisor.State, locked bool, memoryMiB uint) {
		states, err := f.conn.States(f.ctx)
		require.NoError(f, err)
		assert.Equal(f, state, states[d.Name])
		isLocked, err := f.conn.Locked(f.ctx, f.Pool, "busy.disk")
		require.NoError(f, err)
		assert.Equal(f, locked, isLocked)
		memory, err := f.conn.MemoryInUse(f.ctx)
		require.NoError(f, err)
		assert.Equal(f, memoryMiB, memory[d.Name])
	}
	assertUsage(hypervisor.Stopped, false, 0)
	assert.EqualValues(f, gib, f.volume("busy.disk").Capacity)
	require.NoError(f, f.conn.Start(f.ctx, d.Name))
	assertUsage(hypervisor.Running, true, d.MemoryMiB)
	running, err := f.conn.LiveDomain(f.ctx, d.Name)
	require.NoError(f, err)
	assert.Equal(f, d.Disks, running.Disks)
	require.NoError(f, f.conn.Stop(f.ctx, d.Name))
}

func domainIsResized(f fixture) {
	d, size := f.domain("growing"), hypervisor.Size{CPUs: 2, MemoryMiB: 48}
	d.Mark, d.CPUSet = "suite", "0"
	require.NoError(f, f.conn.Define(f.ctx, d))
	f.requireRefusal(f.conn.Shutdown(f.ctx, d.Name))
	obstacles, err := f.conn.ResizeObstacles(f.ctx, d.Name, size)
	require.NoError(f, err)
	assert.Zero(f, obstacles)

	require.NoError(f, f.conn.Start(f.ctx, d.Name))
	require.NoError(f, f.conn.Resize(f.ctx, d.Name, size))
	running, err := f.conn.LiveDomain(f.ctx, d.Name)
	require.NoError(f, err)
	assert.Equal(f, d.Size(), running.Size())
	f.requireRefusal(f.conn.GrowVolume(f.ctx, f.Pool, "growing.disk", 2*gib))

	require.NoError(f, f.conn.Stop(f.ctx, d.Name))
	d.CPUs, d.MemoryMiB = size.CPUs, size.MemoryMiB
	f.assertDomain(d, hypervisor.Status{State: hypervisor.Stopped})
	for range 2 {
		require.NoError(f, f.conn.GrowVolume(f.ctx, f.Pool, "growing.disk", 2*gib))
	}
	f.requireRefusal(f.conn.GrowVolume(f.ctx, f.Pool, "growing.disk", gib))
	assert.EqualValues(f, 2*gib, f.volume("growing.disk").Capacity)
}

func idleGuestHasNoAddress(f fixture) {
	d, nic := f.domain("silent"), hypervisor.NIC{Network: "default", Model: "virtio", MAC: "52:54:00:00:00:03"}
	d.NICs = []hypervisor.NIC{nic}
	require.NoError(f, f.conn.Define(f.ctx, d))
	require.NoError(f, f.conn.Start(f.ctx, d.Name))
	leases, err := f.conn.Leases(f.ctx, nic)
	require.NoError(f, err)
	reported, err := f.conn.AgentAddresses(f.ctx, d.Name, nic)
	require.NoError(f, err)
	seen, err := f.conn.ARPAddresses(f.ctx, d.Name, nic)
	require.NoError(f, err)
	assert.Empty(f, leases)
	assert.Empty(f, slices.Concat(reported, seen))
	require.NoError(f, f.conn.Stop(f.ctx, d.Name))
}

func resourcesAreReported(f fixture) {
	r, err := f.conn.Resources(f.ctx, f.Pool)
	require.NoError(f, err)
	assert.Contains(f, r.CPUs, 0)
	assert.Greater(f, r.MemoryMiB, uint(256))
	assert.Subset(f, r.Machines, []string{"pc", "q35"})
	assert.Equal(f, []string{"default"}, r.Networks)
	assert.True(f, r.EFI)
	assert.True(f, r.LogsToPool)
	assert.Positive(f, r.PoolFree)
	_, err = f.conn.Resources(f.ctx, "no-such-pool")
	f.requireRefusal(err)
}

func namesAreNotInterpreted(f fixture) {
	d := f.domain(`<a b="c">&amp;`)
	d.Mark = `"><x>&`
	require.NoError(f, f.conn.Define(f.ctx, d))
	f.assertDomain(d, hypervisor.Status{State: hypervisor.Stopped})

	d.Name, d.UUID = "../outside", uuid.NewString()
	f.requireRefusal(f.conn.Define(f.ctx, d))
	_, err := f.conn.CreateVolume(f.ctx, f.Pool, blankVolume("../outside"))
	f.requireRefusal(err)
}

func startsAndStopsAreSeen(f fixture) {
	d := f.domain("lively")
	_, events, err := f.connect().Watch(f.ctx)
	require.NoError(f, err)
	require.NoError(f, f.conn.Define(f.ctx, d))
	assert.Equal(f, hypervisor.Defined, f.nextChange(events, d.Name, "").State)
	states, _, err := f.connect().Watch(f.ctx)
	require.NoError(f, err)
	assert.Equal(f, hypervisor.Stopped, states[d.Name])

	require.NoError(f, f.conn.Start(f.ctx, d.Name))
	f.assertDomain(d, hypervisor.Status{State: hypervisor.Running})
	started := hypervisor.Event{Domain: d.Name, State: hypervisor.Running}
	assert.Equal(f, started, f.nextChange(events, d.Name, hypervisor.Stopped))
	f.requireRefusal(f.conn.Start(f.ctx, d.Name))
	states, _, err = f.connect().Watch(f.ctx)
	require.NoError(f, err)
	assert.Equal(f, hypervisor.Running, states[d.Name])

	f.PowerOff(d.Name)
	stopped := hypervisor.Event{Domain: d.Name, State: hypervisor.Stopped, Reason: "destroyed"}
	assert.Equal(f, stopped, f.nextChange(events, d.Name, hypervisor.Running))
}

func missingDiskRefusesStart(f fixture) {
	d := f.domain("diskless")
	require.NoError(f, f.conn.Define(f.ctx, d))
	require.NoError(f, f.conn.DeleteVolume(f.ctx, f.Pool, "diskless.disk"))
	f.requireRefusal(f.conn.Start(f.ctx, d.Name))
	f.assertDomain(d, hypervisor.Status{State: hypervisor.Stopped})
}

func abortedCallIsNoRefusal(f fixture) {
	cancelled, cancel := context.WithCancel(f.ctx)
	cancel()
	_, _, err := f.conn.Domain(cancelled, "missing")
	f.requireNoAnswer(err)

	_, events, err := f.conn.Watch(f.ctx)
	require.NoError(f, err)
	f.conn.Close()
	_, _, err = f.conn.Domain(f.ctx, "missing")
	f.requireNoAnswer(err)
	for open := true; open; {
		select {
		case _, open = <-events:
		case <-f.ctx.Done():
			f.Fatal("the event channel is still open after the connection was closed")
		}
	}
}
