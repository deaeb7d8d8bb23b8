package spec_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

func TestPlansUseTheWordsOfTheClient(t *testing.T) {
	var names []string
	for _, status := range maas.Statuses() {
		names = append(names, status.String())
		name, _ := spec.ParseStatus(status.Label())
		assert.Equal(t, status.String(), name)
	}
	assert.Equal(t, names, spec.Statuses)
	assert.Equal(t,
		[]any{maas.Physical, maas.ModeAuto, maas.ModeDHCP, maas.ModeStatic, maas.ModeLinkUp, maas.LayoutFlat, maas.LayoutLVM},
		[]any{spec.Physical, spec.ModeAuto, spec.ModeDHCP, spec.ModeStatic, spec.ModeLinkUp, spec.LayoutFlat, spec.LayoutLVM})
	assert.Equal(t, []any{maas.Bond, maas.Tagged, maas.Bridge}, []any{spec.Bond, spec.Tagged, spec.Bridge})
	assert.Equal(t, maas.Alignment, spec.Alignment)
}
