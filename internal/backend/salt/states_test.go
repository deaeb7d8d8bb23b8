package salt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStatesComeInTheOrderTheyRan(t *testing.T) {
	states, err := Return{Value: []byte(`{
		"cmd_|-a_|-x_|-y_|-run": {"result": false, "comment": ["Missing parameter x", "two"], "changes": {}, "__run_num__": 2},
		"pkg_|-b_|-b_|-installed": {"result": true, "changes": {"b": {}}, "__id__": "b", "__run_num__": 0},
		"file_|-7_|-/f_|-managed": {"result": null, "changes": {}, "__id__": 7, "__run_num__": 1},
		"no result": {"__run_num__": 3}
	}`)}.States()
	require.NoError(t, err)
	assert.Equal(t, []State{
		{Name: "b (pkg.installed)", Changed: true},
		{Name: "7 (file.managed)", Changed: true, OnlyTested: true, order: 1},
		{Name: "a (cmd.run)", Comment: "Missing parameter", Failed: true, order: 2},
		{Name: "an unnamed state", Failed: true, order: 3},
	}, states)
}

func TestOnlyOutcomesPassForStates(t *testing.T) {
	for value, want := range map[string]string{
		``:                                      "the minion's answer is empty",
		`null`:                                  "the minion's answer is empty",
		`[]`:                                    "the minion's answer is empty",
		`false`:                                 "the minion answered false instead of reporting the results of the states",
		`{"diff": "+hunter2"}`:                  "the minion's answer is not in the expected form",
		`"'state.sls' is not available."`:       "'state.sls' is not available",
		`["bad; line 1\n\n---\nkey: x"]`:        "the minion's error is not quoted here, because it may hold a secret",
		`["\"state.sls\" is running as PID 7"]`: ErrBusy.Error(),

		`{"` + noStatesKey + `": {"comment": "No Top file or master_tops data matches found."}}`: "no entry of the top " +
			"file matches this minion",
		`{"` + noStatesKey + `": {"comment": "Unable to render top file: hunter2"}}`: "Unable to render top file",

		`{"name": "Salt highstate run is disabled. To …", "result": "False", "comment": "Disabled"}`: errDisabled.Error(),
	} {
		_, err := Return{Value: []byte(value)}.States()
		assert.EqualError(t, err, want, value)
	}
}
