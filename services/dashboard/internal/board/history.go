package board

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxHistory limits the number of records, and the number of facts, in a host's history. The newest entries are kept.
const maxHistory = 500

// History is what has happened to one host, oldest first.
type History struct {
	Records []api.Record `json:"records"`
	Facts   []Fact       `json:"facts"`
	// Cut means that older entries were left out.
	Cut bool `json:"cut,omitempty"`
}

// Fact is a state that a backend reported for a host. Backends report states even when no run involves the host.
type Fact struct {
	Time time.Time `json:"time"`
	Noun string    `json:"noun"`
	api.Fact
}

// History returns a host's records in one run, or in all runs if run is empty, together with the facts that backends
// have reported about the host.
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
	records := api.Record{Run: cmp.Or(run, "*"), Kind: "*", Stage: "*", Target: host}.Subject()
	err := store.Read(ctx, all.js, store.Query{Stream: api.StreamLog, Subjects: records}, func(m store.Message) error {
		var record api.Record
		if json.Unmarshal(m.Data, &record) == nil && record.Kind != api.KindRemembered {
			h.Records = appendNewest(h.Records, record, &h.Cut)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return h, all.addReports(ctx, h, host)
}

func appendNewest[T any](list []T, entry T, cut *bool) []T {
	if len(list) == maxHistory {
		list, *cut = list[1:], true
	}
	return append(list, entry)
}
