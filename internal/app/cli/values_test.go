package cli_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/pkg/plan"
)

func TestOnePlanServesTwoSites(t *testing.T) {
	t.Parallel()
	const dir = "../../../examples/sites/"
	u := newUser(t)
	u.exits(2, "rehearse", dir+"plan.yaml").says("plan.yaml:4: the variable site has no value")
	rehearse := func(code int, site string, more ...string) *command {
		return u.exits(code, append([]string{"rehearse", dir + "plan.yaml", "--json", "--vars", dir + site + ".yaml"},
			more...)...)
	}
	staging, production := rehearse(0, "staging"), rehearse(0, "production")
	for c, want := range map[*command][]any{staging: {"upgrade staging", 3, 3}, production: {"upgrade production", 8, 2}} {
		report := decode[api.Report](c)
		assert.Equal(t, want, []any{report.Name, report.Total, report.Stages[0].Rollout.MostInside})
	}
	assert.Equal(t, "ignored not_needed", staging.results()["drain web01.staging.example"])
	assert.Equal(t, "succeeded", production.results()["drain web01.dc1.example"])
	rehearse(3, "staging", "--fail", "web02:healthy")
	rehearse(1, "production", "--fail", "web02:healthy")
}

func TestVariablesArePartOfARunsIdentity(t *testing.T) {
	t.Parallel()
	u, port := newUser(t), newDoor(t, true).port
	plan := u.file(`
vars: {lax: false}
targets: {all: [{name: a, address: 127.0.0.1}]}
stages:
  - {name: door, action: port.wait, targets: all, with: {port: "${{ vars.port }}"}, ignore_errors: "${{ vars.lax }}"}`)
	u.exits(0, "run", plan, "--id", "job", "--var", "port="+port)
	u.exits(0, "run", plan, "--id", "job", "--vars", u.file("\uFEFFport: "+port+"\r\n")).says("exists already")
	u.exits(2, "run", plan, "--id", "job", "--var", "port=1").says("another plan, variables")
	for flag, message := range map[string]string{
		"prot=1": `does not use the variable prot; did you mean "port"?`, "lax=": "--var lax is empty",
		"lax": "NAME=VALUE",
	} {
		u.exits(2, "run", plan, "--var", "port=1", "--var", flag).says(message)
	}
}

func TestVariablesAndOutputsWorkOverTheBus(t *testing.T) {
	t.Parallel()
	u, door := newUser(t), newDoor(t, true)
	u.begin("up", "--listen", "127.0.0.1:0").says("muster is up")
	conn, err := bus.Connect(u.address(), "test")
	require.NoError(t, err)
	defer conn.Close()
	ask := func(subject, body string) string {
		answer, err := conn.Request(subject, []byte(body), time.Minute)
		require.NoError(t, err)
		return string(answer.Data)
	}
	plan := client.Plan([]byte(`
targets: {all: "${{ vars.hosts }}"}
stages:
  - {name: told, action: event.wait, targets: all, with: {event: "up-${{ target.name }}"}}
  - name: door
    action: port.wait
    targets: all
    with: {host: 127.0.0.1, port: "${{ stages.told.outputs.port }}", search_regex: hello}
    unless: ${{ stages.told.outputs.skip }}`))
	assert.Contains(t, ask(api.SubjectRunStart, fmt.Sprintf(`{"plan": %s, "vars": {"hosts": "a", "x": 1}}`, plan)),
		api.CodeBadPlan)
	ask(api.SubjectRunStart, fmt.Sprintf(`{"id": "job", "plan": %s, "vars": {"hosts": ["a", "b", "c", "d", "e", "f"]}}`, plan))
	for name, outputs := range map[string]string{
		"a": `{"skip": false, "port": "` + door.port + `"}`, "b": `{"skip": true}`,
		"c": `{"skip": false}`, "d": `{"skip": false, "port": 70000}`, "e": `{"skip": "no***"}`,
		"f": `{"skip": false, "port": [9007199254740993]}`,
	} {
		require.NoError(t, conn.Publish(api.EventSubject(api.NounCustom, "up-"+name, name), []byte(`{"outputs": `+outputs+"}")))
	}
	results := u.exits(3, "watch", "job", "--json").results()
	assert.Equal(t, []string{"succeeded", "ignored not_needed", "failed invalid", "failed invalid"},
		[]string{results["door a"], results["door b"], results["door c"], results["door d"]})
	why := ask(api.SubjectRunWhy, `{"run": "job"}`)
	for _, want := range []string{
		"muster retry job --limit d --plan PLAN", "muster retry job --from told --limit c",
		"held a secret", "too large for a number",
	} {
		assert.Contains(t, why, want)
	}

	ask(api.SubjectRunRetry, `{"run": "job", "id": "next", "limit": "d", "set": ["door.with.port=`+door.port+`"]}`)
	assert.Equal(t, "succeeded", u.exits(3, "watch", "next", "--json").results()["door d"])
}

