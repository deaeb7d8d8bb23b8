package overview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

// Fleets returns the fleets that the stores of the newest maxRuns runs know, and then that of `muster up`. It skips the
// stores that cannot be read.
func (o *Overview) Fleets(ctx context.Context, maxRuns int) (fleets []*api.HostsPage, _ error) {
	ids := embedded.RunIDs(o.dataDir)
	for _, id := range append(ids[:min(maxRuns, len(ids))], "") {
		if r := o.reader(id); r.store.Exists() {
			fleet, err := r.fleet(ctx)
			if err == nil {
				fleets = append(fleets, fleet)
			} else if !errors.Is(err, errUnreadable) {
				return nil, fmt.Errorf("%s: %w", cmp.Or(id, "muster up"), err)
			}
		}
	}
	return fleets, nil
}

// rememberedFleet is the fleet of a store that no process serves. It holds for as long as the store has this version.
type rememberedFleet struct {
	api.HostsPage
	version embedded.Version
}

func (r *reader) fleet(ctx context.Context) (*api.HostsPage, error) {
	version := r.store.Version()
	if last := r.lastFleet.Load(); last != nil && last.version.Equal(version) {
		return withPresentAges(last.HostsPage), nil
	}
	store, err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	asking, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var fleet *api.HostsPage
	if err = ping(store.Conn); err == nil {
		fleet, err = client.New(store.Conn).Fleet(asking, "")
	}
	if err != nil && store.Conn.IsClosed() && ctx.Err() == nil {
		return r.fleet(ctx) // the store's process has just started or exited
	}
	if err != nil || store.ResumeCommand == "" {
		return fleet, err
	}
	r.lastFleet.Store(&rememberedFleet{*fleet, version})
	return withPresentAges(*fleet), nil
}

// withPresentAges returns a copy of the fleet, in which each sighting has its age as of now.
func withPresentAges(fleet api.HostsPage) *api.HostsPage {
	aged := func(seen *api.Sighting) *api.Sighting {
		if seen == nil {
			return nil
		}
		now := *seen
		now.AgeSeconds = int64(time.Since(seen.Time).Seconds())
		return &now
	}
	fleet.Hosts = slices.Clone(fleet.Hosts)
	for i := range fleet.Hosts {
		host := &fleet.Hosts[i]
		host.Machine, host.VM, host.Minion = aged(host.Machine), aged(host.VM), aged(host.Minion)
	}
	return &fleet
}
