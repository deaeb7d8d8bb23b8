// Package blob keeps what is too large for a message in the object store, once, named by its hash.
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

// Bucket is the object store.
const Bucket = api.BucketBlobs

// Name returns the name that data is stored under.
func Name(data []byte) string {
	sum := sha256.Sum256(data)
	return "sha256-" + hex.EncodeToString(sum[:])
}

// Put stores data and returns its name. Storing the same data again only renews its age.
func Put(ctx context.Context, js jetstream.JetStream, data []byte) (string, error) {
	name := Name(data)
	store, err := js.ObjectStore(ctx, Bucket)
	if err != nil {
		return "", fmt.Errorf("open %s: %w", Bucket, err)
	}
	// A second Put would purge the first one's chunks, under the feet of whoever is reading them.
	err = store.UpdateMeta(ctx, name, jetstream.ObjectMeta{Name: name})
	if errors.Is(err, jetstream.ErrUpdateMetaDeleted) {
		_, err = store.PutBytes(ctx, name, data)
	}
	if err != nil {
		return "", fmt.Errorf("store %s: %w", name, err)
	}
	return name, nil
}

// Get returns what Put stored.
func Get(ctx context.Context, js jetstream.JetStream, name string) ([]byte, error) {
	store, err := js.ObjectStore(ctx, Bucket)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", Bucket, err)
	}
	data, err := store.GetBytes(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	return data, nil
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
	return Get(ctx, js, string(field[1:len(field)-1]))
}
