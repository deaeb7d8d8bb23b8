package kvmprovisioner_test

import (
	"bytes"
	"encoding/json"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
)

// seededFingerprint returns the fingerprint of the minion key on the cloud-init disk of a VM on kvm01.
func (s *site) seededFingerprint(name string) string {
	domain, _, err := s.connect().Domain(s.t.Context(), name)
	require.NoError(s.t, err)
	disk := s.Uploaded("kvm01", path.Base(domain.Disks[len(domain.Disks)-1].Path))
	_, field, found := bytes.Cut(disk, []byte(`"private_key": `))
	require.True(s.t, found)
	var private string
	require.NoError(s.t, json.NewDecoder(bytes.NewReader(field)).Decode(&private))
	key := seed.ReadKeys([]byte(private)).Minion
	require.NotZero(s.t, key)
	return key.Fingerprint()
}

func TestAMinionKeepsItsKeyForAsLongAsItsDisks(t *testing.T) {
	s := newSite(t)
	s.serve()
	try := vm("ctl01", with{"minion": with{}})
	first := s.succeeds(try).Outputs["fingerprint"]
	assert.Regexp(t, `^([0-9a-f]{2}:){31}[0-9a-f]{2}$`, first)
	assert.Equal(t, s.seededFingerprint("ctl01"), first)
	assert.Equal(t, first, s.succeeds(try).Outputs["fingerprint"], "also when nothing changes")

	s.succeeds(removal("ctl01", with{"keep_volumes": true}))
	again := s.succeeds(try)
	assert.Equal(t, first, again.Outputs["fingerprint"])
	assert.NotContains(t, again.Changes, "disk system")

	s.succeeds(removal("ctl01", nil))
	assert.Empty(t, s.volumes())
	assert.NotEqual(t, first, s.succeeds(try).Outputs["fingerprint"])
}

func TestAMinionWithItsOwnKeyGetsNone(t *testing.T) {
	s := newSite(t)
	s.serve()
	assert.Empty(t, s.succeeds(vm("ctl01", with{"minion": with{"own_key": true}})).Outputs["fingerprint"])
	disk := string(s.Uploaded("kvm01", "muster.ctl01.cloud-init.iso"))
	assert.Contains(t, disk, "salt_minion")
	assert.NotContains(t, disk, "KEY")
}
