// Package libvirt_test runs the libvirt adapter and kvm-provisioner against a real libvirtd.
package libvirt_test

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/hypervisortest"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/libvirt"
	"github.com/muster-fleet/muster/internal/backend/sshclient"
	"github.com/muster-fleet/muster/lab/virtlab"
)

var kvm01 = hypervisor.Host{Name: "kvm01", Address: "127.0.0.1"}

func dialer(t *testing.T, uri string, waitTimeout time.Duration) hypervisor.Dialer {
	dial, err := libvirt.NewDialer(uri, waitTimeout, &sshclient.Dialer{})
	require.NoError(t, err)
	return dial
}

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

var transports = map[string]func(*virtlab.Lab) string{
	"unix": func(lab *virtlab.Lab) string { return lab.URI },
	"tls":  (*virtlab.Lab).TLSURI,
	"ssh": func(lab *virtlab.Lab) string {
		uri, _ := lab.SSHURI()
		return uri
	},
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, uri := range transports {
		t.Run(name, func(t *testing.T) {
			lab := virtlab.Start(t)
			hypervisortest.Run(t, hypervisortest.Subject{
				Dial: dialer(t, uri(lab), libvirt.DefaultTimeout), Host: kvm01, Pool: lab.Pool,
				Image: read(t, lab.Image), PowerOff: lab.PowerOff,
				Uploaded: func(volume string) []byte { return read(t, lab.VolumePath(volume)) },
			})
		})
	}
}

func TestAFrozenDaemonCountsAsLost(t *testing.T) {
	t.Parallel()
	lab := virtlab.Start(t)
	var checks []func()
	for name, uri := range transports {
		dial := dialer(t, uri(lab), 3*time.Second)
		var conn hypervisor.Conn
		var events <-chan hypervisor.Event
		require.EventuallyWithT(t, func(c *assert.CollectT) { // retry, because a busy daemon can look frozen
			var err error
			conn, err = dial(t.Context(), kvm01)
			require.NoError(c, err)
			_, events, err = conn.Watch(t.Context())
			require.NoError(c, err)
		}, waitTimeout, poll)
		checks = append(checks, func() {
			_, err := conn.State(t.Context(), "any")
			assert.EqualError(t, err, "libvirt has not answered for 3s", name)
			_, open := <-events
			assert.False(t, open, name)
		}, func() {
			_, err := dial(t.Context(), kvm01)
			assert.EqualError(t, err, "libvirt has not answered for 3s", name)
		})
	}
	defer lab.Freeze()()
	var running sync.WaitGroup
	for _, check := range checks {
		running.Go(check)
	}
	running.Wait()
}

func TestAnUnknownHostKeyIsTurnedAway(t *testing.T) {
	t.Parallel()
	uri, knownHosts := virtlab.Start(t).SSHURI()
	require.NoError(t, os.WriteFile(knownHosts, nil, 0o600))
	_, err := dialer(t, uri, libvirt.DefaultTimeout)(t.Context(), kvm01)
	assert.ErrorContains(t, err, "is not in "+knownHosts)
}
