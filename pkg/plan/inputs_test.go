package plan_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
)

func build(t *testing.T, text string, inputs plan.Inputs) (*plan.Plan, error) {
	t.Helper()
	document, err := plan.Read("plan.yaml", []byte(text))
	require.NoError(t, err)
	inputs.Catalog = services.Catalog()
	return document.Build(inputs)
}

const withInputs = `
targets:
  listed: {inventory: hosts}
  asked: {salt: "web*", via: east}
stages:
  - {name: deploy, action: maas.deploy, targets: listed, with: {user_data: {file: shared.txt}}}
  - {name: ping, action: salt.reachable, targets: asked, via: east}
  - {name: sign, action: event.wait, targets: listed, with: {event: ok}}`

func TestOneBuildReadsEachFileOnce(t *testing.T) {
	attached := &api.Attachments{Groups: map[string][]api.Found{}, Files: map[string]string{}}
	var read []string
	own := map[string]map[string]any{"deploy": {"user_data": map[string]any{"file": "own.txt"}}}
	p, err := build(t, withInputs, plan.Inputs{
		Attached: attached,
		AttachSource: func(source plan.Source, _ []plan.Stage) error {
			read = append(read, source.Kind)
			attached.Groups[source.Group] = []api.Found{{Name: "a", With: own}, {Name: "b", With: own}}
			return nil
		},
		AttachFile: func(path string) error {
			read, attached.Files[path] = append(read, path), "hash-of-"+path
			return nil
		},
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"shared.txt", "inventory", "own.txt"}, read)
	assert.JSONEq(t, `{"$upload": "hash-of-own.txt"}`, string(p.Params(0, 1)["user_data"]))
	assert.Empty(t, p.Unread)
	assert.Len(t, p.Unanswered, 1, "a worker's source is left to that worker")
	assert.Equal(t, []string{"maas-watcher", "salt-bridge/east"}, p.Workers(nil))
}

func TestAFileThatCannotBeReadIsAnErrorAtItsLine(t *testing.T) {
	unreadable := errors.New("unreadable")
	_, err := build(t, withInputs, plan.Inputs{AttachFile: func(string) error { return unreadable }})
	assert.EqualError(t, err, "plan.yaml:6: unreadable")
	_, err = build(t, withInputs, plan.Inputs{AttachSource: func(plan.Source, []plan.Stage) error { return unreadable }})
	assert.EqualError(t, err, "plan.yaml:3: group listed: unreadable")
}

func TestADocumentIsBuiltAgainWithAWorkersAnswer(t *testing.T) {
	document, err := plan.Read("plan.yaml", []byte(withInputs), api.Options{Set: []string{"ping.retries=2"}})
	require.NoError(t, err)
	inputs := plan.Inputs{Catalog: services.Catalog()}
	before, err := document.Build(inputs)
	require.NoError(t, err)

	inputs.Attached = &api.Attachments{Groups: map[string][]api.Found{"listed": {{Name: "a"}}, "asked": {{Name: "web1"}}}}
	after, err := document.Build(inputs)
	require.NoError(t, err)
	assert.Equal(t, []int{0, 2, 2}, []int{len(before.Targets), len(after.Targets), after.Stages[1].Retries})
	assert.Equal(t, []string{"salt-bridge/east"}, after.Workers([]int{1}))
}

func TestAnUnknownActionPointsToOutsideWorkersOnlyIfItsPrefixIsUnknown(t *testing.T) {
	for action, hint := range map[string]string{
		"dns.record": "under `workers`", "maas.deplyo": `did you mean "maas.deploy"?`, "mass.deploy": "did you mean",
		"maas.commission": "the choices are",
	} {
		_, err := build(t, "{targets: {g: [a]}, stages: [{name: s, targets: g, action: "+action+"}]}", plan.Inputs{})
		assert.ErrorContains(t, err, hint)
	}
}
