package blob

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
)

// ErrMisnamed is for an object that Put did not store. Whoever may upload can also overwrite.
var ErrMisnamed = errors.New("the object is not named by its hash: sha256-, and then 64 hexadecimal digits")

// An object's name and the id of its chunks become part of a subject. NATS closes a connection that sends a subject which
// is too long or has a space.
const longestName = 200

var chunksID = regexp.MustCompile(`^\w{1,64}$`)

// Unusable tells whether an error from Get lies with the object, so that asking again will not help.
func Unusable(err error) bool {
	return errors.Is(err, ErrMisnamed) || errors.Is(err, jetstream.ErrObjectNotFound)
}

const (
	// replicaLag is how long a cluster is given to know of an object. Any replica may answer, also one that is behind.
	replicaLag = 5 * time.Second
	// slowestRead ends the wait for chunks that were deleted meanwhile.
	slowestRead = time.Minute
)

// Get returns what Put stored. It reads the chunks itself, because the library would follow a link into another bucket,
// and would stop short at the end of a replica that is behind.
func (b Bucket) Get(ctx context.Context, js jetstream.JetStream, name string) (data []byte, err error) {
	if name == "" || len(name) > longestName {
		return nil, fmt.Errorf("read %.80q: %w", name, ErrMisnamed)
	}
	ctx, cancel := context.WithCancelCause(ctx) // a deadline would replace the library's shorter one for each request
	defer cancel(nil)
	defer time.AfterFunc(slowestRead, func() { cancel(jetstream.ErrObjectNotFound) }).Stop()
	info, err := b.describe(ctx, js, name)
	if errors.Is(err, jetstream.ErrBadObjectMeta) || (err == nil && !chunksID.MatchString(info.NUID)) {
		err = ErrMisnamed
	}
	if err == nil && info.Chunks > 0 {
		query := store.Query{Stream: "OBJ_" + string(b), Subjects: "$O." + string(b) + ".C." + info.NUID}
		err = store.Follow(ctx, js, query, func(m store.Message) error {
			if data, info.Chunks = append(data, m.Data...), info.Chunks-1; info.Chunks == 0 {
				return store.ErrEnough
			}
			return nil
		})
	}
	if err == nil && path.Base(name) != Name(data) {
		err = ErrMisnamed
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	return data, nil
}

func (b Bucket) describe(ctx context.Context, js jetstream.JetStream, name string) (*jetstream.ObjectInfo, error) {
	bucket, err := js.ObjectStore(ctx, string(b))
	if err != nil {
		return nil, err
	}
	alone := js.Conn().ConnectedClusterName() == ""
	for began := time.Now(); ; {
		info, err := bucket.GetInfo(ctx, name)
		if !errors.Is(err, jetstream.ErrObjectNotFound) || alone || time.Since(began) > replicaLag {
			return info, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(50 * time.Millisecond):
		}
	}
}
