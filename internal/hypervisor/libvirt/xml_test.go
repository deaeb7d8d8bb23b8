package libvirt

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/hypervisor"
)

func TestKVMIsUsedWhereTheHostHasIt(t *testing.T) {
	const capabilities = `<capabilities><host><cpu><arch>x86_64</arch></cpu></host>
		<guest><os_type>hvm</os_type><arch name="x86_64"><domain type="qemu"/>%s</arch></guest></capabilities>`
	d := hypervisor.Domain{Name: "ctl01", CPUs: 1, MemoryMiB: 64}

	emulated, err := encodeDomain(d, fmt.Sprintf(capabilities, ""))
	require.NoError(t, err)
	assert.Contains(t, emulated, `<domain type="qemu">`)

	accelerated, err := encodeDomain(d, fmt.Sprintf(capabilities, `<domain type="kvm"/>`))
	require.NoError(t, err)
	assert.Contains(t, accelerated, `<domain type="kvm">`)
	assert.Contains(t, accelerated, `<cpu mode="host-model">`)
}
