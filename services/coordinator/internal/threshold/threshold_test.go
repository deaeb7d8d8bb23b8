package threshold_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

// endings returns every tally that t can become.
func endings(t threshold.Tally) (all []threshold.Tally) {
	if t.Unfinished == 0 {
		return []threshold.Tally{t}
	}
	for _, status := range []api.Status{api.Succeeded, api.Failed, api.Skipped, api.Ignored} {
		next := t
		next.Unfinished--
		next.Add(status, 1)
		all = append(all, endings(next)...)
	}
	return all
}

func TestBreachedAndSafeAreCertainAndAsEarlyAsCanBe(t *testing.T) {
	rules := []threshold.Rule{
		threshold.MaxPercent("0"), threshold.MaxPercent("33.3"), threshold.MaxPercent("50"), threshold.MaxPercent("100"),
		threshold.MaxFailures(0), threshold.MaxFailures(2),
		threshold.MinSucceeded(1), threshold.MinSucceeded(3), threshold.NotAllFailed{},
	}
	for _, rule := range rules {
		for n := range 4 * 4 * 4 * 4 {
			tally := threshold.Tally{Unfinished: n % 4, Succeeded: n / 4 % 4, Failed: n / 16 % 4, Skipped: n / 64}
			all := endings(tally)
			holding := slices.DeleteFunc(slices.Clone(all), rule.Breached)
			require.Equal(t, len(holding) == 0, rule.Breached(tally), "%#v breached by %+v", rule, tally)
			require.Equal(t, len(holding) == len(all), threshold.Safe(rule, tally), "%#v safe at %+v", rule, tally)
			if !rule.Breached(tally) { // Allowed, which users are shown, must agree with Safe
				spare := threshold.Allowed(tally, rule) - tally.Failed
				require.Equal(t, tally.Unfinished <= spare, threshold.Safe(rule, tally), "%#v spares %d at %+v", rule, spare, tally)
			}
		}
	}
}
