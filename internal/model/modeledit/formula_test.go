package modeledit_test

import (
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/pkg/api"
)

// These tests check that muster behaves as salt-formula-reclass does, but without twelve of the formula's bugs.

const byRole = `{"role": {"expression": "<<host>>__startswith__cmp", "node_class": {"value_template": ["role.<<role>>"]},
	"node_param": {"address": {"value_template": "<<ip>>"}},
	"cluster_param": {"compute_address": {"value_template": "<<ip>>"}}}}`

func TestTheFormulasCommentsAndChanges(t *testing.T) {
	m := newModel(t)
	for _, step := range []struct {
		edit                                           modeledit.Edit
		pending, pendingChanges, done, changes, steady string
	}{
		{nodePresent(`{"name": "a.b.c", "classes": ["x"], "parameters": {"z": 1, "k": "v"}}`),
			`Node "a.b.c" would be created`, `{}`, `Node "a.b.c" has been created`, `{"Node": "Created"}`,
			`Node "a.b.c" already exists and it is in correct state`},
		{classify("cmp1.d", `{"host": "cmp1", "role": "r", "ip": "192.0.2.1"}`, byRole),
			`Classification of node "cmp1.d" would be updated`, `{}`, `Node "cmp1.d" has been created`,
			`{"Node": {"cluster_param": {"compute_address": {"compute_address": "192.0.2.1"}}, "node_create": {"cmp1.d": {
				"name": "cmp1", "domain": "d", "path": "_generated", "classes": ["role.r"], "parameters": {"address": "192.0.2.1"}}}}}`,
			`Node "cmp1.d" already exists and it is in correct state`},
		{nodePresent(`{"name": "bare"}`), `Node "bare" would be created`, `{}`, `Node "bare" has been created`,
			`{"Node": "Created"}`, `Node "bare" already exists and it is in correct state`},
		{metaPresent(`{"name": "k", "value": "v", "cluster": "dc1"}`), `Cluster metadata entry "k" would be created`, `{}`,
			`Cluster metadata entry k has been created`, `{"Meta Entry": "Cluster meta entry k: \"v\" has been created"}`,
			`Cluster metadata entry "k" already exists and is in correct state`},
		{metaPresent(`{"name": "k", "value": true, "cluster": "dc1"}`), `Cluster metadata entry "k" would be updated`,
			`{"Old Meta Entry": "k: \"v\"", "New Meta Entry": "k: \"True\""}`, `Cluster metadata entry k has been updated`,
			`{"Old Meta Entry": "k: \"v\"", "New Meta Entry": "k: \"True\""}`,
			`Cluster metadata entry "k" already exists and is in correct state`},
		{metaAbsent(`{"name": "k", "cluster": "dc1"}`), `Cluster metadata entry "k" would be deleted`, `{}`,
			`Cluster metadata entry k has been deleted`, `{"Meta Entry": "Cluster metadata entry k: \"True\" has been deleted"}`,
			`Cluster metadata entry "k" is already absent`},
	} {
		checked, done := m.changes(step.edit)
		assert.Equal(t, []string{step.pending, step.done, step.steady},
			[]string{checked.Comment, done.Comment, m.holds(step.edit).Comment})
		assert.JSONEq(t, step.pendingChanges, toJSON(t, checked.Changes))
		assert.JSONEq(t, step.changes, toJSON(t, done.Changes))
	}
	const system = "  linux:\n    system:\n      cluster: default\n      domain: %s\n      environment: prd\n      name: %s\n"
	assert.Equal(t, "classes:\n- x\nparameters:\n  _param:\n    k: v\n    z: 1\n"+fmt.Sprintf(system, "b.c", "a"),
		m.read("nodes/a.b.c.yml"))
	assert.Equal(t, "classes: []\nparameters:\n  _param: {}\n"+fmt.Sprintf(system, `""`, "bare"), m.read("nodes/bare.yml"))
	assert.Equal(t, "parameters:\n  _param: {}\n", m.read("classes/cluster/dc1/overrides.yml"))

	checked, done := m.changes(nodeAbsent("bare"))
	assert.Equal(t, []string{`Node "bare" would be deleted`, `Node "bare" has been deleted`, `Node "bare" already absent`},
		[]string{checked.Comment, done.Comment, m.holds(nodeAbsent("bare")).Comment})
	assert.Equal(t, map[string]any{"Node": "Node bare deleted"}, done.Changes)
	assert.Equal(t, []string{
		"node a.b.c created nodes/a.b.c.yml", "cluster_meta compute_address created " + overrides,
		"node cmp1.d created nodes/_generated/cmp1.d.yml", "node bare created nodes/bare.yml",
		"cluster_meta k created classes/cluster/dc1/overrides.yml", "cluster_meta k updated classes/cluster/dc1/overrides.yml",
		"cluster_meta k deleted classes/cluster/dc1/overrides.yml", "node bare deleted nodes/bare.yml",
	}, m.events)
}

