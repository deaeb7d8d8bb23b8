package reclass_test

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

var site = map[string]string{
	"reclass-config.yml": "unknown: ignored",
	"classes/base.yml":   "applications: [ntp]\nparameters: {motd: '${_reclass_:name:short} in ${dc}', dc: oslo, mode: 0644}",
	"classes/db.yml":     "classes: [base]\napplications: [postgres]\nexports: {ip: '${ip}'}",
	"nodes/db1.yml":      "classes: [db]\nparameters: {ip: 192.0.2.1}",
	"nodes/db2.yml":      "classes: [db]\nparameters: {ip: 192.0.2.2, dc: brno}",
	"nodes/dmz/web1.yml": "classes: [base]\nparameters:\n  databases: $[ exports:ip ]",
}

func TestFlagsAndExitCodesAreThoseOfReclass(t *testing.T) {
	o := startOracle(t)
	for _, c := range []struct {
		line, file, text string
		code             int
	}{
		{line: "reclass --nodei=db1 --out json -y"},
		{line: "reclass -ndb1 -r1ojson"},
		{line: "reclass -a -n dmz.web1"},
		{line: "reclass -u nodes/dmz -n web1 -0"},
		{line: "reclass --version"},
		{line: "reclass-salt --top"},
		{line: "reclass-salt --pillar web1"},
		{line: "reclass-ansible --list --applications-postfix _nodes"},
		{line: "reclass-ansible --list", file: "reclass-config.yml", text: "applications_postfix: ''\npretty_print: no"},
		{line: "reclass-ansible --host web1"},
		{line: "reclass -z false -n x", file: "nodes/x.yml", text: "classes: [gone]"},
		{line: "reclass -z 1 -x go -n x", file: "nodes/x.yml", text: "classes: [gone]"},
		{line: "reclass -z 1 -x one -n x", file: "nodes/x.yml", text: "classes: [gone]", code: 65},
		{line: "reclass -i", file: "nodes/x.yml", text: "parameters: {a: '${b}'}", code: 65},
		{line: "reclass -n x", file: "nodes/x.yml", text: "parameters: {a: '${b'}", code: 65},
		{line: "reclass -n x", file: "nodes/x.yml", text: "parameters: {a: [}", code: 1},
		{line: "reclass -n x", file: "nodes/x.yml", text: "parameters: {a: 2017-13-45}", code: 1},
		{line: "reclass -n web1", file: "nodes/x.yml", text: "classes: [gone]", code: 65},
		{line: "reclass -n db1", file: "nodes/dmz/db2.yml", code: 65},
		{line: "reclass -n gone", code: 74},
		{line: "reclass -n db1 -c gone", code: 74},
		{line: "reclass", code: 2},
		{line: "reclass -i -n db1", code: 2},
		{line: "reclass -i db1", code: 2},
		{line: "reclass --inv", code: 2},
		{line: "reclass-salt -n db1", code: 2},
	} {
		dir, files := t.TempDir(), maps.Clone(site)
		if c.file != "" {
			files[c.file] = c.text
		}
		writeModel(t, dir, files)
		argv := append(strings.Fields(c.line), "-b", dir, "-r")
		theirs, ours := o.run(t, false, dir, argv...), dropIn(dir, argv...)
		require.Equal(t, c.code, theirs.Code, "%s: %s", c.line, theirs.Err)
		require.Equal(t, c.code, ours.Code, "%s: %s", c.line, ours.Err)
		require.Equal(t, theirs.timeless(), ours.timeless(), c.line)
	}
}

func TestAnotherSyntaxMeansWhatItDoesToReclass(t *testing.T) {
	dir := t.TempDir()
	writeModel(t, dir, map[string]string{
		"reclass-config.yml": "delimiter: .\nescape_character: '^'\nreference_sentinels: ['<<', '>>']\n" +
			"export_sentinels: ['((', '))']\ndict_key_override_prefix: '-'\ndict_key_constant_prefix: '+'",
		"classes/c.yml": "parameters: {l: [1], m: {a: 1}, ~kept: 1, +fixed: 2}\nexports: {m: '<<m>>'}",
		"nodes/n.yml": "classes: [c]\nparameters: {-l: [2], t: '<<m.a>> ${m} ^<<m>> ^^<<fixed>>', " +
			"q: '(( exports.m.a if exports.m == self.m ))'}",
	})
	argv := []string{"reclass", "-r", "-n", "n", "-b", dir}
	theirs := startOracle(t).run(t, false, dir, argv...)
	require.Contains(t, theirs.Out, "t: 1 ${m} <<m>> ^2", theirs.Err)
	require.Equal(t, theirs.timeless(), dropIn(dir, argv...).timeless())
}

func TestAnsibleReadsAModelThroughALink(t *testing.T) {
	dir, shell := t.TempDir(), musterlab.NewShell(t, "LC_ALL=C.UTF-8", "PATH="+os.Getenv("PATH"))
	writeModel(t, dir, site)
	link := filepath.Join(dir, "reclass-ansible")
	require.NoError(t, os.Symlink(shell.Command("muster").Path, link))
	ansible := func(program string, args ...string) string {
		cmd := exec.Command(labtest.Program(t, program), append(args, "-i", link)...)
		cmd.Dir, cmd.Env = t.TempDir(), shell.Env
		ended := finish(t, cmd)
		require.Zero(t, ended.Code, ended.Err)
		return ended.Out
	}

	var inventory struct {
		Base     struct{ Hosts []string }
		Postgres struct{ Hosts []string } `json:"postgres_hosts"`
	}
	require.NoError(t, json.Unmarshal([]byte(ansible("ansible-inventory", "--list")), &inventory))
	require.ElementsMatch(t, []string{"db1", "db2", "web1"}, inventory.Base.Hosts)
	require.ElementsMatch(t, []string{"db1", "db2"}, inventory.Postgres.Hosts)

	// Ansible's debug module does not connect to any host.
	said := ansible("ansible", "ntp_hosts:!db", "-c", "local",
		"-m", "debug", "-a", "msg='{{ motd }} {{ mode }} {{ databases.db2 }}'")
	require.Contains(t, said, `"msg": "web1 in oslo 420 192.0.2.2"`)
	require.NotContains(t, said, "db1")
}
