package machines

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

func TestANameThatNobodyHasOrAwaitsIsForgotten(t *testing.T) {
	tr := NewTracker(nil, worker.New(bustest.Start(t).Worker(), spec.Wait.Service), Intervals{})
	names := []string{"awaited", "deleted", "kept", "misspelt"}
	list := func(has ...string) {
		require.NoError(t, tr.refresh(names, func() (machines []maas.Machine, _ error) {
			for _, name := range has {
				machines = append(machines, maas.Machine{SystemID: name, Hostname: name, FQDN: name + ".maas"})
			}
			return machines, nil
		}))
		tr.pruneAbsent([]string{"AWAITED.example"})
	}
	for _, name := range names {
		tr.targets[name] = []string{name + ".example"}
	}
	list("kept", "deleted")
	list("kept")
	assert.Equal(t, []string{"awaited", "deleted", "kept"}, slices.Sorted(maps.Keys(tr.entries)))
	names = slices.Collect(maps.Keys(tr.entries))
	list("kept")
	assert.Equal(t, []string{"awaited", "kept"}, slices.Sorted(maps.Keys(tr.entries)))
	assert.Equal(t, []string{"awaited", "kept"}, slices.Sorted(maps.Keys(tr.targets)))
	assert.Equal(t, map[string]api.Fact{"kept.maas": {State: "New"}}, tr.published)
}
