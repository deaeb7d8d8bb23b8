package salt

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOutputListsChangesAndThenFailures(t *testing.T) {
	assert.Equal(t, `[changed] ntp (pkg.installed)
ntp.new: 12345678901234567890

[would change] 7 (file.managed)
name: /etc/motd
diff:
-old
+new

[failed] migrate (cmd.run)
sls: db
name: migrate.sh --all
comment: Command "migrate.sh --all" run
exit code: 7
stderr:
relation users
does not exist
`, Return{Value: []byte(`{
		"cmd_|-migrate_|-migrate.sh --all_|-run": {"result": false, "name": "migrate.sh --all", "__sls__": "db",
			"comment": "Command \"migrate.sh --all\" run", "__run_num__": 0,
			"changes": {"pid": 1, "retcode": 7, "stdout": "", "stderr": "relation users\ndoes not exist"}},
		"pkg_|-ntp_|-ntp_|-installed": {"result": true, "name": "ntp", "__id__": "ntp", "__run_num__": 1,
			"changes": {"ntp": {"old": "", "new": 12345678901234567890}}},
		"file_|-7_|-/etc/motd_|-managed": {"result": null, "name": "/etc/motd", "__id__": 7, "__run_num__": 2,
			"changes": {"diff": "-old\n+new\n"}},
		"test_|-idle_|-idle_|-nop": {"result": true, "comment": "Success!", "changes": {}, "__run_num__": 3}
	}`)}.Output())
}

func TestOutputOfAnythingElseIsTheWholeAnswer(t *testing.T) {
	for value, want := range map[string]string{
		``: "", `{}`: "", `null`: "", `false`: "false\n", `{"a_|-b_|-c_|-d": {"result": true, "changes": {}}}`: "",
		`["bad; line 1\n---\nkey: x", "also bad"]`: "bad; line 1\n---\nkey: x\nalso bad\n",
		`{"stderr": "VALUE_TRIMMED"}`:              "stderr: " + trimmedNote + "\n",
		`{"modules": {"error": ["no", "never"]}}`:  "modules.error: no\nmodules.error: never\n",
	} {
		assert.Equal(t, want, Return{Value: []byte(value)}.Output(), value)
	}
}
