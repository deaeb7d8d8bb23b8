package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/help"
	"github.com/muster-fleet/muster/internal/app/starters"
	"github.com/muster-fleet/muster/services"
)

func TestEveryStarterIsValidAndRehearses(t *testing.T) {
	t.Parallel()
	for _, starter := range starters.All() {
		u, dir := newUser(t), filepath.Join(t.TempDir(), "new")
		u.exits(0, "init", strings.ToUpper(starter.Job), dir)
		plan, settings := filepath.Join(dir, "plan.yaml"), filepath.Join(dir, "muster.yaml")
		assert.Empty(t, u.exits(0, "validate", plan, "--config", settings).err.String(), "it has no warnings")
		u.exits(0, "rehearse", plan, "--config", settings)

		// Each commented setting is a real one.
		switchedOn := regexp.MustCompile(`(?m)^# ( *\w+:( \S+)?)$`).ReplaceAllString(read(t, settings), "$1")
		require.Contains(t, switchedOn, "\ndata: ")
		switchedOn = regexp.MustCompile(`/etc/muster/\S+`).ReplaceAllString(switchedOn, u.file("a:b:c"))
		u.exits(0, "validate", plan, "--config", u.file(switchedOn))
	}
}

func TestInitReplacesNoFile(t *testing.T) {
	t.Parallel()
	u, dir := newUser(t), t.TempDir()
	plan, settings := filepath.Join(dir, "plan.yaml"), filepath.Join(dir, "muster.yaml")
	require.NoError(t, os.WriteFile(settings, []byte("# mine"), 0o600))
	assert.Contains(t, u.exits(0, "init", "ports", dir).out.String(), "was left as it is")
	first := read(t, plan)
	u.exits(2, "init", "site", dir).says("exists already")
	assert.Equal(t, []string{first, "# mine"}, []string{read(t, plan), read(t, settings)})
	u.exits(2, "init").says("rollout")
	u.exits(2, "init", "vm", dir).says(`did you mean "vms"?`)

	u.exits(0, "run", plan, "--var", "port="+newDoor(t, true).port)
}

func TestActionsShowsTheCatalogue(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	list := u.exits(0, "actions").out.String()
	for _, a := range services.Catalog().Actions() {
		assert.Regexp(t, `(?m)^`+a.Name+` +[A-Z]`, list)
	}
	one := u.exits(0, "actions", "VM.Present").out.String()
	for _, want := range []string{"  cpu: number, by default 1\n      `cpu` is", "disks.size: size", "Outputs: fingerprint"} {
		assert.Contains(t, strings.ReplaceAll(one, "Outputs:\n", "Outputs: "), want)
	}
	for line := range strings.Lines(list + one) {
		assert.LessOrEqual(t, len(line), 80, line)
	}
	assert.Len(t, decode[[]help.Action](u.exits(0, "actions", "k8s", "--json")), 5)
	assert.Equal(t, []string{"libvirt.uri"}, decode[help.Action](u.exits(0, "actions", "vm.wait", "--json")).Settings)
	u.exits(2, "actions", "salt.stat").says(`did you mean "salt.state"?`)
}
