package salt_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
	"github.com/muster-fleet/muster/internal/text/printable"
)

// FuzzReturn reads what a minion has returned, in each form that muster shows.
func FuzzReturn(f *testing.F) {
	f.Add(`{"cmd_|-a b_|-a b_|-run": {"result": false, "__run_num__": 1, "comment": "Command \"a b\" run",
		"changes": {"retcode": 2, "pid": 1, "stdout": "\u001b[31mx\u001b]0;t\u0007\r\n", "stderr": "VALUE_TRIMMED"}}}`)
	f.Add(`{"pkg_|-1_|-https://u@h_|-installed": {"result": null, "__id__": 1, "changes": {"a": [{"new": 1.0}]}},
		"file_|-f_|-/f_|-managed": {"result": true, "changes": {}, "warnings": ["w"], "comment": ["Unable to manage file"]}}`)
	f.Add(`{"no_|-states_|-states_|-None": {"result": false, "comment": "No Top file or master_tops data matches found."}}`)
	f.Add(`["Rendering SLS 'base:a' failed: Jinja variable 'hunter=2' is undefined; line 3\n\n---"]`)
	f.Add(`["The function \"state.sls\" is running as PID 1"]`)
	f.Add(`"The minion function caused an exception: Traceback (most recent call last):\n  x\na.KeyError: hunter=2"`)
	f.Fuzz(func(t *testing.T, value string) {
		if !json.Valid([]byte(value)) {
			return // the client has refused it by now
		}
		r := salt.Return{Value: []byte(value)}
		fuzztest.Quickly(t, func() {
			output, summaries := r.Output(), []string{r.Text(), r.Cause()}
			require.NotContains(t, printable.Output(output), "\x1b")
			states, err := r.States()
			if err != nil {
				summaries = append(summaries, err.Error())
			}
			for _, state := range states {
				require.False(t, state.Failed && state.OnlyTested)
				summaries = append(summaries, state.Comment)
			}
			// No name that a summary may copy has one of these characters.
			require.False(t, strings.ContainsAny(strings.Join(summaries, ""), "=\n\x1b{"), "viewers read %q", summaries)
		})
	})
}
