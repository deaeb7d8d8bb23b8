package libvirt

import (
	"cmp"
	"context"
	"fmt"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/muster-fleet/muster/internal/hypervisor"
)

func (c *conn) Domain(ctx context.Context, name string) (hypervisor.Domain, hypervisor.Status, error) {
	type answer struct {
		domain hypervisor.Domain
		status hypervisor.Status
	}
	a, err := ask(ctx, c, func() (a answer, err error) {
		handle, err := c.rpc.DomainLookupByName(name)
		if err != nil {
			return a, err
		}
		text, err := c.rpc.DomainGetXMLDesc(handle, virt.DomainXMLInactive)
		if err != nil {
			return a, err
		}
		autostart, err := c.rpc.DomainGetAutostart(handle)
		if err != nil {
			return a, err
		}
		state, reason, err := c.rpc.DomainGetState(handle, 0)
		if err != nil {
			return a, err
		}
		a.status = hypervisor.Status{State: stateOf(state, reason), Autostart: autostart != 0}
		a.domain, err = decodeDomain(text)
		return a, err
	})
	return a.domain, a.status, err
}

func (c *conn) Define(ctx context.Context, domain hypervisor.Domain) error {
	return c.do(ctx, func() error {
		capabilities, err := c.rpc.ConnectGetCapabilities()
		if err != nil {
			return err
		}
		text, err := encodeDomain(domain, capabilities)
		if err != nil {
			return err
		}
		// libvirt would replace the definition, and has no flag against that.
		if _, err := c.rpc.DomainLookupByName(domain.Name); !hasCode(err, virt.ErrNoDomain) {
			return cmp.Or(err, fmt.Errorf("%w: domain %s", hypervisor.ErrExists, domain.Name))
		}
		_, err = c.rpc.DomainDefineXML(text)
		return err
	})
}

func (c *conn) Start(ctx context.Context, name string) error {
	return c.withDomain(ctx, name, c.rpc.DomainCreate)
}

func (c *conn) Autostart(ctx context.Context, name string) error {
	return c.withDomain(ctx, name, func(handle virt.Domain) error { return c.rpc.DomainSetAutostart(handle, 1) })
}

func (c *conn) withDomain(ctx context.Context, name string, call func(virt.Domain) error) error {
	return c.do(ctx, func() error {
		handle, err := c.rpc.DomainLookupByName(name)
		if err != nil {
			return err
		}
		return call(handle)
	})
}

// Watch subscribes before it reads, so that no change falls between the two.
func (c *conn) Watch(ctx context.Context) (map[string]hypervisor.State, <-chan hypervisor.Event, error) {
	events := make(chan hypervisor.Event)
	err := c.do(ctx, func() error {
		messages, err := c.rpc.LifecycleEvents(context.Background()) // it ends with the connection
		if err == nil {
			go c.forward(messages, events)
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	states, err := ask(ctx, c, c.states)
	return states, events, err
}

// forward reads messages to their end, as go-libvirt requires, whether or not anyone takes the events.
func (c *conn) forward(messages <-chan virt.DomainEventLifecycleMsg, events chan<- hypervisor.Event) {
	defer close(events)
	for message := range messages {
		if event, ok := eventOf(message); ok {
			select {
			case events <- event:
			case <-c.life.Done():
			}
		}
	}
}

func (c *conn) states() (map[string]hypervisor.State, error) {
	records, err := c.rpc.ConnectGetAllDomainStats(nil, uint32(virt.DomainStatsState), 0)
	if err != nil {
		return nil, err
	}
	states := make(map[string]hypervisor.State, len(records))
	for _, record := range records {
		fields := map[string]int32{}
		for _, param := range record.Params {
			fields[param.Field], _ = param.Value.I.(int32)
		}
		states[record.Dom.Name] = stateOf(fields["state.state"], fields["state.reason"])
	}
	return states, nil
}

func stateOf(state, reason int32) hypervisor.State {
	switch virt.DomainState(state) {
	case virt.DomainRunning, virt.DomainBlocked:
		return hypervisor.Running
	case virt.DomainPaused:
		if virt.DomainPausedReason(reason) == virt.DomainPausedStartingUp {
			return hypervisor.Starting
		}
		return hypervisor.Paused
	case virt.DomainPmsuspended:
		return hypervisor.Paused
	case virt.DomainShutdown:
		return hypervisor.Stopping
	case virt.DomainCrashed:
		return hypervisor.Crashed
	}
	return hypervisor.Stopped
}

var stopReasons = map[virt.DomainEventStoppedDetailType]string{
	virt.DomainEventStoppedShutdown:  "shut down",
	virt.DomainEventStoppedDestroyed: "destroyed",
	virt.DomainEventStoppedCrashed:   "crashed",
	virt.DomainEventStoppedMigrated:  "migrated",
	virt.DomainEventStoppedSaved:     "saved",
	virt.DomainEventStoppedFailed:    "its emulator failed",
}

func eventOf(message virt.DomainEventLifecycleMsg) (hypervisor.Event, bool) {
	event := hypervisor.Event{Domain: message.Dom.Name}
	switch virt.DomainEventType(message.Event) {
	case virt.DomainEventStarted:
		// A migration arrives paused, and says Resumed once it runs.
		event.State = hypervisor.Running
		return event, virt.DomainEventStartedDetailType(message.Detail) != virt.DomainEventStartedMigrated
	case virt.DomainEventResumed:
		event.State = hypervisor.Running
	case virt.DomainEventSuspended:
		event.State = hypervisor.Paused
		if virt.DomainEventSuspendedDetailType(message.Detail) == virt.DomainEventSuspendedIoerror {
			event.Why = "I/O error"
		}
	case virt.DomainEventPmsuspended:
		event.State = hypervisor.Paused
	case virt.DomainEventCrashed:
		event.State = hypervisor.Crashed
	case virt.DomainEventStopped:
		event.State, event.Why = hypervisor.Stopped, stopReasons[virt.DomainEventStoppedDetailType(message.Detail)]
	}
	return event, event.State != ""
}
