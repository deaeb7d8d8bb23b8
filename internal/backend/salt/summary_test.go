package salt

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const trace = traceback + ":\n  File \"test.py\", line 5, in exception\n    raise Exception(message)\n"

func TestASummaryRepeatsNoArgumentAndNoOutput(t *testing.T) {
	for _, c := range [][2]string{
		{"check_cmd execution failed\npassword = hunter2", "check_cmd execution failed"},
		{"An exception occurred: " + trace + "OSError: hunter2\nhunter2", "An exception occurred: OSError"},
		{"Rendering failed: Jinja error: hunter2\n" + trace + "Exception: hunter2", "Rendering failed: Exception"},
		{"No https://u:hunter2@a.example/f?token=hunter2: HTTP 404", "No … HTTP 404"},
		{"No https://a.example/f: HTTP 404", "No https://a.example/f: HTTP 404"},
		{`It holds hunter2&"a twice, hunter2&"a`, "It holds …"},
		{"Can't run 'mysql -phunter2' as 'db'", "Can't run … as 'db'"},
		{"Jinja variable 'dict object' has no attribute 'ntp'", "Jinja variable 'dict object' has no attribute 'ntp'"},
		{"One or more requisite failed: db.mysql -phunter2", "One or more requisite failed …"},
		{"No requisite [require: (id: b)] in state [mysql -phunter2] in SLS [db]", "No requisite [require: (id: b)] in state …"},
		{"Please choose one of the following: password hunter2, run", "Please choose one of the following …"},
		{"Attempt 1: Returned a result of \"False\", with the following comment: \"No space\"\nNo space", "No space"},
	} {
		assert.Equal(t, c[1], summarize(c[0]))
	}
}

func TestAStateIsNotNamedByItsCommandLine(t *testing.T) {
	for _, c := range []struct{ module, id, name, comment, want string }{
		{"cmd", "mysql -phunter2", "mysql -phunter2", "No shell", "mysql … (cmd.f): No shell"},
		{"cmd", "PW=hunter2 psql", "PW=hunter2 psql", "No shell", "… (cmd.f): No shell"},
		{"cmd", "update-grub", "update-grub", "No shell", "update-grub (cmd.f): No shell"},
		{"cmd", "Load it", `sh -c "db hunter2"`, `Command "sh -c "db hunter2"" failed`, `Load it (cmd.f): Command … failed`},
		{"cron", "dump hunter2", "dump hunter2", "Cron dump hunter2 failed", "dump … (cron.f): Cron dump … failed"},
		{"git", "https://u:hunter2@a.example/r", "https://u:hunter2@a.example/r", "No", "… (git.f): No"},
	} {
		value, err := json.Marshal(map[string]any{
			c.module + "_|-" + c.id + "_|-" + c.name + "_|-f": map[string]any{"result": false, "comment": c.comment},
		})
		require.NoError(t, err)
		states, err := Return{Value: value}.States()
		require.NoError(t, err)
		assert.Equal(t, c.want, states[0].Name+": "+states[0].Comment)
	}
}
