// Package model_test edits models with muster's own executables.
package model_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

func newModel(t *testing.T, files map[string]string) string {
	dir, tree := t.TempDir(), fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	require.NoError(t, os.CopyFS(dir, tree))
	return dir
}

func edit(t *testing.T, sh *musterlab.Shell, args ...string) (outcome api.Edit) {
	t.Helper()
	ended := sh.Run("muster", append(append([]string{"model"}, args...), "--json")...)
	require.Zero(t, ended.Code, ended.Err)
	require.NoError(t, json.Unmarshal([]byte(ended.Out), &outcome))
	return outcome
}

// debian returns the parameters that Debian's reclass gives each node.
func debian(t *testing.T, dir string) map[string]map[string]any {
	const program = "import collections.abc; collections.Iterable = collections.abc.Iterable; " +
		"import reclass.cli as c; c.main()"
	cmd := exec.Command(labtest.Program(t, "reclass-python"), "-c", program, "-b", dir, "-o", "json", "--inventory")
	cmd.Dir = dir
	out, err := cmd.Output()
	require.NoError(t, err)
	var inventory struct {
		Nodes map[string]struct{ Parameters map[string]any }
	}
	require.NoError(t, json.Unmarshal(out, &inventory))
	nodes := map[string]map[string]any{}
	for name, node := range inventory.Nodes {
		nodes[name] = node.Parameters
	}
	return nodes
}

// generated returns the data of each file in nodes/_generated.
func generated(t *testing.T, dir string) map[string]any {
	files, err := filepath.Glob(filepath.Join(dir, "nodes", "_generated", "*"))
	require.NoError(t, err)
	all := map[string]any{}
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		var data any
		require.NoError(t, yaml.Unmarshal(text, &data))
		all[filepath.Base(file)] = data
	}
	return all
}

func TestGenerateReproducesTheSamples(t *testing.T) {
	t.Parallel()
	sh := musterlab.NewShell(t)
	for name, count := range map[string]int{"opnfv-baremetal": 23, "opnfv-virtual": 6} {
		sample, dir := labtest.Sample(t, "reclass", name), t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(sample)))
		assert.False(t, edit(t, sh, "generate", "--model", dir).Changed, "the sample's own files are right")

		require.NoError(t, os.RemoveAll(filepath.Join(dir, "nodes", "_generated")))
		assert.Len(t, edit(t, sh, "generate", "--model", dir).Changes, count)
		assert.Equal(t, generated(t, sample), generated(t, dir))
		assert.Equal(t, debian(t, sample), debian(t, dir))
	}
}

func TestDebiansReclassReadsBackWhatWasGiven(t *testing.T) {
	t.Parallel()
	const given = `{"mode": "0644", "word": "yes", "mac": "52:54:00:12:34:56", "date": "2017-08-01",
		"tilde": "~", "equals": "=", "open": "${", "shell": "echo ${x}\\n $y }",
		"reference": "${_param:mode}", "nested": "${a:${b}}", "query": "$[ exports:x ]",
		"lines": "a\n  # b\n", "tab": "a\tb", "yaml": "- [x]: {y} # z", "far": "é😀\u2028",
		"<<": "key", "no": "key", "0x10": "key",
		"false": false, "zero": 0, "null": null, "large": 1e22, "small": 1e-7, "empty": "", "list": [{"~k": "${x}"}, [], {}]}`
	dir := newModel(t, map[string]string{"nodes/cfg.yml": "", "classes/empty.yml": ""})
	edit(t, musterlab.NewShell(t), "node-present", "n.example", "--model", dir, "--parameters", given)
	got, err := json.Marshal(debian(t, dir)["n.example"]["_param"])
	require.NoError(t, err)
	require.JSONEq(t, given, string(got))
}
