package actions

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

// Find serves the maas source. It returns the selected machines under their full names, sorted by name.
func (h *Handlers) Find(ctx context.Context, q spec.Query) ([]api.Found, error) {
	selected, err := h.client.Machines(ctx, maas.Selection{Zones: q.Zone, Pools: q.Pool, Tags: q.Tags})
	if answer, answered := errors.AsType[*maas.Error](err); answered && answer.Code == http.StatusBadRequest {
		return nil, worker.Fail(spec.ReasonRefused, "%s", answer.Message)
	}
	var found []api.Found
	for _, m := range selected {
		labels := map[string]string{"zone": m.Zone.Name, "pool": m.Pool.Name}
		found = append(found, api.Found{Name: m.FQDN, Address: m.Address(), Labels: labels})
	}
	slices.SortFunc(found, func(a, b api.Found) int { return strings.Compare(a.Name, b.Name) })
	return found, err
}
