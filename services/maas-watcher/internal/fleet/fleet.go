// Package fleet keeps track of MAAS's machines for everyone who waits on them, and publishes each change of status.
//
// A machine's record is the truth, and costs MAAS about 40 ms. Its event log is cheap but unreliable, so events only
// say which records to read again.
package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// absent is the state that is published for a machine that MAAS no longer lists.
const absent = "Absent"

// Fleet is what is known of one MAAS's machines. It answers only while Watch runs.
type Fleet struct {
	client *maas.Client
	worker *worker.Worker
	pace   Pace
	// A read around a write holds up other writes, so it does not queue behind the first looks of a whole stage.
	looks, urgent *lane
	domainReads   *lane
	listed        chan struct{} // closed once the whole fleet has been listed, or has proved too much for MAAS

	mu        sync.Mutex
	reads     uint64              // how many have begun
	swept     uint64              // how many had at the last forgetAbsent
	entries   map[string]entry    // by host name
	hostnames map[string]string   // by system id
	spelling  map[string]string   // MAAS's host name, by its lower case
	targets   map[string][]string // the names by which plans have asked for a machine, by its host name in lower case
	told      map[string]string   // the state last published, by name
	domains   Domains             // as last read
}

// entry is the latest read of a host name.
type entry struct {
	machine maas.Machine
	exists  bool
	read    uint64
	missed  uint64 // the first of the reads that have not found it
	at      time.Time
}

// New returns a fleet of which nothing is known yet.
func New(client *maas.Client, w *worker.Worker, pace Pace) *Fleet {
	return &Fleet{
		client: client, worker: w, pace: pace.orDefaults(), looks: newLane(), urgent: newLane(), listed: make(chan struct{}),
		entries: map[string]entry{}, hostnames: map[string]string{}, spelling: map[string]string{},
		targets: map[string][]string{}, told: map[string]string{}, domainReads: newLane(),
	}
}

// Read returns the machine with the target's short name, from a query that begins after the call.
// From then on the target is woken when the machine changes.
func (f *Fleet) Read(ctx context.Context, target string) (m maas.Machine, exists bool, err error) {
	return f.read(ctx, f.looks, target)
}

// Reread is Read for directly before or after a write.
func (f *Fleet) Reread(ctx context.Context, target string) (m maas.Machine, exists bool, err error) {
	return f.read(ctx, f.urgent, target)
}

func (f *Fleet) read(ctx context.Context, through *lane, target string) (m maas.Machine, exists bool, err error) {
	f.mu.Lock()
	if key := strings.ToLower(Hostname(target)); !slices.Contains(f.targets[key], target) {
		f.targets[key] = append(f.targets[key], target)
	}
	f.mu.Unlock()
	if err := through.ask(ctx, f.spell(target)); err != nil {
		return m, false, err
	}
	if e := f.entry(target); e.exists {
		return e.machine, true, nil
	}
	// The filter minds letter case, so only the whole list can show that no spelling matches.
	select {
	case <-f.listed:
		e := f.entry(target)
		return e.machine, e.exists, nil
	case <-ctx.Done():
		return m, false, ctx.Err()
	}
}

// Recall is Read for a target that has been read before. It asks MAAS only if the record is old: the watch sees
// changes of status, and not that a machine was deleted or renamed.
func (f *Fleet) Recall(ctx context.Context, target string) (m maas.Machine, exists bool, err error) {
	if e := f.entry(target); f.worker.Clock().Since(e.at) < trustedRounds*f.pace.Reconcile {
		return e.machine, e.exists, nil
	}
	return f.Read(ctx, target)
}

// spell returns the target's short name in MAAS's letter case, as far as that is known.
func (f *Fleet) spell(target string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	short := Hostname(target)
	if f.entries[short].exists {
		return short
	}
	return cmp.Or(f.spelling[strings.ToLower(short)], short)
}

func (f *Fleet) entry(target string) entry {
	hostname := f.spell(target)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.entries[hostname]
}

// learn sends a query and takes in its answer. The host names that were expected, and are not in it, no longer exist.
// A slow query never replaces what a later one has shown.
func (f *Fleet) learn(expected []string, query func() ([]maas.Machine, error)) error {
	f.mu.Lock()
	f.reads++
	read := f.reads
	f.mu.Unlock()
	machines, err := query()
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.worker.Clock().Now()
	for _, m := range machines {
		if was := f.hostnames[m.SystemID]; was != "" && was != m.Hostname {
			if f.entries[was].read > read {
				continue
			}
			f.replace(was, entry{read: read, at: now})
		}
		f.replace(m.Hostname, entry{machine: m, exists: true, read: read, at: now})
	}
	for _, hostname := range expected {
		f.replace(hostname, entry{read: read, at: now})
	}
	return nil
}

// replace files an entry, unless the one that is there is as new.
func (f *Fleet) replace(hostname string, e entry) {
	before, key := f.entries[hostname], strings.ToLower(hostname)
	if before.read >= e.read {
		return
	}
	if !e.exists {
		e.missed = cmp.Or(before.missed, e.read)
	}
	f.entries[hostname] = e
	delete(f.hostnames, before.machine.SystemID)
	if e.exists {
		f.hostnames[e.machine.SystemID], f.spelling[key] = hostname, hostname
		f.publishStatus(e.machine)
	} else if before.exists {
		if f.spelling[key] == hostname {
			delete(f.spelling, key)
		}
		f.publish(before.machine, api.Fact{State: absent})
	}
	if before.read != 0 && (before.exists != e.exists || before.machine.Status != e.machine.Status) {
		for _, target := range f.targets[key] {
			f.worker.Wake(target)
		}
	}
}

// forgetAbsent drops the names that MAAS lacks and no try awaits. It spares one that went missing since its last call,
// which the answer to an older query could otherwise bring back.
func (f *Fleet) forgetAbsent(awaited []string) {
	key := func(name string) string { return strings.ToLower(Hostname(name)) }
	kept := map[string]bool{}
	for _, target := range awaited {
		kept[key(target)] = true
	}
	for hostname, e := range f.entries {
		if e.exists || e.missed > f.swept {
			kept[key(hostname)] = true
		}
	}
	f.swept = f.reads
	maps.DeleteFunc(f.entries, func(hostname string, _ entry) bool { return !kept[key(hostname)] })
	maps.DeleteFunc(f.targets, func(hostname string, _ []string) bool { return !kept[hostname] })
	maps.DeleteFunc(f.told, func(name, _ string) bool { return !kept[key(name)] })
}

func (f *Fleet) publishStatus(m maas.Machine) {
	f.publish(m, api.Fact{State: m.Status.String(), Message: Reason(m), Address: m.Address()})
}

// publish tells of a change under MAAS's name for the machine, and under any other by which a plan knows it.
func (f *Fleet) publish(m maas.Machine, fact api.Fact) {
	for _, name := range append([]string{m.FQDN}, f.targets[strings.ToLower(m.Hostname)]...) {
		if fact.Previous = f.told[name]; fact.Previous != fact.State && f.domains.Means(name, m) {
			if f.told[name] = fact.State; name != m.FQDN {
				fact.SameAs = m.FQDN
			}
			f.worker.Publish(api.WhatStatus, name, fact)
		}
	}
}

// Reason returns MAAS's message about a machine, unless it only names a status, which may well be an earlier one.
func Reason(m maas.Machine) string {
	if _, bare := maas.ParseStatus(m.StatusMessage); bare {
		return ""
	}
	return m.StatusMessage
}
