package hypervisors

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/backoff"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/pkg/api"
)

// The limits of the backoff between connection attempts. A task that needs the connection skips the wait.
const (
	minReconnectDelay = time.Second
	maxReconnectDelay = time.Minute
)

// pruneSlack is how many extra entries link.parentNames may gain before it is pruned again. It keeps a small map from
// being pruned often.
const pruneSlack = 32

// gone is the state of a domain that has been removed.
const gone hypervisor.State = api.StateGone

// link maintains the connection to one hypervisor, and reconnects whenever the connection is lost.
type link struct {
	manager *Manager
	host    hypervisor.Host
	// connectNow tells run to skip the backoff, because a task needs the connection.
	connectNow chan struct{}
	// descriptorWaits passes on the news that the link is waiting for file descriptors. The tries that need the connection
	// can then report why they are waiting.
	descriptorWaits descriptors.Relay

	mu sync.Mutex
	// attempt is the current connection attempt. It has succeeded, is in progress, or has yet to start.
	attempt *attempt
	// published holds the last published state of each domain. Only run's goroutine writes the map, so that goroutine may
	// read it without the lock.
	published map[string]hypervisor.State
	// parentNames maps each VM that has used this link to the plan's name for the VM's hypervisor.
	parentNames map[string]string
	// pruneAt is the size at which parentNames is next pruned.
	pruneAt int
}

// attempt is one attempt to connect. conn and err may be read once done is closed.
type attempt struct {
	done chan struct{}
	conn hypervisor.Conn
	err  error
}

func newLink(m *Manager, host hypervisor.Host) *link {
	return &link{
		manager: m, host: host, connectNow: make(chan struct{}, 1),
		published: map[string]hypervisor.State{}, parentNames: map[string]string{},
		attempt: &attempt{done: make(chan struct{})},
	}
}

