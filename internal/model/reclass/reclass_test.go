package reclass_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

type files map[string]string

func (f files) write(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range f {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

// node writes the files as a model, and resolves the node "n".
func (f files) node(t *testing.T) (*reclass.Node, error) {
	t.Helper()
	model, err := reclass.Open(f.write(t))
	if err != nil {
		return nil, err
	}
	return model.Node("n")
}

func valueOf(t *testing.T, node *reclass.Node, path ...string) string {
	t.Helper()
	value, found := node.Parameters.Get(path...)
	require.True(t, found, "no %v", path)
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return string(data)
}

func TestClassesMergeDepthFirstAndOnce(t *testing.T) {
	class := func(name, includes string) string {
		return fmt.Sprintf("classes: [%s]\nparameters: {order: [%s]}\napplications: [%[2]s]", includes, name)
	}
	node, err := files{
		"nodes/n.yml":   "classes: [a, b]\nparameters: {order: [node]}\napplications: [~f]",
		"classes/a.yml": class("a", "c, d"), "classes/b.yml": class("b", "d, e"), "classes/c/init.yml": class("c", ""),
		"classes/d.yaml": class("d", "f"), "classes/e.yml": class("e", ""), "classes/f.yml": class("f", ""),
	}.node(t)
	require.NoError(t, err)
	require.Equal(t, `["c","f","d","a","e","b","node"]`, valueOf(t, node, "order"))
	require.Equal(t, []string{"f", "c", "d", "e", "a", "b"}, node.Classes)
	require.Equal(t, []string{"c", "d", "a", "e", "b"}, node.Applications)
}

func TestClassNames(t *testing.T) {
	node, err := files{
		"reclass-config.yml": "ignore_class_notfound: yes\nignore_class_notfound_regexp: opt\\.\n" +
			"class_mappings: ['/^(n)(?!x)/ by.\\\\1', 'x* never', '[!x] by.glob']",
		"nodes/n.yml":       "classes: [a.b.c, opt.gone, 'os.${os}']\nexports: {os: '${os}'}\nenvironment: prd",
		"classes/a/b/c.yml": "classes: [.s, ..t]",
		"classes/a/b/s.yml": "parameters: {os: old}", "classes/a/t.yml": "parameters: {os: noble}",
		"classes/os.noble.yml": "parameters: {k: '${_reclass_:environment}'}",
		"classes/by/n.yml":     "", "classes/by/glob.yml": "parameters:\nclasses:\n",
	}.node(t)
	require.NoError(t, err)
	require.Equal(t, []string{"by.n", "by.glob", "a.b.s", "a.t", "a.b.c", "opt.gone", "os.${os}"}, node.Classes)
	require.Equal(t, []string{"opt.gone"}, node.Skipped)
	require.Equal(t, `"prd"`, valueOf(t, node, "k"))
	exported, _ := node.Exports.Get("os")
	require.Equal(t, "noble", exported)
}

func TestMerging(t *testing.T) {
	for _, c := range []struct{ setting, class, node, want, fault string }{
		{class: "k: [1]", node: "k: [1, 2]", want: `[1,1,2]`},
		{class: "k: {b: 1, 1: x}", node: "k: {a: 2, b: 3, '1': y}", want: `{"b":3,"1":"y","a":2}`},
		{class: "k: ~", node: "k: [1]", want: `[1]`},
		{class: "k: [1]", node: "~k: {yes: 1, ~a: 2}", want: `{"true":1,"~a":2}`},
		{class: "k: '${m}', m: {a: 1}", node: "k: {b: '${k:a}'}, m: {a: 2}", want: `{"a":2,"b":2}`},
		{class: "k: '${gone}'", node: "k: 1", want: `1`},
		{class: "k: {a: '${gone}'}", node: "~k: 1", want: `1`},
		{class: "k: '${gone}'", node: "k: [1]", fault: "c.yml:1: k: cannot resolve ${gone}"},
		{class: "k: '${a:${gone}}'", node: "k: 1", fault: "cannot resolve ${gone}"},
		{class: "=k: 1", node: "k: 1", fault: "n.yml:2: k: cannot change the constant set at"},
		{setting: "strict_constant_parameters: false", class: "=k: 1", node: "k: 2", want: `1`},
		{class: "k: 1", node: "k: [2]", fault: "cannot merge a list over a single value"},
		{setting: "allow_list_over_scalar: true", class: "k: 1", node: "k: [2]", want: `[1,2]`},
		{class: "k: {a: 1}", node: "k: ~", fault: "cannot merge null over a map"},
		{setting: "allow_none_override: true", class: "k: {a: 1}", node: "k: ~", want: `null`},
		{setting: "allow_scalar_over_dict: true", class: "k: {a: 1}", node: "k: [1]", fault: "a list over a map"},
	} {
		t.Run(c.class+" then "+c.node, func(t *testing.T) {
			node, err := files{
				"reclass-config.yml": c.setting,
				"classes/c.yml":      "parameters: {" + c.class + "}",
				"nodes/n.yml":        "classes: [c]\nparameters: {" + c.node + "}",
			}.node(t)
			if c.fault != "" {
				require.ErrorContains(t, err, c.fault)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.want, valueOf(t, node, "k"))
		})
	}
}

func TestReferences(t *testing.T) {
	const given = "parameters:\n  v: 7\n  name: a\n  m: {b: 1.0, a: x}\n  l: [{a: '${v}'}, ~, yes, \"it's\"]\n  k: "
	for text, want := range map[string]string{
		`${v}`:         `7`,
		`${v}${v}`:     `"77"`,
		`${m:${name}}`: `"x"`,
		`${l:0:a}`:     `7`,
		`is ${m}`:      `"is {'b': 1.0, 'a': 'x'}"`,
		`is ${l}`:      `"is [{'a': 7}, None, True, \"it's\"]"`,
		`\${v} \$[v]`:  `"${v} $[v]"`,
		`\\${v}`:       `"\\7"`,
		`\\\${v}`:      `"\\\\7"`,
		`$v} \n ${v}`:  `"$v} \\n 7"`,
		`"a\t${v}"`:    `"a       7"`,
	} {
		node, err := files{"nodes/n.yml": given + text}.node(t)
		require.NoError(t, err, text)
		require.Equal(t, want, valueOf(t, node, "k"), text)
	}
}

func TestScalarsAreTypedAsInYAML11(t *testing.T) {
	for text, want := range map[string]string{
		"yes": "True", "OFF": "False", "y": "'y'", "tRUE": "'tRUE'", "Null": "None", "'yes'": "'yes'", "!!str 1": "'1'",
		"0644": "420", "0x1F": "31", "0b11": "3", "1_000": "1000", "+1": "1", "0o644": "'0o644'", "089": "'089'",
		"123456789012345678901234": "123456789012345678901234",
		"52:54:00:12:34:56":        "41135085296", "52:54:00:12:34:60": "'52:54:00:12:34:60'", "1:30.5": "90.5",
		"1.0e+16": "1e+16", "0.00001": "1e-05", "1.": "1.0", "1.10": "1.1", "-.inf": "-inf", "1e3": "'1e3'", "-.5": "'-.5'",
		"2017-08-01T10:00:00Z": "datetime.datetime(2017, 8, 1, 10, 0, tzinfo=datetime.timezone.utc)",
		"2017-08-01":           "datetime.date(2017, 8, 1)", "2017-8-1": "'2017-8-1'",
	} {
		node, err := files{"nodes/n.yml": "parameters:\n  k: is ${l}\n  l:\n  - " + text}.node(t)
		require.NoError(t, err, text)
		got, _ := node.Parameters.Get("k")
		require.Equal(t, "is ["+want+"]", got, text)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	text := "\ufeff---\n\na: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nparameters:\n  k:\n    r: 0\n    <<: [*a, *b]\n    r: 3\n"
	node, err := files{"nodes/n.yml": strings.ReplaceAll(text, "\n", "\r\n")}.node(t)
	require.NoError(t, err)
	require.Equal(t, `{"q":1,"r":3,"p":1}`, valueOf(t, node, "k"))
}

func TestFaultsSayWhere(t *testing.T) {
	for text, want := range map[string]string{
		"parameters:\n  a: 1\n  k: ${a:b}":     "n.yml:3: k: cannot resolve ${a:b}",
		"parameters:\n  l: [1]\n  k: ${l:0}":   "n.yml:3: k: cannot resolve ${l:0}",
		"parameters:\n  a: ${b}\n  b: ${a}":    "n.yml:3: b: infinite recursion: the references go round in a circle",
		"parameters:\n  a:\n    b: ${a}":       "n.yml:3: a:b: infinite recursion: the references go round in a circle",
		"parameters:\n  k: hunter2${":          "n.yml:2: k: a reference has no closing }",
		"parameters:\n  k: ${}":                "n.yml:2: k: a reference is empty",
		"parameters:\n  k: a $[ exports:a ]":   "n.yml:2: k: an inventory query must be a whole value",
		"parameters:\n  k: !hunter2":           "n.yml:2: k: unknown YAML tag",
		"parameters:\n  k: 2017-13-45":         "n.yml:2: k: not a valid timestamp",
		"parameters:\n  k: {{ template }}":     "n.yml:2: k: expected a single value",
		"parameters:\n\tk: 1":                  "n.yml:2: found character that cannot start any token",
		"parameters: {}\n---\nparameters: {}":  "n.yml:2: a second YAML document",
		"parameters: &p\n  k: *p":              "n.yml:2: k: an alias refers to a value that contains it",
		"parameters: &p\n  <<: *p":             "n.yml:2: << needs another map",
		"parameters: [1]":                      "n.yml:1: parameters must be a map",
		"classes: one":                         "n.yml:1: classes must be a list",
		"classes:\n- gone":                     "n.yml:2: class gone not found",
		"classes:\n- ${k}\nparameters: {k: a}": "n.yml:2: cannot resolve the class name ${k}",
		"classes:\n- loop":                     "loop.yml:1: classes include each other in a cycle: loop, loop",
	} {
		_, err := files{"nodes/n.yml": text, "classes/loop.yml": "classes: [loop]"}.node(t)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "node n: ")
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestRunawayModelsAreRefused(t *testing.T) {
	for name, line := range map[string]string{
		"aliases":    "k%[1]d: &k%[1]d [*k%[2]d, *k%[2]d]",
		"merge keys": "k%[1]d: &k%[1]d {<<: [*k%[2]d, *k%[2]d]}",
		"lists":      "k%[1]d: ['${k%[2]d}', '${k%[2]d}']",
		"text":       "k%[1]d: '${k%[2]d}${k%[2]d}'",
	} {
		text := "parameters:\n  k0: &k0 {a: b}\n"
		for i := 1; i < 64; i++ {
			text += "  " + fmt.Sprintf(line, i, i-1) + "\n"
		}
		_, err := files{"nodes/n.yml": text}.node(t)
		require.ErrorContains(t, err, "expand", name)
	}
	_, err := files{
		"classes/c.yml": "parameters: {a: {b: '${a}', c: '${a}'}}",
		"nodes/n.yml":   "classes: [c]\nparameters: {a: {b: {}, c: {}}}",
	}.node(t)
	require.ErrorContains(t, err, "the references expand too far")

	large := "exports: {all: '${k18}'}\nparameters:\n  k0: x\n"
	for i := 1; i <= 18; i++ {
		large += fmt.Sprintf("  k%d: ['${k%d}', '${k%[2]d}']\n", i, i-1)
	}
	many := files{"classes/c.yml": large, "nodes/n.yml": "parameters:\n  k: $[ if exports:all == 1 ]"}
	for i := range 20 {
		many[fmt.Sprintf("nodes/%d.yml", i)] = "classes: [c]"
	}
	_, err = many.node(t)
	require.ErrorContains(t, err, "expand", "the exports of many nodes")
}

func TestOpen(t *testing.T) {
	dir := files{
		"reclass-config.yml": "compose_node_name: true\ninventory_base_uri: /srv/salt/reclass",
		"nodes/p/q.yml":      "", "nodes/_generated/r.yml": "", "nodes/.git/s.yml": "", "nodes/README": "",
	}.write(t)
	require.NoError(t, os.Symlink("..", filepath.Join(dir, "nodes", "p", "up")))
	model, err := reclass.Open(dir)
	require.NoError(t, err)
	require.Equal(t, []string{"p.q", "r"}, model.Nodes())
	_, err = model.Node("../reclass-config")
	require.ErrorIs(t, err, reclass.ErrNoNode)

	node, err := model.Preview("p/new.yml", []byte("parameters: {k: '${_reclass_:name:full}'}"))
	require.NoError(t, err)
	require.Equal(t, `"p.new"`, valueOf(t, node, "k"))
	require.NoFileExists(t, filepath.Join(dir, "nodes", "p", "new.yml"))

	for want, f := range map[string]files{
		"class a.b is defined twice":              {"nodes/n.yml": "", "classes/a.b.yml": "", "classes/a/b.yml": ""},
		"storage_type: yaml_git is not supported": {"nodes/n.yml": "", "reclass-config.yml": "storage_type: yaml_git"},
		"is not a reclass model":                  {"n.yml": ""},
	} {
		_, err := reclass.Open(f.write(t))
		require.ErrorContains(t, err, want)
	}
}
