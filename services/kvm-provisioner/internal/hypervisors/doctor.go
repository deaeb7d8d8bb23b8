package hypervisors

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/process/panics"
)

// Diagnose serves `muster doctor`. It checks the storage pool of each configured hypervisor, over a temporary
// connection to the address that a run would dial.
func (m *Manager) Diagnose(ctx context.Context, pool string) (string, error) {
	names := slices.Sorted(maps.Keys(m.cfg.Hosts))
	if m.cfg.OneDaemon {
		names = []string{"the hypervisor"}
	}
	if len(names) == 0 {
		return "the URI is valid, but no hypervisor was tried: list some in MUSTER_LIBVIRT_HYPERVISORS", nil
	}
	found, errs := make([]hypervisor.Resources, len(names)), make([]error, len(names))
	var running sync.WaitGroup
	for i, name := range names {
		running.Go(func() {
			found[i], errs[i] = panics.CatchValue(ctx, func() (hypervisor.Resources, error) {
				return m.readResources(ctx, name, pool)
			})
		})
	}
	running.Wait()
	free := found[0].PoolFree
	for _, resources := range found {
		free = min(free, resources.PoolFree)
	}
	summary := fmt.Sprintf("reached %s, with at least %s free in the pool %s",
		english.Plural(len(names), "hypervisor", ""), humanize.IBytes(free), pool)
	if i := slices.IndexFunc(names, m.isDialledByName); i >= 0 {
		summary += fmt.Sprintf("; %s was dialled by name, so list it as %[1]s=ADDRESS if your plans give it an address", names[i])
	}
	return summary, errors.Join(errs...)
}

func (m *Manager) isDialledByName(name string) bool {
	_, err := netip.ParseAddr(name)
	return !m.cfg.OneDaemon && err != nil && m.locate(hypervisor.Host{Name: name}).Address == ""
}

func (m *Manager) readResources(ctx context.Context, name, pool string) (hypervisor.Resources, error) {
	grant, err := descriptors.Take(ctx, descriptors.Transfers, hypervisor.DescriptorsPerDial)
	if err != nil {
		return hypervisor.Resources{}, fmt.Errorf("%s was not checked, because no file descriptor was free: %s",
			name, descriptors.Shortage())
	}
	defer grant.Release()
	host, advice := m.locate(hypervisor.Host{Name: name}), "check MUSTER_LIBVIRT_URI"
	if m.isDialledByName(name) {
		advice += ", or list it as " + name + "=ADDRESS in MUSTER_LIBVIRT_HYPERVISORS if your plans give it an address"
	} else if host.Address != "" {
		name += " at " + host.Address
	}
	conn, err := m.cfg.Dial(ctx, host)
	if err != nil {
		return hypervisor.Resources{}, fmt.Errorf("connect to %s: %w; %s", name, err, advice)
	}
	defer conn.Close()
	resources, err := conn.Resources(ctx, pool)
	if err != nil {
		err = fmt.Errorf("%s: %w; check MUSTER_LIBVIRT_POOL", name, err)
	}
	return resources, err
}