// connection returns the outcome of the current connection attempt, and waits for the attempt if necessary.
func (l *link) connection(ctx context.Context, target, parent string) (hypervisor.Conn, error) {
	defer l.descriptorWaits.Join(ctx)()
	l.mu.Lock()
	a := l.attempt
	l.addTarget(target, parent)
	l.mu.Unlock()
	select {
	case l.connectNow <- struct{}{}:
	default:
	}
	select {
	case <-a.done:
		return a.conn, a.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// addTarget records that a target's VM uses this link. If parentNames has grown to pruneAt entries, addTarget first
// removes each target that has no domain and no try in progress. The caller must hold l.mu.
func (l *link) addTarget(target, parent string) {
	if len(l.parentNames) >= l.pruneAt {
		open := slices.Sorted(slices.Values(l.manager.w.Targets()))
		maps.DeleteFunc(l.parentNames, func(name, _ string) bool {
			_, hasTry := slices.BinarySearch(open, name)
			return !hasTry && l.published[name] == ""
		})
		l.pruneAt = 2*len(l.parentNames) + pruneSlack
	}
	l.parentNames[target] = parent
}

// run connects and reconnects until ctx ends.
func (l *link) run(ctx context.Context) {
	log := *l.manager.w.Log()
	if l.host.Name != "" {
		log = log.With().Str("hypervisor", l.host.Name).Logger()
	}
	delays := backoff.New(minReconnectDelay, maxReconnectDelay)
	for first := true; ; first = false {
		grant, err := l.reserveDescriptors(ctx)
		if err != nil {
			return
		}
		err = panics.Catch(ctx, func() error { return l.serve(ctx, grant) })
		grant.Release()
		if ctx.Err() != nil {
			return
		}
		l.manager.contacts.failed(l.host.Name, cmp.Or(err, errLost))
		switch {
		case errors.Is(err, errClosedIdle):
			log.Info().Msg("not watching this hypervisor for now: " + descriptors.Shortage())
			delays.Reset()
		case err == nil:
			log.Warn().Msg("lost the connection to libvirt")
			delays.Reset()
		case first:
			log.Warn().Err(err).Msg("cannot reach libvirt")
		}
		select {
		case <-l.manager.w.Clock().After(delays.Next()):
		case <-l.connectNow:
		case <-ctx.Done():
			return
		}
	}
}

// serve connects, and publishes the hypervisor's events. It returns nil when an established connection is lost.
func (l *link) serve(ctx context.Context, grant *descriptors.Grant) error {
	a := l.attempt
	var events <-chan hypervisor.Event
	a.err = panics.Catch(ctx, func() (err error) {
		a.conn, events, err = l.connect(ctx)
		return err
	})
	if a.err != nil {
		l.resetAttempt()
		close(a.done)
		return a.err
	}
	defer l.resetAttempt()
	defer a.conn.Close()
	defer context.AfterFunc(ctx, a.conn.Close)()
	defer l.manager.contacts.opened(l.host.Name)()
	grant.Keep(1)
	close(a.done)
	l.wakeAll()
	check := time.NewTicker(descriptorPollInterval)
	defer check.Stop()
	for {
		select {
		case event, open := <-events:
			if !open {
				return nil
			}
			l.handleEvent(event)
		case <-check.C:
			if descriptors.Wanted(descriptors.Hosts) && !l.needed() {
				return errClosedIdle
			}
		}
	}
}

// handleEvent publishes an event, and wakes the try that is working on the domain. Defining a domain publishes nothing.
// Undefining a domain publishes "gone" only if the domain is stopped, because a running domain keeps running without
// its definition.
func (l *link) handleEvent(event hypervisor.Event) {
	switch last := l.published[event.Domain]; {
	case event.State == hypervisor.Undefined && (last == "" || last == hypervisor.Stopped):
		l.publishGone(event.Domain)
	case event.State != hypervisor.Undefined && event.State != hypervisor.Defined:
		l.publish(event)
	}
	// Wake the try last, so that the vm.up event is queued before the try's result.
	l.manager.w.Wake(event.Domain)
}

func (l *link) publishGone(domain string) {
	l.publish(hypervisor.Event{Domain: domain, State: gone})
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.published, domain)
}

// connect dials the hypervisor, and subscribes to its events. It also publishes every state that differs from the last
// published state, because events are missed while there is no connection.
func (l *link) connect(ctx context.Context) (hypervisor.Conn, <-chan hypervisor.Event, error) {
	conn, err := l.manager.cfg.Dial(ctx, l.host)
	if err != nil {
		return nil, nil, err
	}
	states, events, err := conn.Watch(ctx)
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	for name, was := range l.manager.contacts.takeRecalled(l.host.Name) {
		l.mu.Lock()
		if l.host.Name == "" {
			l.parentNames[name] = cmp.Or(l.parentNames[name], was.Parent)
		}
		if _, exists := states[name]; !exists && l.published[name] == "" {
			l.published[name] = hypervisor.State(was.State) // so that the loop below publishes the domain's removal
		}
		l.mu.Unlock()
	}
	for name := range l.published {
		if _, exists := states[name]; !exists {
			l.publishGone(name)
		}
	}
	for name, state := range states {
		l.publish(hypervisor.Event{Domain: name, State: state})
	}
	return conn, events, nil
}

// wakeAll wakes every try that uses this link. A try may have missed an event, or be backing off after an error.
func (l *link) wakeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for target := range l.parentNames {
		l.manager.w.Wake(target)
	}
}

// resetAttempt makes later callers wait for the next connection attempt. It also discards a pending signal on
// connectNow. The tasks that sent the signal get the outcome of the previous attempt, so they need no new attempt.
func (l *link) resetAttempt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.connectNow:
	default:
	}
	l.attempt = &attempt{done: make(chan struct{})}
}

// publish sends vm.up or vm.down for a domain, unless its state is unchanged or the domain is still starting.
func (l *link) publish(event hypervisor.Event) {
	previous := l.published[event.Domain]
	if event.State == previous || event.State == hypervisor.Starting {
		return
	}
	l.mu.Lock()
	l.published[event.Domain] = event.State
	parent := cmp.Or(l.host.Name, l.parentNames[event.Domain]) // with Config.OneDaemon, the host has no name
	l.mu.Unlock()
	fact := api.Fact{State: string(event.State), Previous: string(previous), Message: event.Reason, Parent: parent}
	what := api.WhatDown
	if event.State == hypervisor.Running {
		what = api.WhatUp
	}
	l.manager.w.Publish(what, event.Domain, fact)
}
