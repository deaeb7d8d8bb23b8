package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/client"
)

const copySecrets = `
targets:
  all:
    - {name: a, with: {s: {value: {secret: bmc}}}}
    - {name: b, with: {s: {value: [{model: "cfg01.dc1.example:_param:ipmi_password"}]}}}
stages: [{name: s, action: reclass.cluster_meta_present, targets: all}]`

// keeper has a model and a secret.
func keeper(t *testing.T) *user {
	u := newUser(t)
	u.env["MUSTER_MODEL"], u.env["MUSTER_SECRETS"] = t.TempDir(), t.TempDir()
	require.NoError(t, os.CopyFS(u.env["MUSTER_MODEL"], os.DirFS(exampleModel)))
	require.NoError(t, os.WriteFile(filepath.Join(u.env["MUSTER_SECRETS"], "bmc"), []byte("hunter2"), 0o600))
	return u
}

func TestAServerGivesOutNoSecretUntilItIsAllowedTo(t *testing.T) {
	t.Parallel()
	u := keeper(t)
	plan := u.file(copySecrets)
	u.serve()
	u.exits(2, "run", plan).says(`the secret "bmc" is not in allow.secrets`).says("ipmi_password\" is not in allow.model")
	u.exits(2, "run", "--model", exampleModel).says(`kvm01:power_parameters:power_pass" is not in allow.model`)
	assert.Empty(t, decode[api.RunList](u.exits(0, "runs", "--json")).Runs)

	conn, err := bus.Connect(u.env["NATS_URL"], "asks nobody first")
	require.NoError(t, err)
	defer conn.Close()
	_, err = client.New(conn).Start(t.Context(), api.StartRequest{ID: "direct", Plan: client.Plan([]byte(copySecrets))})
	require.NoError(t, err)
	report := decode[api.Report](u.exits(1, "run", plan, "--id", "direct", "--json"))
	assert.Contains(t, report.Stages[0].Targets[0].Message, "allow.secrets")
	assert.Contains(t, report.Stages[0].Targets[1].Message, "allow.model")
}

func TestAServerGivesOutWhatIsAllowed(t *testing.T) {
	t.Parallel()
	u := keeper(t)
	u.env["MUSTER_ALLOW_MODEL"] = "cfg01.*:_param"
	u.serve()
	u.exits(0, "run", u.file(copySecrets), "--limit", "b")
}

func TestAProcessOfOnesOwnIsLimitedOnlyByItsSettings(t *testing.T) {
	t.Parallel()
	u := keeper(t)
	plan := u.file(copySecrets)
	u.exits(0, "run", plan)
	u.env["MUSTER_ALLOW_SECRETS"] = "none"
	for _, command := range []string{"run", "rehearse"} {
		assert.Contains(t, u.exits(3, command, plan).out.String(), `the secret "bmc" is not in allow.secrets`)
	}
}
