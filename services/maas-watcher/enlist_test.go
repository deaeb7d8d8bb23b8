package maaswatcher_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
)

func (s *site) power() with {
	power, err := s.operator.PowerParameters(s.t.Context(), s.machine(host).SystemID)
	require.NoError(s.t, err)
	return power
}

func TestEnlistCorrectsPowerSettingsAndReportsNoValue(t *testing.T) {
	s := watched(t, in(maas.Ready))
	assert.Equal(t, with{"update": "power_address, power_pass"}, s.succeeds(enlist(host, nil)).Changes)
	assert.Subset(t, s.power(), with{"power_address": "192.0.2.7", "power_pass": password})
	assert.False(t, s.succeeds(enlist(host, nil)).Changed)
	s.accepted(host, maassim.Writes{Other: 1})
}

func TestEnlistRefusals(t *testing.T) {
	s := watched(t)
	s.fails(enlist("a_b", nil), "refused", "hostname: Host label cannot contain underscore")
	s.maas.Inject(host, maassim.Conflict, maassim.Always)
	began := s.Clock.Now()
	s.fails(enlist(host, nil), "refused", "same BMC address")
	assert.Equal(t, maassim.Counts{Refused: maassim.Writes{Enlisted: 3}}, s.maas.Counts(host))
	assert.GreaterOrEqual(t, s.Clock.Since(began), 10*time.Second, "Retry-After is obeyed")
}

func TestAShortArchitectureServesAnUpdateToo(t *testing.T) {
	s := watched(t, in(maas.Ready))
	assert.True(t, s.succeeds(enlist(host, with{"architecture": "arm64"})).Changed)
	assert.Equal(t, "arm64/generic", s.machine(host).Architecture)
	assert.False(t, s.succeeds(enlist(host, with{"architecture": "arm64"})).Changed)
}

// withAccount returns a try that enlists the host with the given BMC user and address.
func withAccount(user, address string) bustest.Try {
	return enlist(host, with{"power_parameters": with{
		"power_type": "ipmi", "power_address": address, "power_user": user, "power_pass": with{"secret": "bmc"},
	}})
}

func TestASecondEnlistKeepsTheBMCAccountThatCommissioningMade(t *testing.T) {
	s := watched(t)
	s.succeeds(withAccount("root", "192.0.2.7"))
	s.succeeds(wait(host, nil))
	made := s.power()
	require.Equal(t, "maas", made["power_user"])

	for _, user := range []string{"root", "maas"} {
		again := s.succeeds(withAccount(user, "192.0.2.7"))
		assert.False(t, again.Changed)
		assert.Contains(t, again.Message, "keeps the BMC account that commissioning made")
	}
	assert.Equal(t, with{"update": "power_address"}, s.succeeds(withAccount("root", "192.0.2.8")).Changes)
	made["power_address"] = "192.0.2.8"
	assert.Equal(t, made, s.power())

	insisting := withAccount("root", "192.0.2.8")
	insisting.With["skip_bmc_config"] = true
	assert.Equal(t, with{"update": "power_pass, power_user"}, s.succeeds(insisting).Changes)
}

func TestAnAccountNamedMAASThatThePlanGaveIsCorrected(t *testing.T) {
	s := watched(t, in(maas.New))
	require.NoError(t, s.operator.Update(t.Context(), s.machine(host).SystemID, maas.Description{
		Power: with{"power_address": "192.0.2.7", "power_user": "maas", "power_pass": "mistyped"},
	}))
	assert.Equal(t, with{"update": "power_pass"}, s.succeeds(withAccount("maas", "192.0.2.7")).Changes)
}

func TestSkipBMCConfigKeepsThePlansAccountThroughARemedy(t *testing.T) {
	for name, failures := range map[string]int{"at once": 0, "after a retry": 1} {
		t.Run(name, func(t *testing.T) {
			s := watched(t)
			s.maas.Inject(host, maassim.FailCommissioning, failures)
			try := withAccount("root", "192.0.2.7")
			try.With["skip_bmc_config"] = true
			s.succeeds(try)
			s.Do(wait(host, nil))
			s.succeeds(s.after(try, retry(wait(host, nil))))
			s.accepted(host, maassim.Writes{Enlisted: 1, Commissioned: failures})
			assert.Subset(t, s.power(), with{"power_user": "root", "power_pass": password})
		})
	}
}

func TestWorkaroundFlagsAreWrittenOnce(t *testing.T) {
	s := watched(t, in(maas.Ready))
	for _, flags := range []any{"authcap", []string{"idzero", "authcap"}, []string{}} {
		try := enlist(host, with{"power_parameters": with{
			"power_type": "ipmi", "power_address": "192.0.2.7", "workaround_flags": flags,
		}})
		assert.True(t, s.succeeds(try).Changed, flags)
		require.False(t, s.succeeds(try).Changed, flags)
	}
}
