package libvirt

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

const tunedDomain = `<domain type='kvm' xmlns:x='urn:x'>
  <metadata><x:memory>1</x:memory><memory>2</memory></metadata>
  <memory dumpCore='off' unit='KiB'>2097152</memory>
  <currentMemory unit='KiB'>1048576</currentMemory>
  <vcpu placement='static' cpuset='1-3' current='2'>4</vcpu>
  <x:vcpu>9</x:vcpu>
  <from-a-later-libvirt a='&amp;'/>
</domain>`

func parsed(t *testing.T, text string) (d libvirtxml.Domain) {
	require.NoError(t, d.Unmarshal(strings.Replace(text, "<x:vcpu>9</x:vcpu>", "", 1)))
	return d
}

func TestAResizeChangesOnlyTheSize(t *testing.T) {
	const vcpu = `<vcpu placement='static' cpuset='1-3' current='2'>4</vcpu>`
	for size, edits := range map[hypervisor.Size][]string{
		{CPUs: 2, MemoryMiB: 2048}: nil,
		{CPUs: 3, MemoryMiB: 2048}: {vcpu, `<vcpu placement="static" cpuset="1-3" current="3">4</vcpu>`},
		{CPUs: 8, MemoryMiB: 4096}: {
			vcpu, `<vcpu placement="static" cpuset="1-3">8</vcpu>`,
			`dumpCore='off' unit='KiB'>2097152`, `unit="KiB" dumpCore="off">4194304`, `'KiB'>1048576`, `"KiB">4194304`,
		},
	} {
		text, err := replaceElements(tunedDomain, sizeElements(parsed(t, tunedDomain), size))
		require.NoError(t, err)
		assert.Equal(t, strings.NewReplacer(edits...).Replace(tunedDomain), text)
	}
}

func TestSettingsThatDependOnTheSizeAreObstacles(t *testing.T) {
	d := parsed(t, `<domain><memory unit='KiB'>1048576</memory><vcpu>2</vcpu>
		<cputune><vcpupin vcpu='1' cpuset='3'/></cputune><memtune><hard_limit unit='KiB'>2097152</hard_limit></memtune>
		<cpu><topology sockets='1' cores='2' threads='1'/></cpu></domain>`)
	assert.Empty(t, obstaclesIn(d, hypervisor.Size{CPUs: 2, MemoryMiB: 1536}))
	assert.Equal(t, []string{"a CPU topology", "a pin for vCPU 1", "a hard limit below the new memory"},
		obstaclesIn(d, hypervisor.Size{CPUs: 1, MemoryMiB: 4096}))
}
