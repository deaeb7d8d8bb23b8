// Package blob stores data that is too large or too private for a message in a NATS object store. Each object is named
// by the hash of its content, so the same data is stored only once.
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

// The buckets. Large holds plans, records and parameters. Files holds the files that plans name.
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

// FileName returns the name of a file in Files, given the run's id and the file's Name. The result starts with the run's
// id, so a run cannot refer to another run's files.
func FileName(run, name string) string { return run + "/" + name }

// Put stores data in Large and returns its name.
func Put(ctx context.Context, js jetstream.JetStream, data []byte) (string, error) {
	name := Name(data)
	return name, Large.Put(ctx, js, name, data)
}

// Put stores data under name, which must never be used for different data. If the object exists, Put only updates its
// timestamp, which protects it from the next Sweep.
func (b Bucket) Put(ctx context.Context, js jetstream.JetStream, name string, data []byte) error {
	store, err := js.ObjectStore(ctx, string(b))
	if err != nil {
		return fmt.Errorf("open %s: %w", b, err)
	}
	// Do not upload an existing object again: NATS would purge the old chunks while someone may be reading them. But do
	// upload again if the object's metadata names another bucket, because UpdateMeta would publish to that other bucket's
	// subject.
	info, err := store.GetInfo(ctx, name)
	if err == nil && info.Bucket == string(b) {
		err = store.UpdateMeta(ctx, name, jetstream.ObjectMeta{Name: name})
	} else if err == nil || errors.Is(err, jetstream.ErrObjectNotFound) {
		_, err = store.PutBytes(ctx, name, data)
	}
	if err != nil {
		return fmt.Errorf("store %s: %w", name, err)
	}
	return nil
}

// Outline returns data unchanged if it is small enough for a message. Otherwise Outline stores data in Large and returns
// a Ref to it. Inline is the inverse.
func Outline(ctx context.Context, js jetstream.JetStream, data json.RawMessage) (json.RawMessage, error) {
	const maxInline = 256 << 10
	if len(data) <= maxInline {
		return data, nil
	}
	name, err := Put(ctx, js, data)
	return Ref(name), err
}

// Ref returns a reference to the named object in Large. It is a JSON string, which a message carries in place of the
// data.
func Ref(name string) json.RawMessage { return json.RawMessage(`"` + name + `"`) }

// IsRef tells whether field came from Ref.
func IsRef(field json.RawMessage) bool { return len(field) >= 2 && field[0] == '"' }

// Inline returns the data that field refers to if field is a Ref. Otherwise it returns field unchanged.
func Inline(ctx context.Context, js jetstream.JetStream, field json.RawMessage) (json.RawMessage, error) {
	return InlineFrom(ctx, js, Shared, field)
}

// InlineFrom is Inline for a Ref to one of an uploader's objects.
func InlineFrom(ctx context.Context, js jetstream.JetStream, uploader string, field json.RawMessage) (json.RawMessage, error) {
	if !IsRef(field) {
		return field, nil
	}
	return Large.GetFrom(ctx, js, uploader, string(field[1:len(field)-1]))
}
