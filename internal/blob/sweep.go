package blob

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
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
	store, err := js.ObjectStore(ctx, string(b))
	if err != nil {
		return fmt.Errorf("open %s: %w", b, err)
	}
	stream, err := js.Stream(ctx, "OBJ_"+string(b))
	if err != nil {
		return fmt.Errorf("open %s: %w", b, err)
	}
	chunks, metas := "$O."+string(b)+".C.", "$O."+string(b)+".M."
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(">"))
	if err != nil {
		return fmt.Errorf("list the subjects of %s: %w", b, err)
	}
	purge := func(subject string) error { // which spares whatever has been stored since
		return stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(info.State.LastSeq+1))
	}
	objects, err := store.List(ctx, jetstream.ListObjectsShowDeleted())
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return fmt.Errorf("list %s: %w", b, err)
	}
	var errs []error
	unclaimed := info.State.Subjects
	for _, object := range objects {
		meta := metas + base64.URLEncoding.EncodeToString([]byte(object.Name))
		delete(unclaimed, meta)
		delete(unclaimed, chunks+object.NUID)
		if object.Deleted {
			errs = append(errs, purge(meta))
		} else if garbage(object.Name, object.ModTime) {
			errs = append(errs, store.Delete(ctx, object.Name))
		}
	}
	for subject := range unclaimed {
		if strings.HasPrefix(subject, metas) { // the list was cut short, so the other chunks may have an object after all
			return errors.Join(errs...)
		}
	}
	for subject := range unclaimed {
		last, err := stream.GetLastMsgForSubject(ctx, subject)
		if err == nil && last.Time.Before(abandoned) {
			err = purge(subject)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