func TestACheckDoesNotGuessAnOutput(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	results := u.exits(0, "run", "--check", "--json", u.file(`
targets: {all: [a]}
stages:
  - {name: told, action: event.wait, targets: all, with: {event: up}}
  - {name: door, action: port.wait, targets: all, with: {host: 127.0.0.1, port: "${{ stages.told.outputs.port }}"}}
  - {name: block, targets: all, when: "${{ stages.told.outputs.go }}",
     stages: [{name: in, action: event.wait, with: {event: e}}]}`,
	)).results()
	for _, stage := range []string{"door", "block", "in"} {
		assert.Equal(t, "succeeded unchecked", results[stage+" a"], stage)
	}
}

func TestValidateAsJSON(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	path := u.file(`
targets: {all: [a, b, c]}
stages:
  - {name: door, action: port.wait, targets: all, ignore: b, with: {port: "${{ vars.port }}"}, retries: 1}`)
	assert.JSONEq(t, `{"valid": true, "name": "", "vars": {"port": 22}, "targets": 2, "services": ["port-prober"],
		"stages": [{"name": "door", "action": "port.wait", "targets": ["a"], "timeout": "6m",
			"retries": 1, "max_fail_percentage": 100}],
		"warnings":
			["--set retries: this changes nothing. The plan has that value already, or each stage or target has its own"]}`,
		u.exits(0, "validate", path, "--json", "--var", "port=22", "--set", "retries=1", "--limit", "a,b").out.String())

	refused := decode[struct {
		Valid  bool
		Error  api.Error
		Errors []plan.Error
	}](u.exits(2, "validate", path, "--json", "--var", "port=ssh", "--set", "timeout=x").says("port must be"))
	assert.Equal(t, []any{false, api.CodeBadPlan}, []any{refused.Valid, refused.Error.Code})
	require.Len(t, refused.Errors, 2)
	assert.Contains(t, u.exits(2, "validate", path+".none", "--json").out.String(), `"valid": false`)
	assert.Contains(t, u.exits(0, "validate", path, "--json", "--var", "port=22", "--set", "name=${{ vars.v }}", "--var",
		"v=2.10").
		out.String(), `"v": "2.10"`)
	assert.Equal(t, []any{"--set timeout", path, 4},
		[]any{refused.Errors[0].File, refused.Errors[1].File, refused.Errors[1].Line})
}

func TestARehearsalMakesUpTheOutputsThatNoSimulationGives(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	c := u.exits(0, "rehearse", "--json", u.file(`
targets: {all: [a]}
stages:
  - {name: told, action: event.wait, targets: all, with: {event: up}}
  - {name: door, action: port.wait, targets: all, with: {port: "${{ stages.told.outputs.port }}"},
     when: "${{ stages.told.outputs.go }}", unless: "${{ stages.told.outputs.skip }}"}`))
	assert.Equal(t, "succeeded", c.says("Outputs: those of stage told were made up").results()["door a"])
}
