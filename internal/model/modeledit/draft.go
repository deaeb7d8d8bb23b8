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

// What became of a node or a cluster parameter.
const (
	created = "created"
	updated = "updated"
	deleted = "deleted"
)

// draft is an edit that has not been saved.
type draft struct {
	dir, nodes, classes string
	model               *reclass.Model // as it was before
	check               bool
	files               []*file // in the order in which they are saved
	warnings            []string
}

func newDraft(dir string, model *reclass.Model, check bool) *draft {
	d := &draft{dir: dir, model: model, check: check}
	d.nodes, d.classes = model.Dirs()
	return d
}

// file is a file of the model, which need not exist.
type file struct {
	*modeltext.Document
	root, path string // the nodes or classes directory, and the way from there
	name       string // from the model's directory
	exists     bool
	before     []byte
	doomed     bool
	events     []event
}

type event struct{ what, name, state string }

func (f *file) changed() bool {
	return f.doomed || (f.Document != nil && !bytes.Equal(f.before, f.Bytes()))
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

// read adds a file to the draft, with its bytes.
func (d *draft) read(root, path string) (f *file, err error) {
	f = d.track(root, path)
	f.before, err = readInside(root, path)
	if f.exists = err == nil; f.exists || errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	err = fmt.Errorf("%s: %w", f.name, err)
	if code, ok := errors.AsType[syscall.Errno](err); ok && !slices.Contains(faultsOfThePath, code) {
		return nil, unavailable(err)
	}
	return nil, err
}

// faultsOfThePath are the failures of a read that asking again does not cure.
var faultsOfThePath = []syscall.Errno{syscall.ENAMETOOLONG, syscall.ENOTDIR, syscall.EISDIR, syscall.ELOOP}

// open adds a file to the draft, ready to be edited.
func (d *draft) open(root, path string) (*file, error) {
	f, err := d.read(root, path)
	if err == nil {
		f.Document, err = modeltext.Parse(f.name, f.before)
	}
	return f, err
}

// set writes a value as it is, and tells whether that changed anything.
func (f *file) set(value any, path ...string) (bool, error) {
	node, err := modeltext.Literal(value)
	if err != nil {
		return false, api.Errorf(api.CodeBadRequest, "%s: %v", path[len(path)-1], err)
	}
	return f.Set(node, path...)
}

// record notes what became of something in the file, and returns that state.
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

// tense gives "has been created" or, under check, "would be created".
func (d *draft) tense(state string) string {
	if d.check {
		return "would be " + state
	}
	return "has been " + state
}

// made returns the changes for an outcome. As in the formula, a check reports none.
func (d *draft) made(key string, value any) map[string]any {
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
			return fmt.Errorf("write %s: %w", f.name, err)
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
	if err := os.MkdirAll(f.root, 0o755); err != nil { // a model need not have classes yet
		return err
	}
	root, err := os.OpenRoot(f.root)
	if err != nil {
		return err
	}
	defer root.Close()
	if f.doomed {
		return remove(root, f.path)
	}
	return replace(root, f.path, f.Bytes())
}
