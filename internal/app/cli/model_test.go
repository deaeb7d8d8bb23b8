package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

// editor is a user whose MUSTER_MODEL is a copy of the example.
func editor(t *testing.T) (u *user, read func(name string) string) {
	u, dir := newUser(t), t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(exampleModel)))
	u.env["MUSTER_MODEL"] = dir
	return u, func(name string) string {
		data, _ := os.ReadFile(filepath.Join(dir, name))
		return string(data)
	}
}

func TestModelEditsFromTheCommandLine(t *testing.T) {
	u, read := editor(t)
	rules := u.file("\uFEFFz: {node_class: {value_template: [role.<<role>>]}}\r\n" +
		"a:\r\n  node_class: {value: [site.common]}\r\n")
	for _, step := range []struct {
		args       []string
		file, want string
	}{
		{[]string{"node-present", "n.d", "--class", "a,b", "--parameters", "{k: no}", "--param", "x=a=b", "--path", "rack"},
			"nodes/rack/n.d.yml", "- a\n- b\nparameters:\n  _param:\n    k: false\n    x: a=b\n"},
		{[]string{"dynamic-node-present", "m.d", "--fact", "role=guest", "--class-mapping", rules},
			"nodes/_generated/m.d.yml", "- role.guest\n- site.common\n"},
		{[]string{"cluster-meta-present", "k", "v", "--cluster", "c", "--file-name", "f.yml"}, "classes/cluster/c/f.yml", "k: v"},
		{[]string{"cluster-meta-absent", "k", "--cluster", "c", "--file-name", "f.yml"}, "classes/cluster/c/f.yml", "_param: {}"},
		{[]string{"generate"}, "nodes/_generated/dbs02.dc1.example.yml", "single_address: 192.0.2.24"},
		{[]string{"node-absent", "n.d"}, "nodes/rack/n.d.yml", ""},
	} {
		args, before := append([]string{"model"}, step.args...), read(step.file)
		assert.Contains(t, u.exits(0, append(args, "--check")...).out.String(), "would be")
		assert.Equal(t, before, read(step.file))
		assert.True(t, decode[api.Edit](u.exits(0, append(args, "--json")...)).Changed)
		assert.NotEqual(t, before, read(step.file))
		assert.Contains(t, read(step.file), step.want)
	}
}

func TestModelValuesAreJSONOrText(t *testing.T) {
	u, read := editor(t)
	for typed, written := range map[string]string{
		"8": "8", "false": "false", "null": "null", "1.5": "1.5", `"8"`: `"8"`, "[]": "[]", "": `""`,
		"0644": `"0644"`, "yes": `"yes"`, "22.10": `"22.10"`, "12e4": `"12e4"`, "${x}": `\${x}`,
	} {
		u.exits(0, "model", "cluster-meta-present", "k", typed)
		assert.Equal(t, "parameters:\n  _param:\n    k: "+written+"\n", read("classes/cluster/overrides.yml"))
	}
}

func TestModelRefusesBadInput(t *testing.T) {
	u, _ := editor(t)
	for want, args := range map[string][]string{
		"takes KEY and VALUE":    {"cluster-meta-present", "k"},
		"not the name of a node": {"node-present", "../x"},
		"name: is missing":       {"node-absent", ""},
		"KEY=VALUE":              {"node-present", "n", "--param", "k"},
		"must be a map":          {"node-present", "n", "--parameters", u.file("- a")},
		"not a reclass model":    {"generate", "--model", t.TempDir()},
		"unknown command":        {"node-gone"},
	} {
		assert.Contains(t, u.exits(2, append([]string{"model"}, args...)...).err.String(), want)
	}
}

func TestModelEditsInARehearsalAndInARun(t *testing.T) {
	u, read := editor(t)
	plan := u.file(`
targets: {new: [a.example, b.example]}
stages:
  - name: classify
    action: reclass.dynamic_node_present
    targets: new
    barrier: true # b's next stage reads a's node
    with:
      class_mapping:
        z: {node_class: {value: [site.common]}, node_param: {k: {value: first}}}
        a: {node_param: {k: {value: last}}}
  - {name: copy, action: reclass.cluster_meta_present, targets: new, with: {name: k, value: {model: "a.example:_param:k"}}}
  - {name: blank, action: reclass.cluster_meta_present, targets: new, with: {name: blank, value: null}}
`)
	report := decode[api.Report](u.exits(3, "rehearse", plan, "--fail", "b:copy", "--json"))
	assert.Equal(t, "edit_refused", report.Stages[1].Targets[1].Reason)
	assert.Empty(t, read("nodes/_generated/a.example.yml")+read("classes/cluster/overrides.yml"))

	u.exits(0, "run", plan)
	assert.Equal(t, "parameters:\n  _param:\n    k: last\n    blank: null\n", read("classes/cluster/overrides.yml"))
}
