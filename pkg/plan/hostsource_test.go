package plan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

const fromAnsible = `
targets:
  vms:
    ansible: guests
    parent_var: hypervisor
    label_vars: [budget]
    with_vars: {create: {memory: "${megabytes}MiB", cloud_init: {user_data: {file: user-data}}}}
stages:
  - {name: create, action: vm.present, targets: vms, limits: {max_fail_percentage: {label: budget}}}
  - {name: login, action: ssh.wait, targets: vms, ignore: spares}
`

func guest(name string, budget any, groups ...string) api.Found {
	return api.Found{Name: name, Groups: groups, Vars: map[string]any{
		"hypervisor": "kvm1", "megabytes": 512.0, "budget": budget,
		"ansible_host": name + ".example", "ansible_user": "new", "ansible_ssh_user": "old", "ansible_port": "2222",
	}}
}

func withGuests(t *testing.T, guests ...api.Found) (*plan.Plan, error) {
	return build(t, fromAnsible, plan.Inputs{Attached: &api.Attachments{
		Groups: map[string][]api.Found{"vms": guests}, Files: map[string]string{"user-data": "hash"},
	}})
}

func TestASourceOfHostsIsAskedOnlyForTheVariablesThatThePlanUses(t *testing.T) {
	p := parse(t, fromAnsible)
	assert.JSONEq(t, `{"pattern": "guests", "variables": [
		"ansible_host", "ansible_port", "ansible_ssh_host", "ansible_ssh_port",
		"ansible_ssh_user", "ansible_user", "budget", "hypervisor", "megabytes"]}`, string(p.Unanswered[0].Query))
	assert.Equal(t, []plan.File{{Path: "user-data", Line: 7}}, p.Unread)
	assert.Contains(t, refusal(t, strings.Replace(fromAnsible, "[budget]", "[db_password]", 1)), "looks like a secret")
}

func TestHostsBecomeTargets(t *testing.T) {
	p, err := withGuests(t, guest("a", 25.0), guest("b", "25", "spares"))
	require.NoError(t, err)
	assert.JSONEq(t, `{"name": "a", "address": "a.example", "parent": "kvm1", "labels": {"budget": "25"},
		"login": {"user": "old", "port": 2222},
		"with": {"create": {"memory": "512MiB", "cloud_init": {"user_data": {"$upload": "hash"}}}}}`, asJSON(t, p.Targets[0]))
	assert.Equal(t, "b", names(p, p.Stages[1].Ignored))
	assert.Equal(t, plan.Percent("25"), p.Stages[0].Limits[0].MaxFail)
}

func TestALimitFromALabelNeedsOneValue(t *testing.T) {
	_, err := withGuests(t, guest("a", 25.0, "spares"), guest("b", 50.0))
	require.ErrorContains(t, err, "a and b differ in the label budget")
	_, err = withGuests(t, guest("a", 25.0, "spares"), guest("b", nil))
	require.ErrorContains(t, err, "b needs a label budget")
}
