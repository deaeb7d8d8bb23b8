package settings_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/service/settings"
)

func loadAllow(t *testing.T, text, variable string) (*settings.Settings, error) {
	file := filepath.Join(t.TempDir(), "muster.yaml")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return settings.Load(services.Catalog(), map[string]string{"config": file}, func(name string) (string, bool) {
		text := map[string]string{"MUSTER_ALLOW_ACTIONS": variable}[name]
		return text, text != ""
	})
}

func TestAnEmptyVariableAllowsNothing(t *testing.T) {
	s := mustLoad(t, nil, values{"MUSTER_ALLOW_ACTIONS": ""}, nil)
	assert.ErrorIs(t, s.Allow.Check(allow.Actions, "maas.release"), allow.ErrRefused)
}

func TestAllowLists(t *testing.T) {
	for _, c := range []struct {
		file, variable string
		wait, deploy   bool
	}{
		{"", "", true, true},
		{"allow: {images: []}", "", true, true},
		{"allow:\r\n  actions:\r\n    - port.wait\r\n", "", true, false},
		{"allow: {actions: [port.wait]}", "vm.*, maas.*", false, true},
		{"allow: {actions: []}", "port.wait", true, false},
		{"allow: {actions: []}", "", false, false},
		{"allow:\n  actions:\n    # - port.wait\n", "", false, false},
		{"allow: {actions: '*'}", "none", false, false},
	} {
		s, err := loadAllow(t, c.file, c.variable)
		require.NoError(t, err)
		assert.Equal(t, c.wait, s.Allow.Check(allow.Actions, "port.wait") == nil, c)
		assert.Equal(t, c.deploy, s.Allow.Check(allow.Actions, "maas.deploy") == nil, c)
	}
	_, err := loadAllow(t, "allow:\n  actions: [maas.deplyo]", "")
	assert.ErrorContains(t, err, `muster.yaml:2: allow.actions: "maas.deplyo" matches no action or source; did you mean`)
}
