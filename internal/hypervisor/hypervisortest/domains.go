package hypervisortest

import (
	"context"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/hypervisor"
)

// domain returns a small domain, whose disk it makes.
func (f fixture) domain(name string) hypervisor.Domain {
	return hypervisor.Domain{
		Name: name, UUID: uuid.NewString(), CPUs: 1, MemoryMiB: 32,
		Disks: []hypervisor.Disk{{Path: f.create(blank(name + ".disk")).Path, Format: hypervisor.Qcow2}},
	}
}

func (f fixture) holds(want hypervisor.Domain, status hypervisor.Status) {
	f.Helper()
	got, gotStatus, err := f.conn.Domain(f.ctx, want.Name)
	require.NoError(f, err)
	assert.Equal(f, want, got)
	assert.Equal(f, status, gotStatus)
}

// next returns the next event of a domain that is not in the state it was known to be in.
func (f fixture) next(events <-chan hypervisor.Event, name string, known hypervisor.State) hypervisor.Event {
	f.Helper()
	for {
		select {
		case event, open := <-events:
			require.True(f, open, "the connection was lost")
			if event.Domain == name && event.State != known {
				return event
			}
		case <-f.ctx.Done():
			f.Fatalf("no event says that %s is no longer %s", name, known)
		}
	}
}

func domainReadsBack(f fixture) {
	d := f.domain("full")
	d.Mark, d.CPUs = "suite", 2
	d.Disks = append(d.Disks, hypervisor.Disk{Path: "/no/such/file", Format: hypervisor.Raw, ReadOnly: true})
	d.NICs = []hypervisor.NIC{
		{Bridge: "br-none", Model: "e1000", MAC: "52:54:00:00:00:02"},
		{Network: "default", Model: "virtio", MAC: "52:54:00:00:00:01"},
	}
	require.NoError(f, f.conn.Define(f.ctx, d))
	f.holds(d, hypervisor.Status{State: hypervisor.Stopped})

	other := d
	other.CPUs = 3
	assert.ErrorIs(f, f.conn.Define(f.ctx, other), hypervisor.ErrExists)
	require.NoError(f, f.conn.Autostart(f.ctx, d.Name))
	f.holds(d, hypervisor.Status{State: hypervisor.Stopped, Autostart: true})
}

func namesStayText(f fixture) {
	d := f.domain(`<a b="c">&amp;`)
	d.Mark = `"><x>&`
	require.NoError(f, f.conn.Define(f.ctx, d))
	f.holds(d, hypervisor.Status{State: hypervisor.Stopped})

	d.Name, d.UUID = "../outside", uuid.NewString()
	f.refused(f.conn.Define(f.ctx, d))
	_, err := f.conn.CreateVolume(f.ctx, f.Pool, blank("../outside"))
	f.refused(err)
}

func startsAndStopsAreSeen(f fixture) {
	d := f.domain("lively")
	require.NoError(f, f.conn.Define(f.ctx, d))
	states, events, err := f.connect().Watch(f.ctx)
	require.NoError(f, err)
	assert.Equal(f, hypervisor.Stopped, states[d.Name])

	require.NoError(f, f.conn.Start(f.ctx, d.Name))
	f.holds(d, hypervisor.Status{State: hypervisor.Running})
	assert.Equal(f, hypervisor.Event{Domain: d.Name, State: hypervisor.Running}, f.next(events, d.Name, hypervisor.Stopped))
	f.refused(f.conn.Start(f.ctx, d.Name))
	states, _, err = f.connect().Watch(f.ctx)
	require.NoError(f, err)
	assert.Equal(f, hypervisor.Running, states[d.Name])

	f.PowerOff(d.Name)
	stopped := hypervisor.Event{Domain: d.Name, State: hypervisor.Stopped, Why: "destroyed"}
	assert.Equal(f, stopped, f.next(events, d.Name, hypervisor.Running))
}

func missingDiskRefusesStart(f fixture) {
	d := f.domain("diskless")
	require.NoError(f, f.conn.Define(f.ctx, d))
	require.NoError(f, f.conn.DeleteVolume(f.ctx, f.Pool, "diskless.disk"))
	f.refused(f.conn.Start(f.ctx, d.Name))
	f.holds(d, hypervisor.Status{State: hypervisor.Stopped})
}

func cutOffIsNoAnswer(f fixture) {
	cancelled, cancel := context.WithCancel(f.ctx)
	cancel()
	_, _, err := f.conn.Domain(cancelled, "missing")
	f.unanswered(err)

	_, events, err := f.conn.Watch(f.ctx)
	require.NoError(f, err)
	f.conn.Close()
	_, _, err = f.conn.Domain(f.ctx, "missing")
	f.unanswered(err)
	for open := true; open; {
		select {
		case _, open = <-events:
		case <-f.ctx.Done():
			f.Fatal("the events outlive their connection")
		}
	}
}
