// Package readiness combines the workers' events and the runs' plans into the latest known state of every host. It
// stores nothing. The view is rebuilt from the events, so it knows only what the event stream still holds.
package readiness

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/wire/facts"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// pageBytes limits a page of hosts: no host is added once the page is larger than this. A page can exceed the limit by
	// one host, and still fits into NATS's 1 MiB message.
	pageBytes = 512 << 10
	// maxText limits each text that the view keeps, in bytes, so that any host fits into a page.
	maxText = 2 << 10
)

// View holds the latest known state of each host.
type View struct {
	js    jetstream.JetStream
	clock clockwork.Clock
	// readOnly is set if no other process has the store open. No worker runs then, whatever the leases say.
	readOnly bool
	ready    chan struct{} // closed once Follow has read the stored events
	plans    plans

	mu       sync.Mutex
	reports  map[origin]facts.Report
	minions  map[string]facts.Report // by VM: the event that names its minion
	backends map[string]*backend     // by worker
}

// origin tells apart the reports that do not replace each other.
type origin struct{ worker, parent, name string }

// New returns an empty view. Page blocks until Follow has read the stored events.
func New(js jetstream.JetStream, clock clockwork.Clock, readOnly bool) *View {
	return &View{
		js: js, clock: clock, readOnly: readOnly, ready: make(chan struct{}),
		reports: map[origin]facts.Report{}, minions: map[string]facts.Report{}, backends: map[string]*backend{},
	}
}

// Follow keeps the view current until ctx ends or the reading fails.
func (v *View) Follow(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return v.watchLeases(ctx) })
	var caughtUp atomic.Int64
	for noun := range facts.Services { // the other nouns have no facts, and in a large run they have most of the events
		query := store.Query{Stream: api.StreamEvents, Subjects: api.EventSubject(noun, "*", ">"), CaughtUp: func() error {
			if caughtUp.Add(1) == int64(len(facts.Services)) {
				close(v.ready)
			}
			return nil
		}}
		g.Go(func() error {
			return store.Follow(ctx, v.js, query, func(m store.Message) error {
				if report, ok := facts.Parse(m); ok {
					v.update(report)
				}
				return nil
			})
		})
	}
	return g.Wait()
}

// update adds a report to the view, unless the view has it already.
func (v *View) update(r facts.Report) {
	for _, text := range []*string{&r.State, &r.Message, &r.Address, &r.Parent, &r.SameAs, &r.Minion} {
		*text = api.Clip(*text, maxText)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	b := v.backend(r.Noun, r.Worker)
	if r.Sequence <= b.read {
		return
	}
	switch r.What {
	case api.WhatContact:
		b.update(r)
	case api.WhatMinion:
		v.minions[r.Name] = r
	default:
		v.reports[origin{r.Worker, r.Parent, r.Name}] = r
	}
	b.read = r.Sequence
	b.heardAt(r.Time)
}

// Page answers a request for hosts.
func (v *View) Page(ctx context.Context, request api.HostsRequest) (*api.HostsPage, error) {
	if _, err := path.Match(cmp.Or(request.Match, "*"), ""); err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "match: %.80q is not a valid glob pattern", request.Match)
	}
	select {
	case <-v.ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	planned, err := v.plans.read(ctx, v.js)
	if err == nil {
		err = v.checkLeases(ctx, planned.workers)
	}
	if err != nil {
		return nil, err
	}
	matches := func(name string) bool {
		matched, _ := path.Match(request.Match, name)
		return matched || request.Match == ""
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	page := &api.HostsPage{Hosts: []api.Host{}}
	if request.After == "" {
		page.Backends = v.describeBackends()
	}
	size := sizeOf(page)
	for _, host := range v.hosts(planned.targets) {
		if host.Name <= request.After || (!matches(host.Name) && !slices.ContainsFunc(host.Aliases, matches)) {
			continue
		}
		if size > pageBytes && len(page.Hosts) > 0 {
			page.Next = page.Hosts[len(page.Hosts)-1].Name
			break
		}
		page.Hosts, size = append(page.Hosts, host), size+sizeOf(host)
	}
	return page, nil
}

func sizeOf(value any) int {
	data, _ := json.Marshal(value)
	return len(data)
}
