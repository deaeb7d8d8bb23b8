package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMissingVariableNeedsTheStagesOwnValue(t *testing.T) {
	t.Parallel()
	u, dir := newUser(t), t.TempDir()
	plan := filepath.Join(dir, "plan.yaml")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "hosts"), []byte("a on=kvm01"), 0o600))
	require.NoError(t, os.WriteFile(plan, []byte(`
targets: {vms: {inventory: hosts, parent_var: "on", with_vars: {make: {cpu: $vcpus}}}}
stages: [{name: make, action: vm.present, targets: vms, with: {memory: 1GiB}}]`), 0o600))

	u.exits(2, "validate", plan).says("a has no variable vcpus, and stage make has no cpu to fall back on")
	u.exits(0, "validate", plan, "--set", "make.with.cpu=2").says("warning: no host of all has the variable vcpus")
}
