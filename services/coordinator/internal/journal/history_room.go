package journal

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// A full stream drops its oldest messages, whoever they are from. So one user's flood of commands could erase what all the
// others have done. To prevent that, the history is trimmed before it is full, at the cost of the user who has the most.

// subjectOf returns muster.history.done.<run>.<user>.<id>, or muster.history.refused.<user>.
func subjectOf(e api.HistoryEntry) string {
	user := e.By
	if user == "" || strings.ContainsAny(user, ".*> \t") {
		user = "_"
	}
	if e.Refused != nil {
		return "muster.history.refused." + user
	}
	return "muster.history.done." + e.Run + "." + user + "." + e.ID
}

// shareOf returns a filter that matches the same user's entries of the same kind as the entry on a subject.
func shareOf(subject string) string {
	if tokens := strings.Split(subject, "."); len(tokens) == 6 {
		return "muster.history.done.*." + tokens[4] + ".*"
	}
	return subject
}

// trimHistory deletes the older half of the largest share, if the history is nearly full. A share keeps its newest entry,
// so CopyHistory still finds where to go on.
func trimHistory(ctx context.Context, js jetstream.JetStream) error {
	info, err := store.Info(ctx, js, api.StreamHistory, "")
	if err != nil || info.Config.MaxBytes <= 0 || int64(info.State.Bytes) < info.Config.MaxBytes/8*7 {
		return err
	}
	var largest string
	sizes, sequences := map[string]int{}, map[string][]uint64{}
	err = store.Read(ctx, js, store.Query{Stream: api.StreamHistory}, func(m store.Message) error {
		share := shareOf(m.Subject)
		sizes[share] += len(m.Data)
		sequences[share] = append(sequences[share], m.Sequence)
		if sizes[share] > sizes[largest] {
			largest = share
		}
		return nil
	})
	all := sequences[largest]
	if err != nil || len(all) < 2 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	stream, err := js.Stream(ctx, api.StreamHistory)
	if err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(largest), jetstream.WithPurgeSequence(all[len(all)/2]))
}
