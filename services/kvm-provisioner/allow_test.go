package kvmprovisioner_test

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestOnlyAllowedImagesAreFetchedOrUsed(t *testing.T) {
	const public = "https://images.example/pub/"
	s := newSite(t)
	stop := s.serve()
	s.succeeds(vm("earlier", with{"image": imageURL}))
	stop()

	var policy allow.Policy
	require.NoError(t, policy.Limit(allow.Images, public, "https://mirror.example"))
	s.cfg.Worker.Allow = policy.Check
	redirects := map[string]string{
		"/pub/moved": "https://mirror.example/a", "/pub/up": "../private",
		"/pub/twice": "https://mirror.example/on", "/on": "https://other.example/a?signature=hunter2",
	}
	s.serveImages(func(w http.ResponseWriter, r *http.Request) {
		assert.True(t, strings.HasPrefix(r.URL.String(), public) || r.URL.Host == "mirror.example", "%s was asked for", r.URL)
		if to := redirects[r.URL.Path]; to != "" {
			http.Redirect(w, r, to, http.StatusFound)
		} else {
			_, _ = w.Write(virtsim.Image())
		}
	})
	s.succeeds(vm("moved", with{"image": public + "moved"}))
	for refused, params := range map[string]with{
		imageURL:                         {"image": imageURL}, // refused although the hypervisor has it already
		"https://other.example/data":     {"disks": []with{{}, {"name": "data", "image": "https://other.example/data"}}},
		"https://images.example/private": {"image": public + "up"},
		"https://other.example/a":        {"image": public + "twice"},
	} {
		s.fails(vm("refused", params), api.ReasonInvalid, `the image "`+refused+`" is not in allow.images`)
		s.fails(checked(vm("refused", params)), api.ReasonInvalid, `the image "`+refused+`" is not in allow.images`)
	}
	assert.NotContains(t, s.Counts(), "refused")
}

func TestAPlanCannotSendTheServiceToAnyHost(t *testing.T) {
	door, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer door.Close()
	key, err := ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "")
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{"key": {Data: pem.EncodeToMemory(key)}, "hosts": {}}))

	var policy allow.Policy
	require.NoError(t, policy.Limit(allow.Networks, "127.0.0.2"))
	s := newSite(t)
	s.cfg.Worker.Allow, s.cfg.Dial = policy.Check, nil
	s.cfg.URI = fmt.Sprintf("qemu+ssh://root@{host}:%d/system?keyfile=%s/key&known_hosts=%[2]s/hosts",
		door.Addr().(*net.TCPAddr).Port, dir)
	s.serve()
	try := vm("a", nil)
	try.ParentAddress = "127.0.0.1"
	s.fails(try, api.ReasonInvalid, `the address "127.0.0.1" is not in allow.networks`)
}
