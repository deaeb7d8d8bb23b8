package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/pkg/api"
)

// The pause before connecting again, when no task is asking, doubles from minRedial to maxRedial.
const (
	minRedial = time.Second
	maxRedial = time.Minute
)

const spareAskers = 32

// gone is the state of a domain that has been removed.
const gone hypervisor.State = "gone"

// link is the connection to one hypervisor, made again whenever it is lost.
type link struct {
	fleet *Fleet
	host  hypervisor.Host
	hurry chan struct{}
	// waits are those for a descriptor, which hold up the tries that ask for the connection.
	waits descriptors.Relay

	mu      sync.Mutex
	attempt *attempt // the one that is connected, under way or next
	// published is the last state published of each domain. Only run writes it, and so reads it without the lock.
	published map[string]hypervisor.State
	// askers holds what each target that has asked called this hypervisor, and crowded at how many it is next thinned.
	askers  map[string]string
	crowded int
}

// attempt is one try at connecting. Its conn and err may be read once done is closed.
type attempt struct {
	done chan struct{}
	conn hypervisor.Conn
	err  error
}

func newLink(f *Fleet, host hypervisor.Host) *link {
	return &link{
		fleet: f, host: host, hurry: make(chan struct{}, 1),
		published: map[string]hypervisor.State{}, askers: map[string]string{}, attempt: &attempt{done: make(chan struct{})},
	}
}

func (l *link) connection(ctx context.Context, target, parent string) (hypervisor.Conn, error) {
	defer l.waits.Join(ctx)()
	l.mu.Lock()
	a := l.attempt
	l.note(target, parent)
	l.mu.Unlock()
	select {
	case l.hurry <- struct{}{}:
	default:
	}
	select {
	case <-a.done:
		return a.conn, a.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// note remembers who has asked, and now and then forgets those that have neither a domain nor a try.
func (l *link) note(target, parent string) {
	if len(l.askers) >= l.crowded {
		open := slices.Sorted(slices.Values(l.fleet.w.Targets()))
		maps.DeleteFunc(l.askers, func(name, _ string) bool {
			_, tried := slices.BinarySearch(open, name)
			return !tried && l.published[name] == ""
		})
		l.crowded = 2*len(l.askers) + spareAskers
	}
	l.askers[target] = parent
}

func (l *link) run(ctx context.Context) {
	log := *l.fleet.w.Log()
	if l.host.Name != "" {
		log = log.With().Str("hypervisor", l.host.Name).Logger()
	}
	for pause := minRedial; ; pause = min(2*pause, maxRedial) {
		grant, err := l.admit(ctx)
		if err != nil {
			return
		}
		err = panics.Catch(ctx, func() error { return l.serve(ctx, grant) })
		grant.Release()
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errMadeRoom):
			log.Info().Msg("not watching this hypervisor for now: " + descriptors.Shortage())
			pause = minRedial
		case err == nil:
			log.Warn().Msg("lost the connection to libvirt")
			pause = minRedial
		case pause == minRedial:
			log.Warn().Err(err).Msg("cannot reach libvirt")
		}
		select {
		case <-l.fleet.w.Clock().After(pause):
		case <-l.hurry:
		case <-ctx.Done():
			return
		}
	}
}

// serve connects, and publishes until the connection is lost. It then returns nil.
func (l *link) serve(ctx context.Context, grant *descriptors.Grant) error {
	a := l.attempt
	var events <-chan hypervisor.Event
	a.err = panics.Catch(ctx, func() (err error) {
		a.conn, events, err = l.connect(ctx)
		return err
	})
	if a.err != nil {
		l.renew()
		close(a.done)
		return a.err
	}
	defer l.renew()
	defer a.conn.Close()
	defer context.AfterFunc(ctx, a.conn.Close)()
	grant.Keep(1)
	close(a.done)
	l.wakeAll()
	check := time.NewTicker(roomCheck)
	defer check.Stop()
	for {
		select {
		case event, open := <-events:
			if !open {
				return nil
			}
			l.hear(event)
		case <-check.C:
			if descriptors.Wanted(descriptors.Hosts) && !l.needed() {
				return errMadeRoom
			}
		}
	}
}

// hear publishes nothing for a definition that comes or goes while its domain does as it did.
func (l *link) hear(event hypervisor.Event) {
	switch last := l.published[event.Domain]; {
	case event.State == hypervisor.Undefined && (last == "" || last == hypervisor.Stopped):
		l.forget(event.Domain)
	case event.State != hypervisor.Undefined && event.State != hypervisor.Defined:
		l.publish(event)
	}
	l.fleet.w.Wake(event.Domain) // after the event is queued, so that vm.up precedes the outcome that it leads to
}

func (l *link) forget(domain string) {
	l.publish(hypervisor.Event{Domain: domain, State: gone})
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.published, domain)
}

// connect reads every domain afresh, since events were missed while there was no connection.
func (l *link) connect(ctx context.Context) (hypervisor.Conn, <-chan hypervisor.Event, error) {
	conn, err := l.fleet.cfg.Dial(ctx, l.host)
	if err != nil {
		return nil, nil, err
	}
	states, events, err := conn.Watch(ctx)
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	for name := range l.published {
		if _, exists := states[name]; !exists {
			l.forget(name)
		}
	}
	for name, state := range states {
		l.publish(hypervisor.Event{Domain: name, State: state})
	}
	return conn, events, nil
}

// wakeAll has every try look again, since it may have missed its event, or be pausing after a failure to ask.
func (l *link) wakeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for target := range l.askers {
		l.fleet.w.Wake(target)
	}
}

// renew makes callers wait for the next attempt. Whoever hurried the last one has had an answer.
func (l *link) renew() {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.hurry:
	default:
	}
	l.attempt = &attempt{done: make(chan struct{})}
}

func (l *link) publish(event hypervisor.Event) {
	previous := l.published[event.Domain]
	if event.State == previous || event.State == hypervisor.Starting {
		return
	}
	l.mu.Lock()
	l.published[event.Domain] = event.State
	parent := cmp.Or(l.host.Name, l.askers[event.Domain]) // the Single hypervisor has no name of its own
	l.mu.Unlock()
	fact := api.Fact{State: string(event.State), Previous: string(previous), Message: event.Why, Parent: parent}
	what := api.WhatDown
	if event.State == hypervisor.Running {
		what = api.WhatUp
	}
	l.fleet.w.Publish(what, event.Domain, fact)
}
