package kvmprovisioner_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/pkg/api"
)

// seededHostKey returns the public half of the private key that cloud-init would install in a VM on kvm01.
func (s *site) seededHostKey(name string) string {
	domain, _, err := s.connect().Domain(s.t.Context(), name)
	require.NoError(s.t, err)
	disk := s.Uploaded("kvm01", path.Base(domain.Disks[len(domain.Disks)-1].Path))
	_, field, found := bytes.Cut(disk, []byte(`"ed25519_private": `))
	require.True(s.t, found)
	var private string
	require.NoError(s.t, json.NewDecoder(bytes.NewReader(field)).Decode(&private))
	signer, err := ssh.ParsePrivateKey([]byte(private))
	require.NoError(s.t, err)
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey())))
}

func TestAVMKeepsItsHostKeyForAsLongAsItsDisks(t *testing.T) {
	s := newSite(t)
	s.serve()
	try := vm("ctl01", with{"host_key": true, "minion": with{}})
	first := s.succeeds(try).Outputs
	assert.Regexp(t, `^ssh-ed25519 AAAA\S+$`, first["host_key"])
	assert.Equal(t, with{"host_key": s.seededHostKey("ctl01"), "fingerprint": s.seededFingerprint("ctl01")}, first)
	assert.Equal(t, api.Result{Status: api.Succeeded, Message: "running on kvm01", Outputs: first}, s.Do(try))

	s.succeeds(removal("ctl01", with{"keep_volumes": true}))
	assert.Equal(t, first, s.succeeds(try).Outputs)
	s.succeeds(removal("ctl01", nil))
	assert.Empty(t, s.volumes())
	assert.NotEqual(t, first["host_key"], s.succeeds(try).Outputs["host_key"])
}

func TestAGuestThatHasBootedWithoutAHostKeyIsNotSaidToHaveOne(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("ctl01", with{"cloud_init": with{}}))
	s.fails(vm("ctl01", with{"host_key": true}), api.ReasonMismatch, "the VM was created with host_key: false")
	accepting := vm("ctl01", with{"host_key": true, "accept": []string{"cloud_init"}})
	assert.Empty(t, s.succeeds(accepting).Outputs)
	s.succeeds(removal("ctl01", with{"keep_volumes": true}))
	assert.Empty(t, s.succeeds(accepting).Outputs)
	accepting.Target = "new"
	assert.Contains(t, s.succeeds(accepting).Outputs, "host_key")
}

func TestAWorkerDiesWhileItSeedsAHostKey(t *testing.T) {
	for writes := int32(3); writes <= 7; writes++ {
		t.Run(fmt.Sprint(writes), func(t *testing.T) {
			s := newSite(t)
			result := s.outlive(vm("ctl01", with{"host_key": true}), writes)
			assert.Equal(t, s.seededHostKey("ctl01"), result.Outputs["host_key"])
			assert.Len(t, s.volumes(), 4)
		})
	}
}

func TestKeptDisksThatLackTheirCloudInitDiskGetNoNewHostKey(t *testing.T) {
	s := newSite(t)
	s.serve()
	try := vm("ctl01", with{"host_key": true})
	s.succeeds(try)
	s.succeeds(removal("ctl01", with{"keep_volumes": true}))
	for _, name := range s.volumeNames() {
		if strings.HasSuffix(name, ".iso") {
			require.NoError(t, s.connect().DeleteVolume(t.Context(), virtsim.Pool, name))
		}
	}
	s.fails(try, api.ReasonMismatch, "the guest's host key is unknown")
	assert.Empty(t, s.succeeds(vm("ctl01", with{"host_key": true, "accept": []string{"cloud_init"}})).Outputs)
}
