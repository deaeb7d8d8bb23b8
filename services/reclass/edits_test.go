package reclass_test

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/reclass/spec"
)

// steps has one entry for each action. Each step changes the model, and the service announces the change on
// muster.event.model.<announced>.
var steps = []struct {
	action           action.Action
	subject          string
	name, with       string
	announced, state string
}{
	{spec.NodePresent.Action(), api.SubjectModelNodePresent, "a.example", `{"classes": ["site.common"]}`,
		"node.a.example", "created"},
	{spec.DynamicNodePresent.Action(), api.SubjectModelDynamicNodePresent, "b.example",
		`{"node_data": {"r": "guest"}, "class_mapping": {"r": {"node_class": {"value_template": ["role.<<r>>"]}}}}`,
		"node.b.example", "created"},
	{spec.NodeAbsent.Action(), api.SubjectModelNodeAbsent, "b.example", `{}`, "node.b.example", "deleted"},
	{spec.ClusterMetaPresent.Action(), api.SubjectModelClusterMetaPresent, "k", `{"value": 1}`,
		"cluster_meta.k", "created"},
	{spec.ClusterMetaAbsent.Action(), api.SubjectModelClusterMetaAbsent, "k", `{}`, "cluster_meta.k", "deleted"},
	{spec.Generate.Action(), api.SubjectModelGenerate, "", `{}`, "node.kvm02.dc1.example", "created"},
}

func (f fixture) announced(subject, state string) {
	f.t.Helper()
	bustest.Await(f.Bus, "muster.event.model."+subject, 0, func(c api.ModelChange) bool { return c.State == state })
}

func TestEachActionInAPlan(t *testing.T) {
	f := start(t)
	for _, step := range steps {
		try := bustest.Try{Action: step.action, Target: step.name}
		require.NoError(t, json.Unmarshal([]byte(step.with), &try.With))
		if step.name == "" {
			try.Target = "cfg01"
		}
		for i, changes := range []bool{true, true, false} {
			try.Check = i == 0
			result := f.Do(try)
			require.Equal(t, api.Succeeded, result.Status, result.Message)
			require.Equal(t, changes, result.Changed, "%s, the time after %d: %s", step.action.Name, i, result.Message)
		}
		f.announced(step.announced, step.state)
	}
}

func TestEachActionByRequest(t *testing.T) {
	f := start(t)
	for _, step := range steps {
		var request map[string]any
		require.NoError(t, json.Unmarshal([]byte(step.with), &request))
		if step.name != "" {
			request["name"] = step.name
		}
		for i, changes := range []bool{true, true, false} {
			request["check"] = i == 0
			body, _ := json.Marshal(request)
			edit, err := ask[api.Edit](f, step.subject, string(body))
			require.NoError(t, err)
			require.Equal(t, []bool{changes, i == 0}, []bool{edit.Changed, edit.Result == nil}, edit.Comment)
		}
		f.announced(step.announced, step.state)
	}
}

func TestAnEditIsSeenByTheNextRequest(t *testing.T) {
	f := start(t)
	_, err := ask[api.Edit](f, api.SubjectModelNodePresent, `{"name": "n", "parameters": {"big": 9007199254740993, "f": 1.0}}`)
	require.NoError(t, err)
	answer, err := ask[json.RawMessage](f, api.SubjectModelValue, `{"ref": "n:_param"}`)
	require.NoError(t, err)
	require.Equal(t, `{"value":{"big":9007199254740993,"f":1.0}}`, string(*answer))
}

func TestBadRequestsSayWhatIsWrong(t *testing.T) {
	f := start(t)
	for body, want := range map[string]string{
		`{}`:           "value: is missing",
		`{"value": 1}`: "name: is missing",
		`{"name": "k", "value": 1, "chek": true}`:   `unknown key "chek"; did you mean "check"?`,
		`{"name": "k", "value": 1, "check": "yes"}`: "check: must be true or false",
		`{"name": 1, "value": 1}`:                   "name: cannot be a JSON number",
		`{"name": "a.>", "value": 1}`:               "not the name of a parameter",
	} {
		_, err := ask[api.Edit](f, api.SubjectModelClusterMetaPresent, body)
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, err, &api.Error{Code: api.CodeBadRequest})
	}
	assert.NoDirExists(t, filepath.Join(f.dir, "classes/cluster"))
}

func TestAFileThatCannotBeEditedFailsItsTarget(t *testing.T) {
	f := start(t)
	f.write("nodes/n.yml", "\nclasses: [")
	result := f.Do(bustest.Try{Action: spec.NodePresent.Action(), Target: "n"})
	assert.Equal(t, "failed edit_refused", string(result.Status)+" "+result.Reason)
	assert.Contains(t, result.Message, "nodes/n.yml:2:")
}
