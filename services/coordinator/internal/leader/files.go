package leader

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// sealFiles encrypts the hashes of a request's files in place, and returns the name of the key. If the run exists,
// sealFiles uses the run's key, so that the same files give the same plan and the request can join the run.
func (l *leader) sealFiles(
	ctx context.Context, id string, hashes map[string]string, from origin,
) (keyName string, err error) {
	if len(hashes) == 0 {
		return "", nil
	}
	name, err := ask(ctx, l, func() (*string, error) {
		if name, exists := l.fileKeyName(id); exists {
			return &name, nil
		}
		_, err := l.join(id, "") // refuses a new run if the store is read-only
		return nil, err
	})
	switch {
	case err != nil:
		return "", err
	case name == nil:
		if err := l.adoptFiles(ctx, id, hashes, from); err != nil {
			return "", err
		}
		return l.seal(ctx, id, "", hashes)
	case *name == "": // the run has no files, or is in format 1
		return "", nil
	}
	return l.seal(ctx, id, *name, hashes)
}

// adoptFiles copies a confined sender's uploads for the id files to where workers read them. It refuses a file that this
// sender has not uploaded. Any other sender has uploaded to that place itself.
func (l *leader) adoptFiles(ctx context.Context, files string, hashes map[string]string, from origin) error {
	if !from.isConfined() {
		return nil
	}
	ctx, cancel := from.readLimit(ctx)
	defer cancel()
	paths := map[string]string{} // by hash, so that each file is copied once
	for path, hash := range hashes {
		paths[hash] = path
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(8)
	for hash, path := range paths {
		g.Go(func() error {
			name := blob.FileName(files, hash)
			content, err := blob.Files.GetFrom(ctx, l.JS, from.uploader(), name)
			if blob.Unusable(err) {
				return api.Errorf(api.CodeNotAllowed,
					"the user %s has not uploaded the attachment %.80q, and may use only its own uploads", from.by.Name, path)
			}
			if err != nil {
				return err
			}
			return journal.RefuseIfFull(blob.Files.Put(ctx, l.JS, name, content))
		})
	}
	return g.Wait()
}

// sealCorrectedFiles is sealFiles for a correction of the run id, whose files are stored under the id files. All runs of a
// line share one key, so that a file which has not changed gives the same parameter.
func (l *leader) sealCorrectedFiles(ctx context.Context, id, files string, hashes map[string]string) (string, error) {
	name, err := ask(ctx, l, func() (string, error) {
		name, _ := l.fileKeyName(l.newest(id))
		return name, nil
	})
	if err != nil {
		return "", err
	}
	return l.seal(ctx, files, name, hashes)
}

func (l *leader) fileKeyName(id string) (name string, runExists bool) {
	if live := l.runs[id]; live != nil {
		return live.Start().FileKey, true
	}
	finished, exists := l.finished[id]
	return finished.FileKey, exists
}

// seal encrypts hashes in place with a key that is stored under the id files, and returns the key's name. If keyName is
// empty, seal creates and stores a key.
func (l *leader) seal(ctx context.Context, files, keyName string, hashes map[string]string) (_ string, err error) {
	var key blob.Key
	if keyName == "" {
		key = blob.NewKey()
		err = journal.RefuseIfFull(blob.Files.Put(ctx, l.JS, blob.FileName(files, blob.Name(key)), key))
	} else if key, err = blob.Files.Get(ctx, l.JS, blob.FileName(files, keyName)); blob.Unusable(err) {
		err = api.Errorf(api.CodeConflict, "run %s exists, but its files are gone; start a new run with another id", files)
	}
	if err != nil {
		return "", err
	}
	for path, hash := range hashes {
		if hashes[path], err = key.Seal(hash); err != nil {
			return "", api.Errorf(api.CodeBadRequest, "the attachment %.80q: %v", path, err)
		}
	}
	return blob.Name(key), nil
}
