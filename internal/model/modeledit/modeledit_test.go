package modeledit_test

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/pkg/api"
)

const storage = `
parameters:
  reclass:
    storage:
      reclass_nodes_cleanup: true
      class_mapping:
        z_first: {expression: all, node_class: {value: [b], value_template: [a]}, node_param: {k: {value: first}}}
        unmet: {expression: [all, <<n>>__equals__2], node_class: {value: [never]}}
        unsaid: {expression: <<rack>>__startswith__, node_class: {value: [never]}}
        a_last: {expression: [<<n>>__equals__1, <<up>>__equals__True],
                 node_class: {value: [a, c]}, node_param: {k: {value: last}}}
      node:
        cmp:
          name: cmp<<count>>
          domain: d
          classes: [a]
          repeat: {count: 2, params: {address: {value: cmp<<count>>_address, interpolate: true}}}
`

func configured(t *testing.T, files ...string) *model {
	return newModel(t, append([]string{
		"nodes/cfg.yml", storage, "classes/b.yml", "", "classes/c.yml", "",
		"classes/a.yml", "parameters: {_param: {cmp1_address: 192.0.2.1, cmp2_address: 192.0.2.2}}",
	}, files...)...)
}

func TestTheModelsOwnRulesAddUpInOrder(t *testing.T) {
	m := configured(t)
	_, done := m.changes(classify("n", `{"n": 1, "up": true}`, "null"))
	assert.Contains(t, m.read("nodes/_generated/n.yml"), "classes:\n- a\n- b\n- c\nparameters:\n  _param:\n    k: last\n")
	assert.Equal(t, []string{"rule unsaid does not match: node_data has no rack"}, done.Warnings)

	m.write("nodes/cfg.yml", strings.Replace(storage, "node_param", "node_params", 1))
	m.refuses(classify("n", `{}`, "null"), api.CodeUnavailable, `rule z_first: unknown key "node_params" in a rule`)
	m.write("nodes/cfg.yml", "")
	m.refuses(classify("n", `{}`, "null"), api.CodeConflict, "no node of the model has reclass:storage:class_mapping")
}

func TestAMinionCannotReplaceOrDeleteAnOperatorsNode(t *testing.T) {
	m := configured(t, "nodes/by-hand.yml", "", "nodes/_generated/cfg2.yml", storage)
	m.changes(modeledit.Generate())
	for _, node := range []string{"by-hand", "cfg2", "cmp1.d"} {
		assert.Contains(t, m.holds(classify(node, `{}`, "null")).Comment, "is left as nodes/")
		assert.Contains(t, m.holds(modeledit.Declassify(node)).Comment, "is left as nodes/")
	}
	m.changes(classify("n", `{}`, "null"))
	m.changes(modeledit.Declassify("n"))
	assert.NoFileExists(t, m.path("nodes/_generated/n.yml"))
}

func TestGenerateMendsItsFilesAndLeavesOthers(t *testing.T) {
	m := configured(t, "nodes/cmp2.d.yml", "# by hand\n", "nodes/_generated/cmp1.d.yml", "classes: [")
	_, done := m.changes(modeledit.Generate())
	assert.Equal(t, map[string]any{"cmp1.d": "updated"}, done.Changes)
	assert.Equal(t, `"192.0.2.1"`, m.resolved("cmp1.d:_param:address"))
	assert.Equal(t, "# by hand\n", m.read("nodes/cmp2.d.yml"))

	const file = "nodes/_generated/cmp1.d.yml"
	good := strings.Replace(m.read(file), "  linux:", "  # a remark\n  linux:", 1)
	m.write(file, strings.Replace(good, "name: cmp1", "name: wrong\n      extra: 1", 1))
	m.changes(modeledit.Generate())
	assert.Equal(t, good, m.read(file))
}

func TestGenerateCanKeepToTheDeclarationsOfOneNode(t *testing.T) {
	m := configured(t, "nodes/_generated/old.yml", "", "nodes/broken.yml", "classes: [gone]",
		"nodes/south.yml", "parameters: {reclass: {storage: {node: {a: {name: far1, domain: s}}}}}")
	_, done := m.changes(modeledit.Generate("cfg"))
	assert.Equal(t, map[string]any{"cmp1.d": "created", "cmp2.d": "created"}, done.Changes)
	m.refuses(modeledit.Generate("south", "broken"), api.CodeConflict, "declared_by: node broken")
}

func TestDeletingADeclaredNodeWarnsThatItComesBack(t *testing.T) {
	m := configured(t)
	m.changes(modeledit.Generate())
	_, done := m.changes(nodeAbsent("cmp1.d"))
	assert.Equal(t, []string{"cmp1.d is declared in reclass:storage:node, so the next reclass.generate will undo this edit"},
		done.Warnings)
}

func TestAParameterIsNoPath(t *testing.T) {
	for _, key := range []string{"linux:system:name", "address "} {
		edit := nodePresent(`{"name": "n", "parameters": {"` + key + `": 1}}`)
		newModel(t).refuses(edit, api.CodeBadRequest, "is not the name of a parameter")
	}
}