func TestBug01AFileThatExistsIsComparedAndUpdated(t *testing.T) {
	m := newModel(t, "nodes/rack/n.yaml", "classes: [a]\n", "classes/role/a.yml", "parameters: {is: a}",
		"classes/role/b.yml", "parameters: {is: b}")
	_, done := m.changes(nodePresent(`{"name": "n", "classes": ["role.b"], "parameters": {"k": 1}}`))
	assert.Equal(t, `Node "n" has been updated`, done.Comment)
	assert.Equal(t, "classes:\n- role.b\nparameters:\n  _param:\n    k: 1\n", m.read("nodes/rack/n.yaml"))

	m.changes(classify("cmp1", `{"host": "cmp1", "role": "a", "ip": "192.0.2.1"}`, byRole))
	_, done = m.changes(classify("cmp1", `{"host": "cmp1", "role": "b", "ip": "192.0.2.2"}`, byRole))
	assert.Equal(t, `Classification of node "cmp1" has been updated`, done.Comment)
	assert.Equal(t, `"b" "192.0.2.2"`, m.resolved("cmp1:is")+" "+m.resolved("cmp1:_param:address"))
}

func TestBug02AClassificationWithNothingToDoIsNoChange(t *testing.T) {
	m := newModel(t)
	assert.Equal(t, `No rule gives node "ctl1" a class`, m.holds(classify("ctl1", `{"host": "ctl1"}`, byRole)).Comment)
	again := classify("cmp1", `{"host": "cmp1", "role": "a", "ip": "192.0.2.1"}`, byRole)
	m.changes(again)
	m.holds(again)
}

func TestBug03ExpressionsAreParsedBeforeTheyAreFilledIn(t *testing.T) {
	m := newModel(t)
	rule := func(expression string) string {
		return fmt.Sprintf(`{"r": {"expression": %q, "node_class": {"value": ["c"]}}}`, expression)
	}
	for _, expression := range []string{"<<a>>__endswith__x", "everything", "a__b"} {
		m.refuses(classify("n", `{"a": "x"}`, rule(expression)), api.CodeBadRequest, "is not valid; use all")
	}
	m.holds(classify("n", `{"a": "x__equals__x__"}`, rule("<<a>>__equals__y")))
	m.changes(classify("n", `{"a": "x__y"}`, rule("<<a>>__equals__x__y")))
}

func TestBug04NoTextBecomesAReference(t *testing.T) {
	m := newModel(t, "classes/c.yml", "classes: [cluster.overrides]\nparameters: {_param: {vault: hunter2}}",
		"nodes/cfg.yml", `{classes: [c], parameters: {reclass: {storage: {node: {
			n: {name: declared, domain: d, classes: [c], params: {handed_on: "${_param:shared}"}}}}}}}`)
	rule := func(template string) string {
		return fmt.Sprintf(`{"r": {"node_class": {"value": ["c"]}, "node_param": {"own": {"value_template": %[1]q}},
			"cluster_param": {"shared": {"value_template": %[1]q}}}}`, template)
	}
	m.refuses(classify("n", `{"__pub": "x"}`, rule("<<__pub>>")), api.CodeBadRequest, "node_data has no __pub")
	m.refuses(classify("n", `{"a": "${x}"}`, `{"r": {"node_class": {"value_template": ["<<a>>"]}}}`),
		api.CodeBadRequest, "not the name of a class")

	m.changes(classify("n", `{"a": "${_param:vault} $[ exports:x ] <<b>>", "b": "no"}`, rule("$b <<a>>")))
	m.changes(modeledit.Generate())
	m.changes(metaPresent(`{"name": "direct", "value": ["${_param:vault}"]}`))
	want := toJSON(t, "$b ${_param:vault} $[ exports:x ] <<b>>")
	for _, ref := range []string{"n:_param:own", "n:_param:shared", "declared.d:_param:handed_on"} {
		assert.Equal(t, want, m.resolved(ref), ref)
	}
	assert.Equal(t, `["${_param:vault}"]`, m.resolved("n:_param:direct"))
}

