package salt_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/saltlab"
)

func (s *site) secretPillar(t *testing.T) {
	const secret = "the-ntp-key"
	secrets := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(secrets, "ntp"), []byte(secret), 0o600))
	s.WriteState("key", "{{ grains.scratch }}/key:\n  file.managed:\n    - contents: {{ pillar.ntp.key }}\n")
	sh := shell(t, s.URL, s.Password, "MUSTER_SECRETS="+secrets)
	const plan = `
targets: {all: [m1]}
stages: [{name: key, action: salt.state, targets: all, with: {states: key, pillar: {ntp: {key: {secret: ntp}}}%s}}]
`
	refused := sh.Run("muster", "run", sh.File(fmt.Sprintf(plan, "")))
	assert.Equal(t, 2, refused.Code)
	assert.Contains(t, refused.Err, "to every minion")
	assert.False(t, s.JobCacheContains(secret))

	allowed := sh.Run("muster", "run", sh.File(fmt.Sprintf(plan, ", broadcast_secrets: true")))
	require.Zero(t, allowed.Code, allowed.Err)
	assert.Equal(t, secret+"\n", read(s.minions["m1"], "key"))
	assert.True(t, s.JobCacheContains(secret))
}

// doctor runs `muster doctor`, and retries while the master is too busy to answer in time. It also retries after an
// HTTP 500, which salt-api 3006 sometimes returns under concurrent requests.
func doctor(sh *musterlab.Shell) musterlab.Ended {
	for began := time.Now(); ; {
		ended := sh.Run("muster", "doctor")
		ended.Out = strings.Join(strings.Fields(ended.Out), " ")
		busy := strings.Contains(ended.Out, "deadline exceeded") || strings.Contains(ended.Out, "500 Internal Server Error")
		if !busy || time.Since(began) > waitTimeout {
			return ended
		}
	}
}

func (s *site) forbiddenUser(t *testing.T) {
	sh := shell(t, s.URL, s.Password)
	allowed := doctor(sh)
	assert.Contains(t, allowed.Out, "keys accepted")
	assert.NotContains(t, allowed.Out, "may not call")

	sh = sh.With("MUSTER_SALT_USERNAME=" + saltlab.KeysOnlyUser)
	refused := doctor(sh)
	assert.NotZero(t, refused.Code)
	assert.Contains(t, refused.Out, "keys-only may not call test.ping, state.sls")

	report, _ := sh.Report("run", sh.File(`
targets: {all: [m1]}
stages: [{name: held, action: salt.state, targets: all, with: {states: held}, timeout: 5m}]
`))
	row := musterlab.Rows(report)["held m1"]
	assert.Equal(t, "failed forbidden", verdict(row))
	assert.Contains(t, row.Message, "saltutil.running")
	assert.Less(t, row.Finished.Sub(row.Started).Minutes(), 5.0, "it does not wait for the timeout")
}

func (s *site) sharedFingerprint(t *testing.T) {
	sh := shell(t, s.URL, s.Password)
	refused := sh.Run("muster", "run", sh.File(`
targets: {all: {salt: "L@m1,m6"}}
stages:
  - {name: key, action: salt.registered, targets: all, timeout: 1s, with: {fingerprint: "ab`+strings.Repeat(":ab", 31)+`"}}
`))
	assert.Equal(t, 2, refused.Code)
	assert.Contains(t, refused.Err, ":4: stage key gives m1 and m6 the same fingerprint")
}
