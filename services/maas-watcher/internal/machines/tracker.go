// Package machines keeps a cache of MAAS's machines up to date. When a machine's status changes, it publishes an event
// and wakes the tries that are waiting for the machine.
//
// Only a machine's record is reliable, but each record takes MAAS about 40 ms to produce. MAAS's event log is cheap to
// poll but can lose events. So events are used only to decide which records to read again.
package machines

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/process/batch"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Tracker caches the machine records of one MAAS. Its reads block unless Watch is running.
type Tracker struct {
	client    *maas.Client
	worker    *worker.Worker
	intervals Intervals

	// These batchers combine the reads of many callers into a few queries. Each query stores its result in the Tracker.
	// urgentReads serves the reads directly before and after a write. It is separate so that these reads do not queue
	// behind the many reads at the start of a stage. A write that waited there would hold up other writes too.
	normalReads, urgentReads, domainReads batch.Query[struct{}]
	// listed is closed after the first listing of all machines. It is also closed if that listing fails while MAAS is up.
	listed chan struct{}
	// listNow asks for a listing before its interval has passed.
	listNow chan struct{}

	mu                 sync.Mutex
	queries            uint64              // how many queries have started; also used to number each query
	queriesAtLastPrune uint64              // the value of queries at the last pruneAbsent
	entries            map[string]entry    // by host name
	hostnames          map[string]string   // by system ID
	spelling           map[string]string   // MAAS's spelling of each host name, by lower-case host name
	targets            map[string][]string // the names that plans have used for a machine, by lower-case host name
	published          map[string]api.Fact // the fact that was last published, by the name in the event
	domains            Domains             // from the latest read
	contact            contact
}

// entry is the latest result for one host name.
type entry struct {
	machine     maas.Machine
	exists      bool
	query       uint64 // the number of the query that gave this result
	absentSince uint64 // if !exists, the number of the first query that did not find the machine
	readAt      time.Time
}

// NewTracker returns a Tracker with an empty cache.
func NewTracker(client *maas.Client, w *worker.Worker, intervals Intervals) *Tracker {
	t := &Tracker{
		client: client, worker: w, intervals: intervals.orDefaults(), listed: make(chan struct{}),
		entries: map[string]entry{}, hostnames: map[string]string{}, spelling: map[string]string{},
		targets: map[string][]string{}, published: map[string]api.Fact{}, listNow: make(chan struct{}, 1),
	}
	newBatcher := func(read func(context.Context, []string) error, maxInFlight int) batch.Query[struct{}] {
		send := func(ctx context.Context, names ...string) (struct{}, error) { return struct{}{}, read(ctx, names) }
		return batch.New(w.Clock(), send, batch.NoDelay(), batch.MaxNames(maas.MaxPerQuery), batch.MaxInFlight(maxInFlight))
	}
	t.normalReads = newBatcher(t.readNamed, maxConcurrentQueries)
	t.urgentReads = newBatcher(t.readNamed, 1)
	t.domainReads = newBatcher(t.readDomains, 1)
	return t
}

// Read returns the machine that has the target's short name. The result comes from a query that starts after this call.
// From then on, the Tracker wakes the target's tries whenever the machine's status changes.
func (t *Tracker) Read(ctx context.Context, target string) (m maas.Machine, exists bool, err error) {
	return t.readVia(ctx, t.normalReads, target)
}

// ReadUrgent is like Read, but does not queue behind calls of Read. Use it directly before or after a write.
func (t *Tracker) ReadUrgent(ctx context.Context, target string) (m maas.Machine, exists bool, err error) {
	return t.readVia(ctx, t.urgentReads, target)
}

func (t *Tracker) readVia(ctx context.Context, q batch.Query[struct{}], target string) (maas.Machine, bool, error) {
	t.mu.Lock()
	if key := strings.ToLower(Hostname(target)); !slices.Contains(t.targets[key], target) {
		t.targets[key] = append(t.targets[key], target)
	}
	t.mu.Unlock()
	if _, err := q.Ask(ctx, t.maasHostname(target)); err != nil {
		return maas.Machine{}, false, err
	}
	if e := t.entry(target); e.exists {
		return e.machine, true, nil
	}
	// MAAS's host name filter is case-sensitive, so the machine may exist under another spelling. Only the full list
	// can rule that out.
	select {
	case <-t.listed:
		e := t.entry(target)
		return e.machine, e.exists, nil
	case <-ctx.Done():
		return maas.Machine{}, false, ctx.Err()
	}
}

// ReadCached returns the cached record of a target that has been read before. If the record is old, ReadCached calls
// Read instead. Records must expire because Watch is slow to notice a deletion or a rename. Watch notices only a change
// of status quickly.
func (t *Tracker) ReadCached(ctx context.Context, target string) (m maas.Machine, exists bool, err error) {
	if e := t.entry(target); t.worker.Clock().Since(e.readAt) < cacheTTLIntervals*t.intervals.Reconcile {
		return e.machine, e.exists, nil
	}
	return t.Read(ctx, target)
}

