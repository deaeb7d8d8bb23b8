package blob

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
)

// longestUpload is how long chunks may lie there before the object that they belong to is complete.
const longestUpload = 10 * time.Minute

// Sweep deletes the objects that are garbage. It also purges what NATS would keep for ever: the markers of earlier
// deletions, and the chunks of uploads that were never finished.
func (b Bucket) Sweep(ctx context.Context, js jetstream.JetStream, garbage func(name string, stored time.Time) bool) error {
	return b.sweep(ctx, js, garbage, time.Now().Add(-longestUpload))
}

func (b Bucket) sweep(
	ctx context.Context, js jetstream.JetStream, garbage func(name string, stored time.Time) bool, abandoned time.Time,
) error {
	stream, err := js.Stream(ctx, "OBJ_"+string(b))
	if err != nil {
		return fmt.Errorf("open %s: %w", b, err)
	}
	chunks, metas := "$O."+string(b)+".C.", "$O."+string(b)+".M."
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(chunks+">"))
	if err != nil {
		return fmt.Errorf("list the subjects of %s: %w", b, err)
	}
	// The library's List and Delete would put an uploader's text into subjects. Here it goes only into a purge's body.
	purge := func(subject string) error { // which spares whatever has been stored since
		if strings.ContainsAny(subject, "*>") { // NATS stores such a subject, but would purge all that it matches
			return nil
		}
		return stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(info.State.LastSeq+1))
	}
	unclaimed, deleted := info.State.Subjects, map[string]bool{}
	query := store.Query{Stream: info.Config.Name, Subjects: metas + ">", Latest: true}
	err = store.Read(ctx, js, query, func(m store.Message) error {
		var object jetstream.ObjectInfo
		if json.Unmarshal(m.Data, &object) == nil && !object.Deleted && !garbage(object.Name, m.Stored) {
			delete(unclaimed, chunks+object.NUID)
			return nil
		}
		deleted[chunks+object.NUID] = true
		return purge(m.Subject)
	})
	if err != nil {
		return fmt.Errorf("list %s: %w", b, err)
	}
	for subject := range unclaimed {
		if !deleted[subject] && chunksID.MatchString(strings.TrimPrefix(subject, chunks)) {
			last, err := stream.GetLastMsgForSubject(ctx, subject)
			if err != nil || !last.Time.Before(abandoned) {
				continue // the next sweep looks again
			}
		}
		if err := purge(subject); err != nil {
			return fmt.Errorf("delete from %s: %w", b, err)
		}
	}
	return nil
}
