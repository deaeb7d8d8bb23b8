package board

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxHistory limits the number of records, and the number of facts, in a host's history. The newest entries are kept.
const maxHistory = 500

// coordinatorTimeout limits the wait for the coordinator, so that a history can be read while no coordinator runs.
const coordinatorTimeout = 2 * time.Second

// History is what has happened to one host, oldest first.
type History struct {
	Records []api.Record `json:"records"`
	Facts   []Fact       `json:"facts"`
	// Cut means that older entries were left out.
	Cut bool `json:"cut,omitempty"`
	// Checks are those runs of the records that are checks.
	Checks []string `json:"checks,omitempty"`
	// Partial means that the coordinator did not answer. Retries and checks are then unknown, as are the host's other names.
	Partial bool `json:"partial,omitempty"`
}

// Fact is a state that a backend reported for a host. Backends report states even when no run involves the host.
type Fact struct {
	Time time.Time `json:"time"`
	Noun string    `json:"noun"`
	api.Fact
}

// History returns a host's records in a run's line of retries, or in all runs if run is empty, together with the facts
// that backends have reported about the host.
func (all *Boards) History(ctx context.Context, run, host string) (*History, error) {
	// The host and the run become parts of NATS subjects. Validate both, because a wildcard would match other hosts or
	// runs.
	if err := api.CheckName(host); err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "the host's name %v", err)
	}
	if err := api.CheckToken(run); err != nil && run != "" {
		return nil, api.Errorf(api.CodeBadRequest, "the run's id %v", err)
	}
	if !all.js.Conn().IsConnected() {
		return nil, all.unavailable()
	}
	h := &History{Records: []api.Record{}, Facts: []Fact{}}
	runs := []string{"*"}
	if run != "" {
		runs = all.lineOf(ctx, h, run)
	}
	for _, run := range runs {
		if err := all.addRecords(ctx, h, run, host); err != nil {
			return nil, err
		}
	}
	all.addChecks(ctx, h)
	return h, all.addReports(ctx, h, host)
}

// consult asks the coordinator on behalf of a history. Without an answer it marks the history as partial, and asks
// nothing more.
func (h *History) consult(ctx context.Context, ask func(context.Context) error) {
	if h.Partial {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, coordinatorTimeout)
	defer cancel()
	err := ask(ctx)
	h.Partial = err != nil && !errors.Is(err, errNotFound)
}

// lineOf returns the ids of a run's line of retries, oldest first.
func (all *Boards) lineOf(ctx context.Context, h *History, run string) (ids []string) {
	h.consult(ctx, func(ctx context.Context) error {
		report, err := all.client.Get(ctx, run)
		if err != nil {
			return err
		}
		line, err := all.line(ctx, *report)
		for _, report := range line {
			ids = append(ids, report.Run)
		}
		return err
	})
	if len(ids) == 0 {
		return []string{run}
	}
	return ids
}

func (all *Boards) addRecords(ctx context.Context, h *History, run, host string) error {
	subjects := api.Record{Run: run, Kind: "*", Stage: "*", Target: host}.Subject()
	return store.Read(ctx, all.js, store.Query{Stream: api.StreamLog, Subjects: subjects}, func(m store.Message) error {
		var record api.Record
		if json.Unmarshal(m.Data, &record) == nil && record.Kind != api.KindRemembered {
			h.Records = appendNewest(h.Records, record, &h.Cut)
		}
		return nil
	})
}

func (all *Boards) addChecks(ctx context.Context, h *History) {
	var runs []string
	for _, record := range h.Records {
		runs = append(runs, record.Run)
	}
	slices.Sort(runs)
	for _, run := range slices.Compact(runs) {
		h.consult(ctx, func(ctx context.Context) error {
			report, err := all.client.Get(ctx, run)
			if err == nil && report.Check {
				h.Checks = append(h.Checks, run)
			}
			return err
		})
	}
}

func appendNewest[T any](list []T, entry T, cut *bool) []T {
	if len(list) == maxHistory {
		list, *cut = list[1:], true
	}
	return append(list, entry)
}