func TestGenerateDeletesNothingWhileInDoubt(t *testing.T) {
	m := configured(t, "nodes/_generated/old.yml", "", "nodes/cfg2.yml", "classes: [gone]")
	_, done := m.changes(modeledit.Generate())
	assert.Contains(t, done.Warnings[0], "nothing is cleaned up")
	assert.FileExists(t, m.path("nodes/_generated/old.yml"))

	// salt-formula-reclass may put a config node under _generated, without muster's header comment.
	require.NoError(t, os.Rename(m.path("nodes/cfg2.yml"), m.path("nodes/_generated/cfg2.yml")))
	assert.Contains(t, m.holds(modeledit.Generate()).Warnings[0], "nothing is cleaned up")
	m.write("nodes/_generated/cfg2.yml", "# muster: generated from reclass:storage:node; edit it there\nclasses: [gone]")
	_, done = m.changes(modeledit.Generate())
	assert.Equal(t, map[string]any{"cfg2": "deleted", "old": "deleted"}, done.Changes)

	m.write("nodes/cfg.yml", strings.Replace(storage, "count: 2", "count: many", 1))
	m.refuses(modeledit.Generate(), api.CodeConflict, "repeat:count: must be a whole number")
	m.write("nodes/cfg.yml", "classes: [gone]")
	m.refuses(modeledit.Generate(), api.CodeConflict, "class gone not found")
}

func TestAFileKeepsItsModeAndALinkStaysALink(t *testing.T) {
	m := newModel(t, "classes/cluster/real.yml", "", "classes/cluster/.muster-edit", "left by a writer that was killed")
	require.NoError(t, os.Chmod(m.path("classes/cluster/real.yml"), 0o640))
	require.NoError(t, os.Symlink("real.yml", m.path(overrides)))
	m.changes(metaPresent(`{"name": "k", "value": 1}`))
	assert.Contains(t, m.read("classes/cluster/real.yml"), "k: 1")
	info, err := os.Stat(m.path(overrides))
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o640), info.Mode())
	assert.NoFileExists(t, m.path("classes/cluster/.muster-edit"))
}

func TestChangesHoldNoPassword(t *testing.T) {
	m := newModel(t)
	for _, edit := range []modeledit.Edit{
		metaPresent(`{"name": "db_password", "value": "hunter2"}`), metaPresent(`{"name": "db_password", "value": "hunter22"}`),
		metaPresent(`{"name": "users", "value": [{"api_key": "hunter2"}]}`), metaAbsent(`{"name": "db_password"}`),
		metaPresent(`{"name": "ldap_bindpw", "value": "hunter2"}`), metaPresent(`{"name": "api-key", "value": "hunter2"}`),
		metaPresent(`{"name": "ceph_keyring", "value": "hunter2"}`), metaPresent(`{"name": "ssh_private", "value": "hunter2"}`),
		metaPresent(`{"name": "db", "value": "mysql://nova:hunter2@dbs/nova"}`), metaAbsent(`{"name": "db"}`),
		classify("n", `{}`, `{"r": {"node_class": {"value": ["c"]}, "node_param": {"token": {"value": "hunter2"}},
			"cluster_param": {"secret": {"value": "hunter2"}}}}`),
	} {
		checked, done := m.changes(edit)
		assert.NotContains(t, toJSON(t, []any{checked, done, m.events}), "hunter2")
	}
	_, done := m.changes(metaPresent(`{"name": "keystone_host", "value": "ctl"}`))
	assert.Contains(t, done.Changes["Meta Entry"], `keystone_host: "ctl"`)
}

func TestModelsThatAnEditWouldBreak(t *testing.T) {
	edit := metaPresent(`{"name": "k", "value": "{{x}}"}`)
	newModel(t, "classes/cluster/overrides/init.yml", "").refuses(edit, api.CodeConflict,
		"the class cluster.overrides is already defined in")
	newModel(t, "reclass-config.yml", "reference_sentinels: ['{{', '}}']").refuses(edit, api.CodeConflict, "default syntax")
	newModel(t, "classes/cluster", "a file").refuses(edit, api.CodeConflict, "not a directory")
}

func TestNothingIsSavedUnlessBeginAgrees(t *testing.T) {
	m, tooLate := newModel(t), errors.New("too late")
	editor, err := modeledit.New(m.dir)
	require.NoError(t, err)
	_, err = editor.Apply(t.Context(), nodePresent(`{"name": "n"}`), modeledit.Options{
		Begin: func(func() error) error { return tooLate },
	})
	require.ErrorIs(t, err, tooLate)
	assert.NoFileExists(t, m.path("nodes/n.yml"))
}

func TestACopySharesNoFileWithItsModel(t *testing.T) {
	m := newModel(t, "hosts/n.yml", "classes: [lib.c, gone]", "../lib/c.yml", "parameters: {k: 1}", "classes/x.yml", "")
	m.write("reclass-config.yml", "ignore_class_notfound: yes\nnodes_uri: "+m.path("hosts"))
	require.NoError(t, os.Symlink(m.path("../lib"), m.path("classes/lib")))
	require.NoError(t, os.Symlink(".", m.path("classes/loop")))
	before, twin := m.snapshot(), &model{t: t, dir: t.TempDir() + "/twin"}
	require.NoError(t, os.Mkdir(twin.dir, 0o700))
	require.NoError(t, modeledit.Copy(m.dir, twin.dir))
	assert.Equal(t, "1", twin.resolved("n:k"))
	_, err := twin.apply(nodeAbsent("n"), false)
	require.NoError(t, err)
	assert.NoFileExists(t, twin.path("nodes/n.yml"))
	assert.Equal(t, before, m.snapshot())
}
