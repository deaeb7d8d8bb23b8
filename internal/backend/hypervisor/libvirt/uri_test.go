package libvirt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/sshclient"
)

const overSSH = "qemu+ssh://root@{host}:2222/system"

func TestTheParentTakesThePlaceOfHost(t *testing.T) {
	for host, want := range map[hypervisor.Host]string{
		{Name: "kvm01.example"}:                 "kvm01.example:2222",
		{Name: "kvm01", Address: "192.0.2.1"}:   "192.0.2.1:2222",
		{Name: "kvm01", Address: "2001:db8::1"}: "[2001:db8::1]:2222",
	} {
		to, err := endpointFor(overSSH, host)
		require.NoError(t, err)
		assert.Equal(t, want, to.Host)
	}
	for _, name := range []string{"", "admin@kvm01", "kvm01:22", "kvm01/system?socket=", "-kvm01"} {
		_, err := endpointFor(overSSH, hypervisor.Host{Name: name})
		assert.ErrorContains(t, err, "neither a host name nor an IP address", name)
	}
}

func TestABadURISaysWhy(t *testing.T) {
	for uri, want := range map[string]string{
		"":                                      "expected a URI such as",
		"xen:///system":                         "must be qemu",
		"qemu+tcp://{host}/system":              "must be unix, ssh or tls",
		"qemu+ssh:///system":                    "needs a host",
		"qemu+unix://{host}/system":             "takes no host",
		"qemu://{host}/system?no_verify=1":      `the tls transport has no option "no_verify"`,
		"qemu+ssh://root:hunter2@{host}/system": "a password is not allowed",
	} {
		_, err := NewDialer(uri, DefaultTimeout, &sshclient.Dialer{})
		require.ErrorContains(t, err, want, uri)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
