package readiness

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/facts"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// leaseInterval is how often, in real time, the view notes which workers run, so that it can tell when one stopped.
	leaseInterval = 10 * time.Second
	// These limits keep the backends within a page. The states from a hypervisor that is left out are still marked.
	maxBackends, maxProblem = 200, 300

	notWatched = "not reached since the worker started; to have it watched without a run, list it in libvirt.hypervisors"
)

// backend is what the view knows of one worker, and of its contact with its backend.
type backend struct {
	noun, worker string
	running      bool
	heard        time.Time // the last sign that the worker ran
	read         uint64    // the sequence of the worker's last event
	// started is the sequence of the event with which the worker last became active. A contact from before is outdated.
	started  uint64
	contacts map[string]contact // by hypervisor; "" is the whole backend
	// heardBeforeStart is the last sign of the worker before it last became active.
	heardBeforeStart time.Time
}

type contact struct {
	problem  string
	since    time.Time
	sequence uint64
}

// backend returns a worker's entry, which it creates if needed. The caller holds v.mu.
func (v *View) backend(noun, worker string) *backend {
	if v.backends[worker] == nil {
		v.backends[worker] = &backend{noun: noun, worker: worker, contacts: map[string]contact{}}
	}
	return v.backends[worker]
}

func (b *backend) heardAt(at time.Time) {
	if at.After(b.heard) {
		b.heard = at
	}
}

// update records a contact event. A problem that follows another keeps the time of the first.
func (b *backend) update(r facts.Report) {
	hypervisor := api.Clip(r.Hypervisor, maxText)
	if r.Starting {
		b.started, b.heardBeforeStart = r.Sequence, b.heard
	}
	before, since := b.contacts[hypervisor], r.Time
	switch {
	case before.problem != "":
		since = before.since
	case r.Starting || (before.sequence > 0 && before.sequence < b.started):
		since = cmp.Or(b.heardBeforeStart, r.Time)
	}
	b.contacts[hypervisor] = contact{api.Clip(r.Problem, maxProblem), since, r.Sequence}
}

// overall returns the worker's contact with its backend as a whole.
func (b *backend) overall() contact {
	whole := b.contacts[""]
	if b.running {
		return whole
	}
	stopped := contact{problem: b.worker + " is not running", since: b.heard}
	if whole.problem != "" {
		stopped.since = whole.since
	}
	return stopped
}

// contactFor returns the contact on which a report depends.
func (b *backend) contactFor(r facts.Report) contact {
	whole, own := b.overall(), b.contacts[r.Parent]
	switch {
	case whole.problem != "" || r.Parent == "":
		return whole
	case own.sequence > b.started:
		return own
	case r.Sequence > b.started || r.Gone():
		return whole
	case own.problem != "":
		return contact{problem: notWatched, since: own.since}
	}
	return contact{problem: notWatched, since: b.heardBeforeStart}
}

// watchLeases checks the leases regularly until ctx ends.
func (v *View) watchLeases(ctx context.Context) error {
	for {
		select {
		case <-time.After(leaseInterval):
			_ = v.checkLeases(ctx, nil) // Page checks again, and reports any error
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// checkLeases finds out which workers run: those that have reported, and those that runs need.
func (v *View) checkLeases(ctx context.Context, needed map[string]need) error {
	v.mu.Lock()
	if needed != nil { // a worker that has never reported matters only while a run needs it
		maps.DeleteFunc(v.backends, func(worker string, b *backend) bool { return b.read == 0 && needed[worker].noun == "" })
	}
	for worker, n := range needed {
		b := v.backend(n.noun, worker)
		b.heard = cmp.Or(b.heard, n.since)
	}
	backends := slices.Collect(maps.Values(v.backends))
	v.mu.Unlock()
	if v.readOnly {
		return nil
	}
	for _, b := range backends {
		held, err := lease.Held(ctx, v.js, b.worker)
		if err != nil {
			return api.Errorf(api.CodeUnavailable, "cannot tell whether %s is running: %v", b.worker, err)
		}
		v.mu.Lock()
		b.running = held
		if held {
			b.heardAt(v.clock.Now())
		}
		v.mu.Unlock()
	}
	return nil
}

// describeBackends lists each worker, and then each hypervisor that cannot be asked. The caller holds v.mu.
func (v *View) describeBackends() []api.Backend {
	found := map[origin]api.Backend{}
	add := func(b *backend, hypervisor string, c contact) {
		described := api.Backend{Noun: b.noun, Worker: b.worker, Hypervisor: hypervisor, Problem: c.problem}
		if c.problem != "" {
			described.Since = c.since
		}
		found[origin{worker: b.worker, parent: hypervisor}] = described
	}
	for _, b := range v.backends {
		add(b, "", b.overall())
		for hypervisor, c := range b.contacts {
			if b.overall().problem == "" && c.problem != "" && c.sequence > b.started {
				add(b, hypervisor, c)
			}
		}
	}
	for r := range maps.Values(v.latest()) {
		b := v.backends[r.Worker]
		if c := b.contactFor(r); c.problem != "" && b.overall().problem == "" {
			add(b, r.Parent, c)
		}
	}
	list := slices.SortedFunc(maps.Values(found), func(a, b api.Backend) int {
		return cmp.Or(cmp.Compare(a.Hypervisor, b.Hypervisor), cmp.Compare(a.Worker, b.Worker))
	})
	return list[:min(len(list), maxBackends)]
}
