package reclasscli_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/reclasscli"
	"github.com/muster-fleet/muster/internal/model/reclass"
)

// inModel writes a small model to a new working directory. more holds extra files, as pairs of a name and a text.
func inModel(t *testing.T, more ...string) {
	t.Chdir(t.TempDir())
	files := append([]string{
		"reclass-config.yml", "inventory_base_uri: .",
		"classes/base.yml", "applications: [ntp]\nparameters:\n  dc: prague\n  ntp:\n    servers: [a]\n    name: ntp.${dc}",
		"classes/db.yml", "classes: [base]\nparameters:\n  ntp:\n    servers: [b]\n  copy: ${ntp}",
		"nodes/db1.yml", "classes: [db]\nparameters:\n  dc: brno\n  ntp:\n    ~servers: [c]",
	}, more...)
	for i := 0; i < len(files); i += 2 {
		require.NoError(t, os.MkdirAll(filepath.Dir(files[i]), 0o755))
		require.NoError(t, os.WriteFile(files[i], []byte(files[i+1]), 0o644))
	}
}

func run(line string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	words := strings.Fields(line)
	code = reclasscli.Run(words[0], words[1:], &out, &errs, func(string) string { return "home" })
	return code, out.String(), errs.String()
}

func TestModes(t *testing.T) {
	inModel(t)
	for line, want := range map[string]string{
		"muster -n db1":               "\nclasses:\n- base\n- db\nenvironment: base\nexports: {}\nparameters:\n",
		"muster --inventory -o json":  "\"applications\": {\n    \"ntp\": [\n      \"db1\"\n",
		"/usr/bin/reclass-salt --top": "base:\n  db1:\n  - ntp\n",
		"muster salt --pil db1":       "  nodename: db1\n",
		"reclass-ansible --list":      `"ntp_hosts": [`,
		"muster ansible -t db1":       `"name": "ntp.brno"`,
		"reclass --version":           "1.7.0\n",
		"muster --help":               "\n  explain ",
		"muster explain -h":           "Usage: muster reclass explain [options] NODE KEY",
	} {
		code, out, errs := run(line)
		require.Zero(t, code, "%s: %s", line, errs)
		require.Contains(t, out, want, line)
	}
	require.True(t, reclasscli.Serves("/usr/bin/reclass-salt"))
	require.False(t, reclasscli.Serves("/srv/reclass/muster"))
}

func TestFailures(t *testing.T) {
	inModel(t, "nodes/bad.yml", "parameters: {a: '${x}', b: '${y}'}", "nodes/torn.yml", "a: [")
	for line, want := range map[string]struct {
		code int
		says string
	}{
		"muster":                    {2, "exactly one of --inventory and --nodeinfo"},
		"muster -i -o xml":          {2, `no output format "xml"`},
		"muster explain db1":        {2, "give a node and a key"},
		"muster -b . explain db1 k": {2, "a command (explain, salt or ansible) comes before the flags"},
		"muster -n torn":            {1, "nodes/torn.yml:1: "},
		"muster -n bad":             {65, "node bad: nodes/bad.yml:1: a: cannot resolve ${x}\nnodes/bad.yml:1: b: "},
		"muster -i -s yaml_git":     {65, "yaml_git is not supported"},
		"muster explain db1 ntp:no": {65, "ntp has no key no"},
		"muster -n gone":            {74, `no file for "gone"`},
		"muster -i -b gone":         {74, "no such directory: gone/nodes"},
	} {
		code, out, errs := run(line)
		require.Equal(t, want.code, code, line)
		require.Contains(t, errs, want.says, line)
		require.Empty(t, out, line)
	}
	_, _, errs := run("muster -1 -n bad")
	require.Equal(t, "muster reclass: node bad: nodes/bad.yml:1: a: cannot resolve ${x}\n", errs)
}

func TestAPasswordThatLooksLikeAnAliasIsNotQuoted(t *testing.T) {
	inModel(t, "nodes/n.yml", "parameters:\n  password: *hunter2\n")
	code, _, errs := run("muster -n n")
	require.Equal(t, 1, code)
	require.Contains(t, errs, "nodes/n.yml:2: this alias has no anchor")
	require.NotContains(t, errs, "hunter2")
}

func TestWarningsGoToStandardErrorOnce(t *testing.T) {
	inModel(t, "nodes/a.yml", "classes: [gone]", "nodes/b.yml", "classes: [gone]")
	code, _, errs := run("muster -z yes -i")
	require.Zero(t, code)
	require.Equal(t, "[WARNING] Reclass class not found: 'gone'. Skipped!\n", errs)
}

func TestOnlyTheFirstFileOfSettingsCounts(t *testing.T) {
	inModel(t, "home/reclass-config.yml", "\ufeffinventory_base_uri: .\r\noutput: json\r\npretty_print: No\r\n")
	_, out, _ := run("reclass-salt --top")
	require.Equal(t, "base:\n  db1:\n  - ntp\n\n", out)
	require.NoError(t, os.Remove("reclass-config.yml"))
	_, out, _ = run("reclass-salt --top")
	require.Equal(t, `{"base":{"db1":["ntp"]}}`+"\n", out)
}

func TestExplain(t *testing.T) {
	inModel(t, "nodes/bad.yml", "classes: [db]\nparameters:\n  ntp: off")
	for key, want := range map[string]string{
		"ntp:servers": `ntp:servers = ["c"]
  1. classes/base.yml:5 (base) sets ["a"]
  2. classes/db.yml:4 (db) appends ["b"]
  3. nodes/db1.yml:5 overrides ["c"]
`,
		"copy:name": `copy:name = "ntp.brno"
  1. classes/db.yml:5 (db) sets copy: "${ntp}"
  2. classes/base.yml:6 (base) sets ntp:name: "ntp.${dc}"
       dc = "brno"
         1. classes/base.yml:3 (base) sets "prague"
         2. nodes/db1.yml:3 replaces "brno"
`,
	} {
		code, out, errs := run("muster explain db1 " + key)
		require.Zero(t, code, errs)
		require.Equal(t, want, out)
	}

	code, out, errs := run("muster explain -o json bad ntp")
	require.Equal(t, 65, code)
	require.Contains(t, errs, "cannot merge a single value over a map")
	var e reclass.Explanation
	require.NoError(t, json.Unmarshal([]byte(out), &e))
	require.Equal(t, reclass.Step{File: "nodes/bad.yml", Line: 3, Key: "ntp", Effect: "fails", Written: "false"}, e.Steps[2])
}

func TestExplainEndsOnACycle(t *testing.T) {
	inModel(t, "nodes/n.yml", "parameters: {a: '${b}', b: '${a}'}")
	code, out, _ := run("muster explain n a")
	require.Equal(t, 65, code)
	require.Contains(t, out, `1. nodes/n.yml:1 fails "${a}"`)
}
