package board

import (
	"cmp"
	"context"
	"slices"

	"github.com/muster-fleet/muster/internal/wire/facts"
	"github.com/muster-fleet/muster/pkg/api"
)

// addReports adds what the backends have reported about a host, under whichever name each backend has for the host. Only
// the coordinator knows those names. Without its answer, only the reports under the host's own name are found.
func (all *Boards) addReports(ctx context.Context, h *History, name string) error {
	var host api.Host
	h.consult(ctx, func(ctx context.Context) error {
		hosts, err := all.client.Hosts(ctx, name)
		if len(hosts) == 1 {
			host = hosts[0]
		}
		return err
	})
	var found []facts.Report
	for noun, seen := range map[string]*api.Sighting{
		api.NounMachine: host.Machine, api.NounVM: host.VM, api.NounMinion: host.Minion,
	} {
		reportedAs, worker := name, ""
		if seen != nil {
			reportedAs, worker = cmp.Or(seen.Name, host.Name), seen.Worker
		}
		if api.CheckName(reportedAs) != nil {
			continue
		}
		err := facts.Read(ctx, all.js, noun, reportedAs, func(r facts.Report) {
			if r.State != "" && (worker == "" || worker == r.Worker) { // another backend may have a host of the same name
				found = append(found, r)
			}
		})
		if err != nil {
			return err
		}
	}
	slices.SortFunc(found, func(a, b facts.Report) int { return cmp.Compare(a.Sequence, b.Sequence) })
	for _, r := range found {
		h.Facts = appendNewest(h.Facts, Fact{r.Time, r.Noun, r.Fact}, &h.Cut)
	}
	return nil
}
