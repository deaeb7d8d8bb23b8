package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// History returns the commands that took effect or were refused, oldest first. If run is not empty, it returns only those
// for that run's line of retries. It needs no coordinator, and the run may have been purged.
func (c *Client) History(ctx context.Context, run string) ([]api.HistoryEntry, error) {
	// The newest entries may be only in the log. They leave the log after they are copied, so the log is read first.
	newest, err := c.readHistory(ctx, store.Query{Stream: api.StreamLog, Subjects: store.HistoryOutbox})
	if err != nil {
		return nil, err
	}
	copied, err := c.readHistory(ctx, store.Query{Stream: api.StreamHistory})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, fmt.Errorf("this server has no stream %s. Upgrade or restart muster-coordinator, "+
			"which creates the stream if NATS allows one more", api.StreamHistory)
	}
	if err != nil {
		return nil, err
	}
	return MergeHistory(run, copied, newest), nil
}

func (c *Client) readHistory(ctx context.Context, query store.Query) (entries []api.HistoryEntry, _ error) {
	err := store.Read(ctx, c.js, query, func(m store.Message) error {
		var entry api.HistoryEntry
		if json.Unmarshal(m.Data, &entry) == nil {
			entries = append(entries, entry)
		}
		return nil
	})
	return entries, err
}

// MergeHistory makes one history out of several, in which each entry appears once. The order and run are as for
// [Client.History].
func MergeHistory(run string, histories ...[]api.HistoryEntry) []api.HistoryEntry {
	all := slices.Concat(histories...)
	merged, seen, line := []api.HistoryEntry{}, map[string]bool{}, lineOf(run, all)
	for _, entry := range all {
		if !seen[entry.ID] && (run == "" || line[entry.Run]) {
			merged, seen[entry.ID] = append(merged, entry), true
		}
	}
	slices.SortStableFunc(merged, func(a, b api.HistoryEntry) int { return a.Time.Compare(b.Time) })
	return merged
}

// lineOf returns a run, and the earlier and later runs that retries link it to.
func lineOf(run string, entries []api.HistoryEntry) map[string]bool {
	linked := map[string][]string{}
	for _, e := range entries {
		if e.RetryOf != "" {
			linked[e.Run] = append(linked[e.Run], e.RetryOf)
			linked[e.RetryOf] = append(linked[e.RetryOf], e.Run)
		}
	}
	line := map[string]bool{}
	for queue := []string{run}; len(queue) > 0; queue = queue[1:] {
		if id := queue[0]; !line[id] {
			line[id], queue = true, append(queue, linked[id]...)
		}
	}
	return line
}
