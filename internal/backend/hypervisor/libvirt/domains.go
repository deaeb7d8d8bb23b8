package libvirt

import (
	"cmp"
	"context"
	"fmt"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

func (c *conn) Domain(ctx context.Context, name string) (hypervisor.Domain, hypervisor.Status, error) {
	type answer struct {
		domain hypervisor.Domain
		status hypervisor.Status
	}
	a, err := query(ctx, c, func() (a answer, err error) {
		handle, err := c.rpc.DomainLookupByName(name)
		if err != nil {
			return a, err
		}
		if a.domain, err = c.definition(handle, virt.DomainXMLInactive); err != nil {
			return a, err
		}
		autostart, err := c.rpc.DomainGetAutostart(handle)
		if err != nil {
			return a, err
		}
		state, reason, err := c.rpc.DomainGetState(handle, 0)
		a.status = hypervisor.Status{State: stateOf(state, reason), Autostart: autostart != 0}
		return a, err
	})
	return a.domain, a.status, err
}

func (c *conn) LiveDomain(ctx context.Context, name string) (hypervisor.Domain, error) {
	return query(ctx, c, func() (hypervisor.Domain, error) {
		handle, err := c.rpc.DomainLookupByName(name)
		if err != nil {
			return hypervisor.Domain{}, err
		}
		return c.definition(handle, 0)
	})
}

func (c *conn) MemoryInUse(ctx context.Context) (map[string]uint, error) {
	return query(ctx, c, func() (map[string]uint, error) {
		handles, _, err := c.rpc.ConnectListAllDomains(1, virt.ConnectListDomainsActive)
		if err != nil {
			return nil, err
		}
		memory := map[string]uint{}
		for _, handle := range handles {
			kib, err := c.rpc.DomainGetMaxMemory(handle)
			if hasCode(err, virt.ErrNoDomain) {
				continue // the domain was removed after it was listed
			}
			if err != nil {
				return nil, err
			}
			memory[handle.Name] = uint(kib / 1024)
		}
		return memory, nil
	})
}

func (c *conn) State(ctx context.Context, name string) (hypervisor.State, error) {
	return query(ctx, c, func() (hypervisor.State, error) {
		handle, err := c.rpc.DomainLookupByName(name)
		if err != nil {
			return "", err
		}
		state, reason, err := c.rpc.DomainGetState(handle, 0)
		return stateOf(state, reason), err
	})
}

func (c *conn) AllDomains(ctx context.Context) ([]hypervisor.Domain, error) {
	return query(ctx, c, func() (domains []hypervisor.Domain, err error) {
		handles, _, err := c.rpc.ConnectListAllDomains(1, 0)
		if err != nil {
			return nil, err
		}
		for _, handle := range handles {
			domain, err := c.definition(handle, 0) // the live definition, which includes hot-plugged disks
			if hasCode(err, virt.ErrNoDomain) {
				continue // the domain was removed after it was listed
			}
			if err != nil {
				return nil, err
			}
			domains = append(domains, domain)
		}
		return domains, nil
	})
}

func (c *conn) definition(handle virt.Domain, flags virt.DomainXMLFlags) (hypervisor.Domain, error) {
	text, err := c.rpc.DomainGetXMLDesc(handle, flags)
	if err != nil {
		return hypervisor.Domain{}, err
	}
	return decodeDomain(text)
}

// domainXML returns a domain's XML, both as text and parsed.
func (c *conn) domainXML(handle virt.Domain, flags virt.DomainXMLFlags) (text string, parsed libvirtxml.Domain, err error) {
	if text, err = c.rpc.DomainGetXMLDesc(handle, flags); err != nil {
		return "", parsed, err
	}
	if err := parsed.Unmarshal(text); err != nil {
		return "", parsed, fmt.Errorf("read the XML of domain %s: %w", handle.Name, err)
	}
	return text, parsed, nil
}

func (c *conn) Define(ctx context.Context, domain hypervisor.Domain) error {
	return c.do(ctx, func() error {
		caps, err := c.capabilities()
		if err != nil {
			return err
		}
		text, err := encodeDomain(domain, caps)
		if err != nil {
			return err
		}
		// Check first, because libvirt silently replaces an existing definition and has no flag to prevent that.
		if _, err := c.rpc.DomainLookupByName(domain.Name); !hasCode(err, virt.ErrNoDomain) {
			return cmp.Or(err, fmt.Errorf("%w: domain %s", hypervisor.ErrExists, domain.Name))
		}
		_, err = c.rpc.DomainDefineXMLFlags(text, virt.DomainDefineValidate)
		return err
	})
}

func (c *conn) Start(ctx context.Context, name string) error {
	return c.withDomain(ctx, name, c.rpc.DomainCreate)
}

// Shutdown does not use the guest agent, because that call would block until the guest is down.
func (c *conn) Shutdown(ctx context.Context, name string) error {
	return c.withDomain(ctx, name, func(handle virt.Domain) error {
		return c.rpc.DomainShutdownFlags(handle, virt.DomainShutdownAcpiPowerBtn)
	})
}

// Stop ignores an "operation invalid" error if the domain turns out to be stopped. That error can come from a race:
// libvirt kills QEMU first, and takes the domain's lock afterwards. In between, another thread may record the domain as
// stopped, for example while a restarted daemon reconnects to QEMU. libvirt then reports an error, although the request
// did stop the domain.
func (c *conn) Stop(ctx context.Context, name string) error {
	return c.withDomain(ctx, name, func(handle virt.Domain) error {
		refusal := c.rpc.DomainDestroy(handle)
		if !hasCode(refusal, virt.ErrOperationInvalid) {
			return refusal
		}
		if active, err := c.rpc.DomainIsActive(handle); err != nil || active == 0 {
			return err
		}
		return refusal
	})
}

func (c *conn) Undefine(ctx context.Context, name string) error {
	return c.withDomain(ctx, name, func(handle virt.Domain) error {
		domain, err := c.definition(handle, virt.DomainXMLInactive)
		if err != nil {
			return err
		}
		flags := virt.DomainUndefineManagedSave | virt.DomainUndefineSnapshotsMetadata
		if domain.EFI { // set the flag only when needed, because some drivers reject it
			flags |= virt.DomainUndefineNvram
		}
		return c.rpc.DomainUndefineFlags(handle, flags)
	})
}

func (c *conn) SetAutostart(ctx context.Context, name string, on bool) error {
	var flag int32
	if on {
		flag = 1
	}
	return c.withDomain(ctx, name, func(handle virt.Domain) error { return c.rpc.DomainSetAutostart(handle, flag) })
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

// Watch subscribes to events before it reads the states, so that no change is missed in between.
func (c *conn) Watch(ctx context.Context) (map[string]hypervisor.State, <-chan hypervisor.Event, error) {
	events := make(chan hypervisor.Event)
	err := c.do(ctx, func() error {
		messages, err := c.rpc.LifecycleEvents(context.Background()) // the subscription ends with the connection
		if err == nil {
			go c.forward(messages, events)
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	states, err := c.States(ctx)
	return states, events, err
}

// forward converts libvirt's messages to events. After the connection ends, it discards the remaining messages, because
// go-libvirt requires the channel to be drained.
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

func (c *conn) States(ctx context.Context) (map[string]hypervisor.State, error) {
	return query(ctx, c, c.states)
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

// eventOf converts a lifecycle message to an event. It returns false for a message that muster ignores.
func eventOf(message virt.DomainEventLifecycleMsg) (hypervisor.Event, bool) {
	event := hypervisor.Event{Domain: message.Dom.Name}
	switch virt.DomainEventType(message.Event) {
	case virt.DomainEventDefined:
		event.State = hypervisor.Defined
	case virt.DomainEventUndefined:
		event.State = hypervisor.Undefined
	case virt.DomainEventStarted:
		// Ignore a Started event that comes from an incoming migration. The domain is still paused at that point, and libvirt
		// sends a Resumed event once the domain runs.
		event.State = hypervisor.Running
		return event, virt.DomainEventStartedDetailType(message.Detail) != virt.DomainEventStartedMigrated
	case virt.DomainEventResumed:
		event.State = hypervisor.Running
	case virt.DomainEventSuspended:
		event.State = hypervisor.Paused
		if virt.DomainEventSuspendedDetailType(message.Detail) == virt.DomainEventSuspendedIoerror {
			event.Reason = "I/O error"
		}
	case virt.DomainEventPmsuspended:
		event.State = hypervisor.Paused
	case virt.DomainEventCrashed:
		event.State = hypervisor.Crashed
	case virt.DomainEventStopped:
		event.State, event.Reason = hypervisor.Stopped, stopReasons[virt.DomainEventStoppedDetailType(message.Detail)]
	}
	return event, event.State != ""
}
