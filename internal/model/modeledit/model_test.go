package modeledit_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/internal/model/reclass"
	"github.com/muster-fleet/muster/pkg/api"
	modelspec "github.com/muster-fleet/muster/services/reclass/spec"
)

const overrides = "classes/cluster/overrides.yml"

// model is a reclass model for a test. It is in a subdirectory of a temporary directory, so that a test can detect writes
// outside the model.
type model struct {
	t      *testing.T
	dir    string
	events []string
}

// newModel creates a model from files, which are given as pairs of a path and a text.
func newModel(t *testing.T, files ...string) *model {
	m := &model{t: t, dir: filepath.Join(t.TempDir(), "model")}
	require.NoError(t, os.MkdirAll(filepath.Join(m.dir, "nodes"), 0o755))
	for i := 0; i < len(files); i += 2 {
		m.write(files[i], files[i+1])
	}
	return m
}

func (m *model) path(name string) string { return filepath.Join(m.dir, name) }

func (m *model) write(name, text string) {
	require.NoError(m.t, os.MkdirAll(filepath.Dir(m.path(name)), 0o755))
	require.NoError(m.t, os.WriteFile(m.path(name), []byte(text), 0o644))
}

func (m *model) read(name string) string {
	m.t.Helper()
	data, err := os.ReadFile(m.path(name))
	require.NoError(m.t, err)
	return string(data)
}

// snapshot returns the contents of every file in the model's parent directory, at any depth, by path.
func (m *model) snapshot() map[string]string {
	all := map[string]string{}
	require.NoError(m.t, filepath.WalkDir(filepath.Dir(m.dir), func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // fails for a directory, which is recorded as empty
		all[path] = string(data)
		return err
	}))
	return all
}

func (m *model) apply(edit modeledit.Edit, check bool) (*api.Edit, error) {
	editor, err := modeledit.New(m.dir)
	require.NoError(m.t, err)
	return editor.Apply(m.t.Context(), edit, modeledit.Options{Check: check, Announce: func(what, name string, data any) {
		change := data.(api.ModelChange)
		m.events = append(m.events, fmt.Sprint(what, " ", name, " ", change.State, " ", change.File))
	}})
}

// changes asserts that an edit changes the model. In check mode, the edit must report a change and write nothing. Applied
// for real, it must write and announce the change. Applied again, it must do nothing.
func (m *model) changes(edit modeledit.Edit) (checked, done *api.Edit) {
	m.t.Helper()
	before, events := m.snapshot(), len(m.events)
	checked, err := m.apply(edit, true)
	require.NoError(m.t, err)
	require.True(m.t, checked.Changed && checked.Result == nil, "under check: %+v", checked)
	require.Equal(m.t, before, m.snapshot(), "a check wrote")
	require.Len(m.t, m.events, events, "a check was announced")

	done, err = m.apply(edit, false)
	require.NoError(m.t, err)
	require.True(m.t, done.Changed && *done.Result, "%+v", done)
	require.NotEqual(m.t, before, m.snapshot())
	require.Greater(m.t, len(m.events), events, "the change was not announced")
	m.holds(edit)
	return checked, done
}

// holds asserts that an edit has nothing to change, both in check mode and for real.
func (m *model) holds(edit modeledit.Edit) (outcome *api.Edit) {
	m.t.Helper()
	before, events := m.snapshot(), len(m.events)
	for _, check := range []bool{true, false} {
		var err error
		outcome, err = m.apply(edit, check)
		require.NoError(m.t, err)
		require.True(m.t, !outcome.Changed && *outcome.Result && len(outcome.Changes) == 0, "%+v", outcome)
	}
	require.Equal(m.t, before, m.snapshot())
	require.Len(m.t, m.events, events)
	return outcome
}

// refuses asserts that an edit fails with the given code and message, and changes no file.
func (m *model) refuses(edit modeledit.Edit, code, message string) {
	m.t.Helper()
	before := m.snapshot()
	_, err := m.apply(edit, false)
	require.ErrorContains(m.t, err, message)
	require.ErrorIs(m.t, err, &api.Error{Code: code})
	require.Equal(m.t, before, m.snapshot())
}

// resolved returns, as JSON, the resolved value of the parameter that ref names. ref has the form NODE:path:to:key.
func (m *model) resolved(ref string) string {
	m.t.Helper()
	path := strings.Split(ref, ":")
	opened, err := reclass.Open(m.dir)
	require.NoError(m.t, err)
	node, err := opened.Node(path[0])
	require.NoError(m.t, err)
	value, found := node.Parameters.Get(path[1:]...)
	require.True(m.t, found, ref)
	return toJSON(m.t, value)
}

func toJSON(t *testing.T, value any) string {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return string(data)
}

// from adapts an edit's constructor to take its parameters as JSON. Validating the parameters is left to the edit.

func from[P any](edit func(P) modeledit.Edit) func(string) modeledit.Edit {
	return func(text string) modeledit.Edit {
		var p P
		if err := json.Unmarshal([]byte(text), &p); err != nil {
			panic(err)
		}
		return edit(p)
	}
}

var (
	nodePresent = from(modeledit.NodePresent)
	metaPresent = from(modeledit.ClusterMetaPresent)
	metaAbsent  = from(modeledit.ClusterMetaAbsent)
)

func nodeAbsent(name string) modeledit.Edit {
	return modeledit.NodeAbsent(modelspec.NodeAbsentParams{Name: name})
}

func classify(name, data, rules string) modeledit.Edit {
	params := fmt.Sprintf(`{"name": %q, "node_data": %s, "class_mapping": %s}`, name, data, rules)
	return from(modeledit.DynamicNodePresent)(params)
}
