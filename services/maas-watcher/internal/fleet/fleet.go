// Package fleet keeps track of MAAS's machines for everyone who waits on them, and publishes each change of status.
//
// A machine's record is the truth, and costs MAAS about 40 ms. Its event log is cheap but unreliable, so events only
// say which records to read again. Whatever is asked for while a query is under way goes into the next one.
package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// absent is the state that is published for a machine that MAAS no longer lists.
const absent = "Absent"

// Fleet is what is known of one MAAS's machines. It answers only while Watch runs.
type Fleet struct {
	client *maas.Client
	worker *worker.Worker
	asked  chan struct{} // next has names

	mu       sync.Mutex
	next     *batch
	reads    uint64              // how many have begun
	entries  map[string]entry    // by host name
	spelling map[string]string   // MAAS's host name, by its lower case
	targets  map[string][]string // the names by which plans have asked for a machine, by its host name in lower case
	told     map[string]string   // the state last published, by name
	listed   chan struct{}       // closed once the first list of the whole fleet has come or failed
	since    time.Time
}

// entry is the latest read of a host name.
type entry struct {
	machine maas.Machine
	exists  bool
	read    uint64
	at      time.Time
}

// batch is one query, and those who wait for it.
type batch struct {
	hostnames map[string]bool
	done      chan struct{}
	err       error
}

func newBatch() *batch { return &batch{hostnames: map[string]bool{}, done: make(chan struct{})} }

// New returns a fleet of which nothing is known yet.
func New(client *maas.Client, w *worker.Worker) *Fleet {
	return &Fleet{
		client: client, worker: w, asked: make(chan struct{}, 1), next: newBatch(), listed: make(chan struct{}),
		entries: map[string]entry{}, spelling: map[string]string{}, targets: map[string][]string{}, told: map[string]string{},
	}
}

// Hostname returns a target's short name, by which MAAS finds a machine.
func Hostname(target string) string {
	short, _, _ := strings.Cut(target, ".")
	return short
}

// Means tells whether a target's name means the machine that has its short name. A machine in MAAS's default domain
// answers to any domain, since that is where machines end up when nobody chooses one.
func Means(target string, m maas.Machine) bool {
	return m.Domain.Default || strings.EqualFold(target, m.Hostname) || strings.EqualFold(target, m.FQDN)
}

// Read returns the machine with the target's short name, from a query that begins after the call.
// From then on the target is woken when the machine changes.
func (f *Fleet) Read(ctx context.Context, target string) (m maas.Machine, exists bool, err error) {
	f.mu.Lock()
	if key := strings.ToLower(Hostname(target)); !slices.Contains(f.targets[key], target) {
		f.targets[key] = append(f.targets[key], target)
	}
	f.mu.Unlock()
	if err := f.refresh(ctx, f.spell(target)); err != nil {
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

// Recall is Read for a target that has been read before. It asks MAAS only if the watch has fallen behind.
func (f *Fleet) Recall(ctx context.Context, target string) (m maas.Machine, exists bool, err error) {
	if e := f.entry(target); f.worker.Clock().Since(e.at) < reconcileEvery*3/2 {
		return e.machine, e.exists, nil
	}
	return f.Read(ctx, target)
}

// WatchedSince tells whether this process has held the backend ever since a time.
func (f *Fleet) WatchedSince(t time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.since.IsZero() && f.since.Before(t)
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

// refresh has the next query read these machines, and waits for it.
func (f *Fleet) refresh(ctx context.Context, hostnames ...string) error {
	if len(hostnames) == 0 {
		return nil
	}
	f.mu.Lock()
	b := f.next
	for _, hostname := range hostnames {
		b.hostnames[hostname] = true
	}
	f.mu.Unlock()
	select {
	case f.asked <- struct{}{}:
	default:
	}
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// note takes in the answer to a read, in which the host names that were expected and are missing no longer exist.
// A slow read never replaces what a later one has shown.
func (f *Fleet) note(read uint64, expected []string, machines []maas.Machine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.worker.Clock().Now()
	for _, m := range machines {
		if f.entries[m.Hostname].read < read {
			f.spelling[strings.ToLower(m.Hostname)] = m.Hostname
			f.replace(m.Hostname, entry{machine: m, exists: true, read: read, at: now})
		}
	}
	for _, hostname := range expected {
		if f.entries[hostname].read < read {
			if key := strings.ToLower(hostname); f.spelling[key] == hostname {
				delete(f.spelling, key)
			}
			f.replace(hostname, entry{read: read, at: now})
		}
	}
}

// replace publishes a change under MAAS's name for the machine, and under any other by which a plan knows it.
func (f *Fleet) replace(hostname string, e entry) {
	before := f.entries[hostname]
	f.entries[hostname] = e
	m := e.machine
	fact := api.Fact{State: m.Status.String(), Message: Reason(m), Address: m.Address()}
	if !e.exists {
		if !before.exists {
			return
		}
		m, fact = before.machine, api.Fact{State: absent}
	}
	targets := f.targets[strings.ToLower(hostname)]
	for _, name := range append([]string{m.FQDN}, targets...) {
		if fact.Previous = f.told[name]; fact.Previous != fact.State && Means(name, m) {
			f.told[name] = fact.State
			f.worker.Publish(api.WhatStatus, name, fact)
		}
	}
	if before.read != 0 && (before.exists != e.exists || before.machine.Status != m.Status) {
		for _, target := range targets {
			f.worker.Wake(target)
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
