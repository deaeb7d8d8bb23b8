package salt

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const trace = "Traceback (most recent call last):\n  File \"test.py\", line 5, in exception\n    raise Exception(message)\n"

func TestASummaryHasOnlyFormsThatAreKnownToBeSafe(t *testing.T) {
	const render, excerpt = "Rendering SLS 'base:db' failed", "; line 2\n\n---\na: hunter2; line 4711\n---"
	const undefined = ": Jinja variable 'dict object' has no attribute 'hunter2'" + excerpt
	for _, c := range [][2]string{
		{"hunter2", ""},
		{"No account hunter2 in SLS 'hunter2'; line 4711", ""},
		{"Done\nOne or more requisite failed", ""},
		{trace + "hunter2Error: hunter2", ""},
		{render + undefined, render + ": a Jinja variable is undefined, line 2"},
		{"Unable to manage file" + undefined, "Unable to manage file: a Jinja variable is undefined, line 2"},
		{render + ": Jinja syntax error: unknown tag 'hunter2'" + excerpt, render + ": Jinja syntax error, line 2"},
		{render + ": Jinja error: hunter2\n" + trace + "Exception: hunter2", render + ": Jinja error: Exception"},
		{render + ": could not find expected ':'" + excerpt, render + ": the YAML is not valid, line 2"},
		{render + ": hunter2", render},
		{"No matching sls found for 'db.x' in env 'base'", "No matching sls found for 'db.x' in env 'base'"},
		{"Unknown include: Specified SLS base: hunter2 is not available", "an included SLS was not found"},
		{"User 'hunter2' is not available", "a user or group is not available"},
		{"Service hunter2 failed to start", "the service failed to start"},
		{"State 'hunter2' in SLS 'db' is not formed as a list", "a state is not formed as a list, in SLS db"},
		{"check_cmd execution failed\npassword = hunter2", "check_cmd execution failed"},
		{"An exception occurred in this state: " + trace + "a.OSError: hunter2", "An exception occurred in this state: OSError"},
		{"An exception occurred in this state: " + trace + "hunter2", "An exception occurred in this state"},
		{"Failed to cache https://u:hunter2@a.example/f: Connection refused", "Failed to cache: Connection refused"},
		{"One or more requisite failed: db.mysql -phunter2", "One or more requisite failed"},
		{"Referenced state does not exist for [id: b] in state [hunter2] in SLS [db]", "a requisite was not found, in SLS db"},
		{`Attempt 1: Returned a result of "False", with the following comment: "Missing parameter hunter2"`, "Missing parameter"},
		{trimmedMarker, "Salt dropped the text, because the result was larger than max_event_size"},
	} {
		assert.Equal(t, c[1], summarize(c[0]))
	}
}

func TestAStateIsNotNamedByItsCommandLine(t *testing.T) {
	for _, c := range []struct{ module, id, name, want string }{
		{"cmd", "mysql -phunter2", "mysql -phunter2", "mysql … (cmd.f)"},
		{"cmd", "PW=hunter2 psql", "PW=hunter2 psql", "… (cmd.f)"},
		{"cmd", "update-grub", "update-grub", "update-grub (cmd.f)"},
		{"cmd", "Load it", `sh -c "db hunter2"`, "Load it (cmd.f)"},
		{"cron", "dump hunter2", "dump hunter2", "dump … (cron.f)"},
		{"git", "https://u:hunter2@a.example/r", "https://u:hunter2@a.example/r", "… (git.f)"},
	} {
		value, err := json.Marshal(map[string]any{
			c.module + "_|-" + c.id + "_|-" + c.name + "_|-f": map[string]any{"result": false, "comment": c.name},
		})
		require.NoError(t, err)
		states, err := Return{Value: value}.States()
		require.NoError(t, err)
		assert.Equal(t, c.want, states[0].Name)
		assert.Empty(t, states[0].Comment)
	}
}
