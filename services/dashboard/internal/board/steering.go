package board

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxCommands limits the commands in an update.
const maxCommands = 50

// steeringKinds are the kinds of record that a command to a live run can cause.
var steeringKinds = []string{api.KindPaused, api.KindResumed, api.KindApproved, api.KindRetried, api.KindStopping}

// readSteering returns the run's records of the steeringKinds, up to a sequence of the log, oldest first.
func (b *board) readSteering(ctx context.Context, through uint64) (records []api.Record, _ error) {
	var messages []store.Message
	for _, kind := range steeringKinds {
		for _, stage := range []string{"", "*"} {
			query := store.Query{Stream: api.StreamLog, Subjects: api.Record{Run: b.run, Kind: kind, Stage: stage}.Subject()}
			err := store.Read(ctx, b.js, query, func(m store.Message) error {
				messages = append(messages, m)
				return nil
			})
			if err != nil {
				return nil, err
			}
		}
	}
	slices.SortFunc(messages, func(a, b store.Message) int { return cmp.Compare(a.Sequence, b.Sequence) })
	for _, m := range messages {
		var record api.Record
		if m.Sequence <= through && json.Unmarshal(m.Data, &record) == nil {
			records = append(records, record)
		}
	}
	return records, nil
}

// stopsNow tells whether `muster cancel --now` has been given. A report does not say so.
func stopsNow(steering []api.Record) bool {
	return slices.ContainsFunc(steering, func(record api.Record) bool { return record.Now })
}

func lastCommands(steering []api.Record) []api.Record {
	commands := slices.DeleteFunc(slices.Clone(steering), func(record api.Record) bool { return record.Command == nil })
	return commands[max(len(commands)-maxCommands, 0):]
}
