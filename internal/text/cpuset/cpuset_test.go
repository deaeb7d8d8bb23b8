package cpuset_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/text/cpuset"
)

func TestACPUSetHasOneSpelling(t *testing.T) {
	for text, want := range map[string]string{"": "", "3": "3", "1,2": "1-2", "6, 1-4,^3": "1-2,4,6", "^1,0-1": "0-1"} {
		cpus, err := cpuset.Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, cpuset.Format(cpus))
	}
	for _, text := range []string{"all", "4-1", "1,", "^1-2", "1,^1", "0-99999"} {
		_, err := cpuset.Parse(text)
		assert.Error(t, err, text)
	}
}

func TestAnyCPUSetReadsBack(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		cpus := slices.Sorted(slices.Values(dice.Perm(24)[:1+dice.IntN(24)]))
		again, err := cpuset.Parse(cpuset.Format(cpus))
		require.NoError(t, err)
		require.Equal(t, cpus, again)
	}
}
