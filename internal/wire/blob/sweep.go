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

const (
	// An unfinished upload counts as abandoned once it has had no new chunk for maxUploadTime.
	maxUploadTime = 10 * time.Minute
	// keepOwn is how long an object stays in an uploader's own part. The coordinator copies what a run needs as it starts.
	keepOwn = time.Hour
)

// Sweep deletes each object for which garbage returns true. It also purges two things that NATS would keep for ever: the
// markers of deleted objects, and the chunks of abandoned uploads.
func (b Bucket) Sweep(ctx context.Context, js jetstream.JetStream, garbage func(name string, stored time.Time) bool) error {
	return b.sweep(ctx, js, garbage, time.Now())
}

func (b Bucket) sweep(
	ctx context.Context, js jetstream.JetStream, garbage func(name string, stored time.Time) bool, now time.Time,
) error {
	stream, err := js.Stream(ctx, "OBJ_"+string(b))
	if err != nil {
		return fmt.Errorf("open %s: %w", b, err)
	}
	chunks, metas := b.chunks(Shared), b.metadata(Shared)
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(chunks+">"))
	if err != nil {
		return fmt.Errorf("list the subjects of %s: %w", b, err)
	}
	// Do not use the library's List and Delete: they would put text that an uploader chose into the subject of a request. A
	// purge request carries that text only in its body. Each purge stops at the last sequence that was read above, so it
	// cannot delete a newer upload.
	purge := func(subject string) error {
		if strings.ContainsAny(subject, "*>") { // NATS can store such a subject, but a purge would treat it as a wildcard
			return nil
		}
		return stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(info.State.LastSeq+1))
	}
	orphans, deleted := info.State.Subjects, map[string]bool{}
	query := store.Query{Stream: info.Config.Name, Subjects: metas + ">", Latest: true}
	err = store.Read(ctx, js, query, func(m store.Message) error {
		var object jetstream.ObjectInfo
		uploader, _ := splitUploader(strings.TrimPrefix(m.Subject, metas))
		expired := uploader != Shared && now.Sub(m.Stored) > keepOwn
		if json.Unmarshal(m.Data, &object) == nil && !object.Deleted && !expired && !garbage(object.Name, m.Stored) {
			delete(orphans, b.chunks(uploader)+object.NUID)
			return nil
		}
		deleted[b.chunks(uploader)+object.NUID] = true
		return purge(m.Subject)
	})
	if err != nil {
		return fmt.Errorf("list %s: %w", b, err)
	}
	for subject := range orphans {
		if _, id := splitUploader(strings.TrimPrefix(subject, chunks)); !deleted[subject] && validChunksID.MatchString(id) {
			last, err := stream.GetLastMsgForSubject(ctx, subject)
			if err != nil || now.Sub(last.Time) <= maxUploadTime {
				continue // the upload may still be under way; the next sweep checks again
			}
		}
		if err := purge(subject); err != nil {
			return fmt.Errorf("delete from %s: %w", b, err)
		}
	}
	return nil
}
