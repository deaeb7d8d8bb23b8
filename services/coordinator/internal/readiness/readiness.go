// Package readiness folds the workers' facts into one view of every host. It stores nothing: the view is read back from
// the last event on each subject, so it reaches as far back as the events do.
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
	pageBytes = 512 << 10
	// maxText bounds each text that the view keeps, so that any host fits into a page.
	maxText = 2 << 10
)

// View is the latest that is known of each host.
type View struct {
	ready chan struct{}
	mu    sync.Mutex
	hosts map[string]api.Host
	// shownAs holds, by a backend's name for a host, the other name that a plan last gave it.
	shownAs map[string]string
}

// New returns a view that answers once Follow has caught up.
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
		v.fold(m)
		return nil
	})
}

func (v *View) fold(m store.Message) {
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
	if own := event.Data.SameAs; own != "" {
		v.rename(own, name)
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

// rename moves what is known of a host to the name that a plan gives it.
func (v *View) rename(own, name string) {
	was := cmp.Or(v.shownAs[own], own)
	old, host := v.hosts[was], v.hosts[name]
	host.VM, host.Minion = cmp.Or(host.VM, old.VM), cmp.Or(host.Minion, old.Minion)
	host.Address, host.Parent = cmp.Or(host.Address, old.Address), cmp.Or(host.Parent, old.Parent)
	delete(v.hosts, was)
	v.hosts[name], v.shownAs[own] = host, name
}

// Page answers a request for hosts.
func (v *View) Page(ctx context.Context, request api.HostsRequest, now time.Time) (*api.HostsPage, error) {
	glob := cmp.Or(request.Match, "*")
	if _, err := path.Match(glob, ""); err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "%.80q is not a glob", glob)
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
		host.Machine, host.VM, host.Minion = aged(host.Machine, now), aged(host.VM, now), aged(host.Minion, now)
		data, _ := json.Marshal(host)
		page.Hosts, size = append(page.Hosts, host), size+len(data)
	}
	return page, nil
}

func aged(s *api.Sighting, now time.Time) *api.Sighting {
	if s == nil {
		return nil
	}
	aged := *s
	aged.AgeSeconds = int64(max(now.Sub(s.Time), 0).Seconds())
	return &aged
}
