package modeledit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/muster-fleet/muster/internal/model/modeltext"
	"github.com/muster-fleet/muster/internal/model/reclass"
	"github.com/muster-fleet/muster/pkg/api"
)

// The ways in which an edit can change a node or a cluster parameter. The empty string means that nothing changed.
const (
	created = "created"
	updated = "updated"
	deleted = "deleted"
)

// draft holds an edit's changes in memory until they are saved.
type draft struct {
	dir, nodes, classes string         // the directories of the model, of its nodes and of its classes
	model               *reclass.Model // the model before the edit
	check               bool
	files               []*file // in the order in which they are saved
	warnings            []string
}

func newDraft(dir string, model *reclass.Model, check bool) *draft {
	d := &draft{dir: dir, model: model, check: check}
	d.nodes, d.classes = model.Dirs()
	return d
}

// file is a file of the model that the draft reads, changes, creates or deletes.
type file struct {
	*modeltext.Document
	root, path string // root is the nodes or classes directory; path is relative to root
	name       string // the path relative to the model's directory, for messages
	exists     bool
	before     []byte // the content on disk
	toDelete   bool
	events     []event
}

// event is a change to announce once the file has been saved. what is api.WhatNode or api.WhatClusterMeta.
type event struct{ what, name, state string }

func (f *file) changed() bool {
	return f.toDelete || (f.Document != nil && !bytes.Equal(f.before, f.Bytes()))
}

// track adds a file to the draft, without reading it.
func (d *draft) track(root, path string) *file {
	f := &file{root: root, path: path, name: filepath.Join(root, path)}
	if name, err := filepath.Rel(d.dir, f.name); err == nil {
		f.name = name
	}
	d.files = append(d.files, f)
	return f
}

// read adds a file to the draft and reads its content. A file that does not exist is not an error.
func (d *draft) read(root, path string) (f *file, err error) {
	f = d.track(root, path)
	f.before, err = readInside(root, path)
	f.exists = err == nil
	if f.exists || errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	err = fmt.Errorf("%s: %w", f.name, err)
	if code, ok := errors.AsType[syscall.Errno](err); ok && !slices.Contains(permanentReadErrors, code) {
		return nil, unavailable(err)
	}
	return nil, err
}

// permanentReadErrors are the errors that come from the path itself, so a retry cannot fix them.
var permanentReadErrors = []syscall.Errno{syscall.ENAMETOOLONG, syscall.ENOTDIR, syscall.EISDIR, syscall.ELOOP}

// open adds a file to the draft and parses it, so that it can be edited.
func (d *draft) open(root, path string) (*file, error) {
	f, err := d.read(root, path)
	if err == nil {
		f.Document, err = modeltext.Parse(f.name, f.before)
	}
	return f, err
}

// set writes a value at a YAML path, escaped so that reclass reads it literally. It reports whether the file changed.
func (f *file) set(value any, path ...string) (bool, error) {
	node, err := modeltext.Literal(value)
	if err != nil {
		return false, api.Errorf(api.CodeBadRequest, "%s: %v", path[len(path)-1], err)
	}
	return f.Set(node, path...)
}

// record adds an event saying that a node or a cluster parameter was created or, if it existed, updated. It returns the
// event's state.
func (f *file) record(what, name string, existed bool) string {
	state := created
	if existed {
		state = updated
	}
	f.events = append(f.events, event{what, name, state})
	return state
}

func (d *draft) changed() bool { return slices.ContainsFunc(d.files, (*file).changed) }

func (d *draft) warn(format string, args ...any) {
	d.warnings = append(d.warnings, fmt.Sprintf(format, args...))
}

// tense turns a state such as created into "has been created" or, in check mode, "would be created".
func (d *draft) tense(state string) string {
	if d.check {
		return "would be " + state
	}
	return "has been " + state
}

// changesUnlessCheck returns a Changes map with one entry. In check mode it returns nil, because salt-formula-reclass
// reports no changes in check mode.
func (d *draft) changesUnlessCheck(key string, value any) map[string]any {
	if d.check {
		return nil
	}
	return map[string]any{key: value}
}

func (d *draft) save(ctx context.Context, announce func(what, name string, data any)) error {
	for _, f := range d.files {
		if !f.changed() {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := f.save(); err != nil {
			return fmt.Errorf("cannot save the model's file %s: %w", f.name, err)
		}
		for _, e := range f.events {
			if announce != nil {
				announce(e.what, e.name, api.ModelChange{State: e.state, File: f.name})
			}
		}
	}
	return nil
}

func (f *file) save() error {
	if err := os.MkdirAll(f.root, 0o755); err != nil { // the classes directory may not exist yet
		return err
	}
	root, err := os.OpenRoot(f.root)
	if err != nil {
		return err
	}
	defer root.Close()
	if f.toDelete {
		return remove(root, f.path)
	}
	return replace(root, f.path, f.Bytes())
}