// maasHostname returns the target's short name in MAAS's letter case. If MAAS's spelling is not known, it keeps the
// target's spelling.
func (t *Tracker) maasHostname(target string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	short := Hostname(target)
	if t.entries[short].exists {
		return short
	}
	return cmp.Or(t.spelling[strings.ToLower(short)], short)
}

func (t *Tracker) entry(target string) entry {
	hostname := t.maasHostname(target)
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.entries[hostname]
}

// refresh calls fetch, and caches the machines that fetch returns. If a host name in expected is not among them,
// refresh caches that machine as absent. Queries are numbered as they start, so a slow query never overwrites the
// result of a later query.
func (t *Tracker) refresh(expected []string, fetch func() ([]maas.Machine, error)) error {
	t.mu.Lock()
	t.queries++
	query := t.queries
	t.mu.Unlock()
	machines, err := fetch()
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.worker.Clock().Now()
	for _, m := range machines {
		if oldName := t.hostnames[m.SystemID]; oldName != "" && oldName != m.Hostname { // the machine was renamed
			if t.entries[oldName].query > query {
				continue
			}
			t.store(oldName, entry{query: query, readAt: now})
		}
		t.store(m.Hostname, entry{machine: m, exists: true, query: query, readAt: now})
	}
	for _, hostname := range expected {
		t.store(hostname, entry{query: query, readAt: now}) // does nothing if the loop above stored the machine
	}
	return nil
}

// store caches an entry, publishes any change of status, and wakes the machine's tries. It does nothing if the cached
// entry is from the same query or a later one. The caller holds t.mu.
func (t *Tracker) store(hostname string, e entry) {
	before, key := t.entries[hostname], strings.ToLower(hostname)
	if before.query >= e.query {
		return
	}
	if !e.exists {
		e.absentSince = cmp.Or(before.absentSince, e.query)
	}
	t.entries[hostname] = e
	delete(t.hostnames, before.machine.SystemID)
	if before.exists && e.exists && before.machine.FQDN != e.machine.FQDN { // the machine has moved to another domain
		t.publish(before.machine, api.Fact{State: api.StateAbsent})
	}
	if e.exists {
		t.hostnames[e.machine.SystemID], t.spelling[key] = hostname, hostname
		t.publishStatus(e.machine)
	} else if before.exists {
		if t.spelling[key] == hostname {
			delete(t.spelling, key)
		}
		t.publish(before.machine, api.Fact{State: api.StateAbsent})
	}
	if before.query != 0 && (before.exists != e.exists || before.machine.Status != e.machine.Status) {
		for _, target := range t.targets[key] {
			t.worker.Wake(target)
		}
	}
}

// pruneAbsent removes the cache entries of absent machines, unless a try is waiting for the machine. It also keeps an
// entry that became absent since the previous call. An older query may still be running, and without the entry its
// result would put the machine back in the cache. The caller holds t.mu.
func (t *Tracker) pruneAbsent(awaited []string) {
	key := func(name string) string { return strings.ToLower(Hostname(name)) }
	kept := map[string]bool{}
	for _, target := range awaited {
		kept[key(target)] = true
	}
	for hostname, e := range t.entries {
		if e.exists || e.absentSince > t.queriesAtLastPrune {
			kept[key(hostname)] = true
		}
	}
	t.queriesAtLastPrune = t.queries
	maps.DeleteFunc(t.entries, func(hostname string, _ entry) bool { return !kept[key(hostname)] })
	maps.DeleteFunc(t.targets, func(hostname string, _ []string) bool { return !kept[hostname] })
	maps.DeleteFunc(t.published, func(name string, _ api.Fact) bool { return !kept[key(name)] })
}

func (t *Tracker) publishStatus(m maas.Machine) {
	t.publish(m, api.Fact{State: m.Status.String(), Message: StatusDetail(m), Address: m.Address()})
}

// publish announces a new state under the machine's full name in MAAS, and under every other name that a plan has used
// for the machine. It skips a name whose published state and address are unchanged.
func (t *Tracker) publish(m maas.Machine, fact api.Fact) {
	for _, name := range append([]string{m.FQDN}, t.targets[strings.ToLower(m.Hostname)]...) {
		last := t.published[name]
		if (last.State == fact.State && last.Address == fact.Address) || !t.domains.Matches(name, m) {
			continue
		}
		fact.Previous = last.State
		if name != m.FQDN {
			fact.SameAs = m.FQDN
		}
		t.published[name] = fact
		t.worker.Publish(api.WhatStatus, name, fact)
	}
}

// StatusDetail returns MAAS's status message for a machine. It returns "" if the message is just the name of a status,
// because such a message often names a status that the machine has already left.
func StatusDetail(m maas.Machine) string {
	if _, isStatus := maas.ParseStatus(m.StatusMessage); isStatus {
		return ""
	}
	return m.StatusMessage
}
