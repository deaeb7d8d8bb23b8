package leader

import (
	"context"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// sealFiles encrypts the hashes of a request's files in place, and returns the name of the key. If the run exists,
// sealFiles uses the run's key, so that the same files give the same plan and the request can join the run.
func (l *leader) sealFiles(ctx context.Context, id string, hashes map[string]string) (keyName string, err error) {
	if len(hashes) == 0 {
		return "", nil
	}
	key, err := l.fileKey(ctx, id)
	if key == nil || err != nil {
		return "", err
	}
	for path, hash := range hashes {
		hashes[path], err = key.Seal(hash)
		if err != nil {
			return "", api.Errorf(api.CodeBadRequest, "the attachment %.80q: %v", path, err)
		}
	}
	return blob.Name(key), nil
}

// fileKey returns the key of an existing run, or nil if that run has no key. For a new run, it creates and stores a key.
func (l *leader) fileKey(ctx context.Context, id string) (blob.Key, error) {
	name, err := ask(ctx, l, func() (*string, error) {
		if live := l.runs[id]; live != nil {
			return &live.Start().FileKey, nil
		}
		if finished, exists := l.finished[id]; exists {
			return &finished.FileKey, nil
		}
		_, err := l.join(id, "") // refuses a new run if the store is read-only
		return nil, err
	})
	switch {
	case err != nil:
		return nil, err
	case name == nil:
		key := blob.NewKey()
		return key, journal.RefuseIfFull(blob.Files.Put(ctx, l.JS, blob.FileName(id, blob.Name(key)), key))
	case *name == "":
		return nil, nil
	}
	key, err := blob.Files.Get(ctx, l.JS, blob.FileName(id, *name))
	if blob.Unusable(err) {
		return nil, api.Errorf(api.CodeConflict, "run %s exists, but its files are gone; choose another id", id)
	}
	return key, err
}
