package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/settings"
)

func TestEveryGeneralSettingHasHelp(t *testing.T) {
	all := settings.Describe()
	require.NotEmpty(t, all)
	for _, s := range all {
		assert.NotEmpty(t, s.Meaning, s.Key)
	}
}
