package blob

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
)

// ErrMisnamed means that an object's name is not the hash of its content, so Put did not store it. Get checks the hash
// because any user who may upload objects can also overwrite them.
var ErrMisnamed = errors.New("the object is not named by its hash (sha256- followed by 64 hexadecimal digits)")

// An object's name and the id of its chunks become part of a subject, so Get checks both first. NATS closes a connection
// that sends a subject which is too long or contains a space.
const maxNameLength = 200

var validChunksID = regexp.MustCompile(`^\w{1,64}$`)

// Unusable tells whether an error from Get means that the object is missing or invalid. A retry will not help then.
func Unusable(err error) bool {
	return errors.Is(err, ErrMisnamed) || errors.Is(err, jetstream.ErrObjectNotFound)
}

const (
	// replicaLag is how long Get waits for a missing object to appear on a cluster. The replica that answers may be behind.
	replicaLag = 5 * time.Second
	// readTimeout stops Get from waiting for ever for chunks that were deleted during the read.
	readTimeout = time.Minute
)

// Get returns the data that Put stored. It reads the chunks itself instead of calling the NATS library's Get. The
// library would follow a link into another bucket, and would return too little from a replica that is behind.
func (b Bucket) Get(ctx context.Context, js jetstream.JetStream, name string) ([]byte, error) {
	return b.GetFrom(ctx, js, Shared, name)
}

// GetFrom is Get for one of an uploader's objects.
func (b Bucket) GetFrom(ctx context.Context, js jetstream.JetStream, uploader, name string) (data []byte, err error) {
	if name == "" || len(name) > maxNameLength {
		return nil, fmt.Errorf("read %.80q: %w", name, ErrMisnamed)
	}
	// Use a timer, because a deadline on ctx would replace the library's shorter timeout for each request.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(readTimeout, func() { cancel(jetstream.ErrObjectNotFound) })
	defer timer.Stop()
	info, err := b.describe(ctx, js, b.metadata(uploader)+base64.URLEncoding.EncodeToString([]byte(name)))
	if err == nil && !validChunksID.MatchString(info.NUID) {
		err = ErrMisnamed
	}
	if err == nil && info.Chunks > 0 {
		query := store.Query{Stream: "OBJ_" + string(b), Subjects: b.chunks(uploader) + info.NUID}
		err = store.Follow(ctx, js, query, func(m store.Message) error {
			data = append(data, m.Data...)
			info.Chunks--
			if info.Chunks == 0 {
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

// describe returns the metadata on a subject. On a cluster it polls for up to replicaLag if the object is not found.
func (b Bucket) describe(ctx context.Context, js jetstream.JetStream, subject string) (*jetstream.ObjectInfo, error) {
	stream, err := js.Stream(ctx, "OBJ_"+string(b))
	if err != nil {
		return nil, err
	}
	singleServer := js.Conn().ConnectedClusterName() == ""
	began := time.Now()
	for {
		info, err := readMetadata(ctx, stream, subject)
		if !errors.Is(err, jetstream.ErrObjectNotFound) || singleServer || time.Since(began) > replicaLag {
			return info, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func readMetadata(ctx context.Context, stream jetstream.Stream, subject string) (*jetstream.ObjectInfo, error) {
	var info jetstream.ObjectInfo
	m, err := stream.GetLastMsgForSubject(ctx, subject)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return nil, jetstream.ErrObjectNotFound
	case err != nil:
		return nil, err
	case json.Unmarshal(m.Data, &info) != nil:
		return nil, ErrMisnamed
	case info.Deleted:
		return nil, jetstream.ErrObjectNotFound
	}
	return &info, nil
}
