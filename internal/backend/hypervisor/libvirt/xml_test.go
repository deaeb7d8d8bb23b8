package libvirt

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

func TestKVMIsUsedWhereTheHostHasIt(t *testing.T) {
	const capabilities = `<capabilities><host><cpu><arch>x86_64</arch></cpu></host>
		<guest><os_type>hvm</os_type><arch name="x86_64"><domain type="qemu"/>%s</arch></guest></capabilities>`
	d := hypervisor.Domain{Name: "ctl01", CPUs: 1, MemoryMiB: 64}
	encode := func(kvm string) string {
		caps, err := decodeCapabilities(fmt.Sprintf(capabilities, kvm))
		require.NoError(t, err)
		text, err := encodeDomain(d, caps)
		require.NoError(t, err)
		return text
	}
	assert.Contains(t, encode(""), `<domain type="qemu">`)

	accelerated := encode(`<domain type="kvm"/>`)
	assert.Contains(t, accelerated, `<domain type="kvm">`)
	assert.Contains(t, accelerated, `<cpu mode="host-model">`)
}
