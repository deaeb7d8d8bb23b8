// Package blob keeps in an object store, once and named by its hash, what is too large or too private for a message.
package blob

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

// Bucket is an object store.
type Bucket string

// The buckets.
const (
	Large Bucket = api.BucketBlobs
	Files Bucket = api.BucketFiles
)

const namePrefix = "sha256-"

// Name returns the name that data is stored under.
func Name(data []byte) string {
	sum := sha256.Sum256(data)
	return namePrefix + hex.EncodeToString(sum[:])
}

// FileName returns the name in Files of a run's file, given its Name. No run can name another's.
func FileName(run, name string) string { return run + "/" + name }

// Put stores data in Large and returns its name.
func Put(ctx context.Context, js jetstream.JetStream, data []byte) (string, error) {
	name := Name(data)
	return name, Large.Put(ctx, js, name, data)
}

// Put stores data under a name that stands for no other data. Storing it again only renews its age.
func (b Bucket) Put(ctx context.Context, js jetstream.JetStream, name string, data []byte) error {
	store, err := js.ObjectStore(ctx, string(b))
	if err != nil {
		return fmt.Errorf("open %s: %w", b, err)
	}
	// A second Put would purge the first one's chunks, under the feet of whoever is reading them.
	info, err := store.GetInfo(ctx, name)
	if err == nil && info.Bucket == string(b) { // UpdateMeta makes a subject of the bucket that the uploader named
		err = store.UpdateMeta(ctx, name, jetstream.ObjectMeta{Name: name})
	} else if err == nil || errors.Is(err, jetstream.ErrObjectNotFound) {
		_, err = store.PutBytes(ctx, name, data)
	}
	if err != nil {
		return fmt.Errorf("store %s: %w", name, err)
	}
	return nil
}

// Outline returns JSON as it is if it suits a message, and otherwise a Ref to it.
func Outline(ctx context.Context, js jetstream.JetStream, data json.RawMessage) (json.RawMessage, error) {
	const inline = 256 << 10
	if len(data) <= inline {
		return data, nil
	}
	name, err := Put(ctx, js, data)
	return Ref(name), err
}

// Ref returns the JSON string that stands in a message for the object that was stored under name.
func Ref(name string) json.RawMessage { return json.RawMessage(`"` + name + `"`) }

// IsRef tells whether field came from Ref.
func IsRef(field json.RawMessage) bool { return len(field) >= 2 && field[0] == '"' }

// Inline undoes Ref: it returns the blob if field is a JSON string, and otherwise field itself.
func Inline(ctx context.Context, js jetstream.JetStream, field json.RawMessage) (json.RawMessage, error) {
	if !IsRef(field) {
		return field, nil
	}
	return Large.Get(ctx, js, string(field[1:len(field)-1]))
}