func TestBug05FalseZeroAndNullAreValues(t *testing.T) {
	m := newModel(t)
	m.changes(metaPresent(`{"name": "k", "value": ""}`))
	m.changes(classify("n", `{}`, `{"r": {"node_class": {"value": ["cluster.overrides"]},
		"node_param": {"f": {"value": false}, "z": {"value": 0}, "n": {"value": null}}}}`))
	for _, value := range []string{"false", "0", "null", `""`} {
		m.changes(metaPresent(`{"name": "k", "value": ` + value + `}`))
		assert.JSONEq(t, `{"f": false, "z": 0, "n": null, "k": `+value+`}`, m.resolved("n:_param"))
	}
}

func TestBug06AFileWithoutParamGetsOneAndKeepsItsComments(t *testing.T) {
	const before = "# Site overrides.\n\nclasses:   [ a ]  # spaced by hand\n"
	m := newModel(t, overrides, before)
	m.changes(metaPresent(`{"name": "k", "value": "v"}`))
	assert.Equal(t, before+"parameters:\n  _param:\n    k: v\n", m.read(overrides))
}

func TestBug07NoOverridesFile(t *testing.T) {
	m := newModel(t)
	m.holds(metaAbsent(`{"name": "k"}`))
	_, done := m.changes(metaPresent(`{"name": "k", "value": "v"}`))
	assert.Contains(t, done.Warnings[0], "include the class cluster.overrides")

	minion := classify("cmp1", `{"host": "cmp1", "role": "a", "ip": "192.0.2.1"}`, byRole)
	m.write(overrides, "parameters: [")
	m.refuses(minion, api.CodeUnavailable, overrides+":1:")
	require.NoError(t, os.RemoveAll(m.path("classes")))
	m.changes(minion)
	assert.Contains(t, m.read(overrides), "compute_address: 192.0.2.1")
}

func TestBug08NoNameLeadsOutOfTheModel(t *testing.T) {
	m := newModel(t, "../outside/x.yml", "parameters: {_param: {k: 1}}", "classes/cluster/a.yml", "")
	for _, edit := range []modeledit.Edit{
		nodePresent(`{"name": "../x"}`), nodePresent(`{"name": "x", "path": "../../outside"}`),
		nodePresent(`{"name": "x", "path": ".hidden"}`),
		nodePresent(fmt.Sprintf(`{"name": "x", "path": %q}`, m.path("../outside"))),
		nodeAbsent("../../outside/x"), classify("../x", `{}`, `{}`),
		metaPresent(`{"name": "k", "value": 2, "cluster": "../../../outside"}`),
		metaAbsent(`{"name": "k", "file_name": "../../../outside/x.yml"}`),
	} {
		m.refuses(edit, api.CodeBadRequest, "")
	}
	m.changes(nodePresent(`{"name": "deep", "path": "not/there/yet"}`))
	assert.FileExists(t, m.path("nodes/not/there/yet/deep.yml"))

	require.NoError(t, os.Symlink("../../outside", m.path("nodes/link")))
	require.NoError(t, os.Symlink("../../../outside/x.yml", m.path(overrides)))
	for _, edit := range []modeledit.Edit{
		nodePresent(`{"name": "y", "path": "link"}`), nodeAbsent("x"), metaPresent(`{"name": "k", "value": 2}`),
	} {
		m.refuses(edit, api.CodeConflict, "escapes")
	}
}

