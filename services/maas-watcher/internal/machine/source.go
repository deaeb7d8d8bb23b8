package machine

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// Find serves the maas source. It gives the machines by their full names, in the order of those.
func (a *Actions) Find(ctx context.Context, q spec.Query) ([]api.Found, error) {
	machines, err := a.client.Machines(ctx, maas.Selection{Zones: q.Zone, Pools: q.Pool, Tags: q.Tags})
	if answer, answered := errors.AsType[*maas.Error](err); answered && answer.Code == http.StatusBadRequest {
		return nil, worker.Fail(reasonRefused, "%s", answer.Message)
	}
	var found []api.Found
	for _, m := range machines {
		labels := map[string]string{"zone": m.Zone.Name, "pool": m.Pool.Name}
		found = append(found, api.Found{Name: m.FQDN, Address: m.Address(), Labels: labels})
	}
	slices.SortFunc(found, func(a, b api.Found) int { return strings.Compare(a.Name, b.Name) })
	return found, err
}
