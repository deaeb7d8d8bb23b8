package reclass_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/reclass/spec"
)

func startWithin(t *testing.T, kind string, entries ...string) fixture {
	f := prepare(t)
	require.NoError(t, f.policy.Limit(kind, entries...))
	f.serve(false)
	return f
}

func TestOnlyAllowedValuesAreGivenOut(t *testing.T) {
	f := startWithin(t, allow.Model, "cfg01.*:maas:region:machines:*:power_parameters", "kvm01.dc1.example")
	value, err := f.value(password)
	require.NoError(t, err)
	assert.Equal(t, "example-only", value)
	_, err = ask[api.Node](f, api.SubjectModelNode, `{"name": "kvm01.dc1.example"}`)
	require.NoError(t, err)
	_, err = f.plan()
	require.NoError(t, err)

	for _, ref := range []string{"cfg01.dc1.example:maas:region", "cfg01.dc1.example:_param:ipmi_password", "gone:gone"} {
		_, err := f.value(ref)
		require.ErrorIs(t, err, allow.ErrRefused, ref)
	}
	for _, name := range []string{"cfg01.dc1.example", password} {
		_, err = ask[api.Node](f, api.SubjectModelNode, `{"name": "`+name+`"}`)
		require.ErrorIs(t, err, allow.ErrRefused, name)
	}
}

func TestARequestedEditObeysTheLimitOnActions(t *testing.T) {
	f := startWithin(t, allow.Actions, "reclass.node_present")
	_, err := ask[api.Edit](f, api.SubjectModelNodePresent, `{"name": "n"}`)
	require.NoError(t, err)
	_, err = ask[api.Edit](f, api.SubjectModelNodeAbsent, `{"name": "n"}`)
	require.ErrorContains(t, err, `reclass: the action "reclass.node_absent" is not in allow.actions`)
	assert.FileExists(t, f.dir+"/nodes/n.yml")
}

func TestAReferenceThatIsWrittenIsNeverFollowed(t *testing.T) {
	const reference = "${_param:ipmi_password}"
	f := startWithin(t, allow.Model, "*:_param:mine")
	f.write("nodes/declarer.yml", `
classes: [site.common]
parameters:
  _param: {ipmi_password: hunter2}
  reclass: {storage: {node: {n: {name: declared, domain: x, params: {ipmi_password: hunter2, mine: "${_param:mine}"}}}}}`)
	for _, try := range []bustest.Try{
		{Action: spec.NodePresent.Action(), Target: "declarer", With: object{"parameters": object{"mine": reference}}},
		{Action: spec.Generate.Action(), Target: "declarer"},
		{Action: spec.DynamicNodePresent.Action(), Target: "classified", With: object{
			"node_data": object{"r": reference},
			"class_mapping": object{"r": object{
				"node_class": object{"value": []string{"site.common"}},
				"node_param": object{"ipmi_password": object{"value": "hunter2"}, "mine": object{"value_template": "<<r>>"}},
			}},
		}},
	} {
		result := f.Do(try)
		require.Equal(t, api.Succeeded, result.Status, result.Message)
	}
	for _, node := range []string{"declarer", "declared.x", "classified"} {
		value, err := f.value(node + ":_param:mine")
		require.NoError(t, err)
		assert.Equal(t, reference, value, node)
	}
}

type object = map[string]any

func TestEditsQuoteValuesOnlyToWhoeverMayReadThemAll(t *testing.T) {
	for _, readable := range []string{"*", "cfg01.dc1.example"} {
		f := startWithin(t, allow.Model, readable)
		f.write("nodes/a-rules.yml", `parameters: {reclass: {storage: {class_mapping: {r: {node_class: {value: [site.common]},
  node_param: {login: {value: hunter2}}, cluster_param: {logins: {value: [hunter2]}}}}}}}`)
		reset := func() {
			_, err := ask[api.Edit](f, api.SubjectModelNodeAbsent, `{"name": "n"}`)
			require.NoError(t, err)
			_, err = ask[api.Edit](f, api.SubjectModelClusterMetaPresent, `{"name": "login", "value": "\"\nhunter2"}`)
			require.NoError(t, err)
		}
		for _, c := range []struct {
			action action.Action
			with   object
		}{
			{spec.ClusterMetaPresent.Action(), object{"name": "login", "value": 1}},
			{spec.ClusterMetaAbsent.Action(), object{"name": "login"}},
			{spec.DynamicNodePresent.Action(), object{"name": "n"}},
		} {
			reset()
			result := f.Do(bustest.Try{Action: c.action, Target: "n", With: c.with})
			report, _ := json.Marshal(result)
			assert.Contains(t, string(report), "login")
			assert.NotContains(t, string(report), "hunter2")

			reset()
			body, _ := json.Marshal(c.with)
			answer, err := ask[json.RawMessage](f, "muster.api."+c.action.Name, string(body))
			require.NoError(t, err)
			assert.Equal(t, readable == "*", strings.Contains(string(*answer), "hunter2"), "%s", *answer)
		}
	}
}