func TestBug09ANodeTakesItsClusterParametersWithIt(t *testing.T) {
	const before = "parameters:\n  _param:\n    by_hand: new\n"
	m := newModel(t, overrides, "parameters:\n  _param:\n    by_hand: old\n")
	const rules = `{"r": {"node_class": {"value": ["c"]},
		"cluster_param": {"shared": {"value": 1}, "by_hand": {"value": "new"}}},
		"first": {"expression": "<<n>>__equals__1", "cluster_param": {"own": {"value": [1]}}}}`
	m.changes(classify("Error1", `{"n": 1}`, rules))
	m.changes(classify("Error2", `{"n": 2}`, rules))

	_, done := m.changes(nodeAbsent("Error1"))
	assert.JSONEq(t, `{"Node": "Node Error1 deleted", "cluster_param": {"own": "deleted", "shared": "kept for other nodes"}}`,
		toJSON(t, done.Changes))
	assert.Equal(t, before+"    # muster: set by the classification of Error2\n    shared: 1\n", m.read(overrides))

	// Simulate an edit that was interrupted after it deleted the node's file.
	require.NoError(t, os.Remove(m.path("nodes/_generated/Error2.yml")))
	m.changes(nodeAbsent("Error2"))
	assert.Equal(t, before, m.read(overrides))
}

func TestBug10AnUpdateKeepsWhatItWasNotGiven(t *testing.T) {
	const before = "applications: [x]\nclasses: [c]\nparameters:\n  linux:\n    system: {cluster: dc1, environment: dev}\n" +
		"  ntp: {enabled: yes}\n  _param:\n    a: ${ntp:enabled}\n"
	m := newModel(t, "nodes/n.yml", before, "classes/c.yml", "")
	m.holds(nodePresent(`{"name": "n", "cluster": "dc1", "environment": "dev"}`))
	m.changes(nodePresent(`{"name": "n", "parameters": {"b": 2}}`))
	assert.Equal(t, before+"    b: 2\n", m.read("nodes/n.yml"))
	m.changes(nodePresent(`{"name": "n", "environment": "prd"}`))
	assert.JSONEq(t, `{"cluster": "dc1", "environment": "prd"}`, m.resolved("n:linux:system"))
}

// The lab has the same test with separate processes, and kills some of them in the middle of an edit.
func TestBug11WritersTakeTurnsAndReadNoOtherNode(t *testing.T) {
	m := newModel(t, "nodes/broken.yml", "classes: [", "nodes/n.yml", "classes: [cluster.overrides]", overrides, "")
	reader, err := os.Open(m.path(overrides))
	require.NoError(t, err)
	defer reader.Close()
	var writers sync.WaitGroup
	want := map[string]int{}
	for i := range 20 {
		want[fmt.Sprint("k", i)] = i
		editor, err := modeledit.New(m.dir) // each writer has its own editor, so only the file lock keeps them apart
		require.NoError(t, err)
		writers.Go(func() {
			_, err := editor.Apply(t.Context(), metaPresent(fmt.Sprintf(`{"name": "k%d", "value": %[1]d}`, i)), modeledit.Options{})
			assert.NoError(t, err)
		})
	}
	writers.Wait()
	assert.JSONEq(t, toJSON(t, want), m.resolved("n:_param"))
	opened, err := reader.Stat()
	require.NoError(t, err)
	assert.Zero(t, opened.Size(), "the file was written under its reader")
	m.changes(nodePresent(`{"name": "another"}`))
	m.changes(nodeAbsent("another"))
}

func TestBug12GeneratedNodesKeepTheirTypesDomainsAndNeighbours(t *testing.T) {
	m := newModel(t, "nodes/_generated/stale.a.yml", "", "classes/c.yml", "", "nodes/cfg.yml", `
parameters:
  reclass:
    storage:
      reclass_nodes_cleanup: true
      node:
        one: {name: n, domain: a, params: {mode: "0644", word: "yes", mac: "52:54:00:12:34:56", port: 80, tiny: 1.0e-7}}
        two: {name: n, domain: b}
`)
	m.changes(classify("classified", `{}`, `{"r": {"node_class": {"value": ["c"]}}}`))
	m.changes(nodePresent(`{"name": "registered", "path": "_generated"}`))
	_, done := m.changes(modeledit.Generate())
	assert.Equal(t, map[string]any{"n.a": "created", "n.b": "created", "stale.a": "deleted"}, done.Changes)
	assert.JSONEq(t, `{"mode": "0644", "word": "yes", "mac": "52:54:00:12:34:56", "port": 80, "tiny": 1e-7}`,
		m.resolved("n.a:_param"))
	assert.Equal(t, `"b"`, m.resolved("n.b:linux:system:domain"))
	assert.FileExists(t, m.path("nodes/_generated/classified.yml"))
	assert.FileExists(t, m.path("nodes/_generated/registered.yml"))
}
