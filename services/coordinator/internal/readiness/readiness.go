// Package readiness combines the workers' events into the latest known state of every host. It stores nothing. The view
// is rebuilt from the last event on each subject, so it knows only what the event stream still holds.
package readiness

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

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
	ready chan struct{} // closed once Follow has read the stored events
	mu    sync.Mutex
	hosts map[string]api.Host
	// shownAs maps a backend's name for a host to the name that a plan last used for that host.
	shownAs map[string]string
}

// New returns an empty view. Page blocks until Follow has read the stored events.
func New() *View {
	return &View{ready: make(chan struct{}), hosts: map[string]api.Host{}, shownAs: map[string]string{}}
}

// Follow keeps the view current until ctx ends or the reading fails.
func (v *View) Follow(ctx context.Context, js jetstream.JetStream) error {
	query := store.Query{Stream: api.StreamEvents, Subjects: "muster.event.>", Latest: true, CaughtUp: func() error {
		close(v.ready)
		return nil
	}}
	return store.Follow(ctx, js, query, func(m store.Message) error {
		v.update(m)
		return nil
	})
}

// update adds an event to the view, if the event reports the state of a machine, a VM or a minion.
func (v *View) update(m store.Message) {
	noun, what, name, _ := api.SplitEventSubject(m.Subject)
	var event api.Event[api.Fact]
	if what == api.WhatResult || what == api.WhatProgress || json.Unmarshal(m.Data, &event) != nil || event.Data.State == "" {
		return
	}
	for _, text := range []*string{&event.Data.State, &event.Data.Message, &event.Data.Address, &event.Data.Parent} {
		*text = api.Clip(*text, maxText)
	}
	seen := &api.Sighting{State: event.Data.State, Message: event.Data.Message, Time: cmp.Or(event.Time, m.Stored)}
	v.mu.Lock()
	defer v.mu.Unlock()
	if backendName := event.Data.SameAs; backendName != "" {
		v.rename(backendName, name)
	}
	name = cmp.Or(v.shownAs[name], name)
	host := v.hosts[name]
	switch noun {
	case api.NounMachine:
		host.Machine = seen
	case api.NounVM:
		host.VM = seen
	case api.NounMinion:
		host.Minion = seen
	default:
		return
	}
	host.Name = name
	host.Address, host.Parent = cmp.Or(event.Data.Address, host.Address), cmp.Or(event.Data.Parent, host.Parent)
	v.hosts[name] = host
}

// rename moves a host's state from the backend's name for it to the name that a plan uses.
func (v *View) rename(backendName, name string) {
	was := cmp.Or(v.shownAs[backendName], backendName)
	old, host := v.hosts[was], v.hosts[name]
	host.VM, host.Minion = cmp.Or(host.VM, old.VM), cmp.Or(host.Minion, old.Minion)
	host.Address, host.Parent = cmp.Or(host.Address, old.Address), cmp.Or(host.Parent, old.Parent)
	delete(v.hosts, was)
	v.hosts[name], v.shownAs[backendName] = host, name
}

// Page answers a request for hosts.
func (v *View) Page(ctx context.Context, request api.HostsRequest, now time.Time) (*api.HostsPage, error) {
	glob := cmp.Or(request.Match, "*")
	if _, err := path.Match(glob, ""); err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "match: %.80q is not a valid glob pattern", glob)
	}
	select {
	case <-v.ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	var names []string
	for name := range v.hosts {
		if matches, _ := path.Match(glob, name); name > request.After && (matches || request.Match == "") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	page, size := &api.HostsPage{Hosts: []api.Host{}}, 0
	for i, name := range names {
		if size > pageBytes {
			page.Next = names[i-1]
			break
		}
		host := v.hosts[name]
		host.Machine, host.VM, host.Minion = withAge(host.Machine, now), withAge(host.VM, now), withAge(host.Minion, now)
		data, _ := json.Marshal(host)
		page.Hosts, size = append(page.Hosts, host), size+len(data)
	}
	return page, nil
}

// withAge returns a copy of the sighting with AgeSeconds filled in.
func withAge(s *api.Sighting, now time.Time) *api.Sighting {
	if s == nil {
		return nil
	}
	copied := *s
	copied.AgeSeconds = int64(max(now.Sub(s.Time), 0).Seconds())
	return &copied
}
