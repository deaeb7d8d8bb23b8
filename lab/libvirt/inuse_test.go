package libvirt_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
)

const poolDir = "/var/lib/libvirt/images/" // as the daemon sees it

// byHand returns the XML of a domain that muster did not create.
func byHand(name, disk string) string {
	return fmt.Sprintf(`<domain type="qemu"><name>%s</name><memory unit="MiB">16</memory><os><type>hvm</type></os><devices>
		<disk type="file"><driver type="qcow2"/><source file="%s"/><target dev="vda" bus="virtio"/></disk>
		</devices></domain>`, name, disk)
}

func TestADiskThatSomethingDependsOnIsKept(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.serve(kvmprovisioner.Config{})
	const base = "muster.golden.system.qcow2"
	succeeded(t, s.Do(vm("golden", with{})))
	s.PowerOff("golden")
	kept := func(t *testing.T, dependent string) {
		t.Helper()
		failed(t, s.Do(removal("golden", nil)), "volume_in_use", dependent+" on kvm01 depends on "+base)
		require.FileExists(t, s.VolumePath(base))
	}

	t.Run("a running clone that the pool has not seen", func(t *testing.T) {
		s.Overlay(s.VolumePath("clone.qcow2"), poolDir+base)
		s.Define(byHand("clone", poolDir+"clone.qcow2"))
		s.PowerOn("clone")
		kept(t, "clone.qcow2")
		succeeded(t, s.Do(removal("clone", with{"force": true})))
	})
	t.Run("the base of a clone is not started either", func(t *testing.T) {
		failed(t, s.Do(vm("golden", with{})), "volume_in_use", "which this VM would write to")
		require.NoError(t, os.Remove(s.VolumePath("clone.qcow2")))
	})
	t.Run("an overlay in another pool", func(t *testing.T) {
		dir := s.Directory()
		s.AddPool("other", dir)
		s.Overlay(filepath.Join(dir, base), poolDir+base)
		kept(t, filepath.Join(dir, base))
		require.NoError(t, os.Remove(filepath.Join(dir, base)))
	})
	t.Run("a stopped clone of a clone outside every pool", func(t *testing.T) {
		middle, top := filepath.Join(s.Directory(), "middle"), filepath.Join(s.Directory(), "top")
		s.Overlay(middle, poolDir+base)
		s.Overlay(top, middle)
		s.Define(byHand("far", top))
		kept(t, middle)
		assert.ElementsMatch(t, []string{"default", "other"}, s.Pools())
		require.FileExists(t, top)
		s.Undefine("far")
	})
	t.Run("a disk that libvirt cannot read", func(t *testing.T) {
		s.Define(byHand("opaque", "/dev/vg/opaque"))
		failed(t, s.Do(removal("golden", nil)), "volume_in_use", "cannot tell whether /dev/vg/opaque is an overlay")
		s.Undefine("opaque")
	})
	t.Run("nothing but a domain whose disk is gone", func(t *testing.T) {
		s.Define(byHand("stale", "/no/such/disk"))
		succeeded(t, s.Do(removal("golden", nil)))
		assert.Empty(t, s.Volumes())
	})
	t.Run("an external snapshot", func(t *testing.T) {
		const depends = "muster.snap.system.before on kvm01 depends on muster.snap.system.qcow2"
		succeeded(t, s.Do(vm("snap", with{})))
		s.Snapshot("snap", "before")
		failed(t, s.Do(removal("snap", nil)), "volume_in_use", depends)
		assert.Equal(t, "running on kvm01", succeeded(t, s.Do(vm("snap", with{}))).Message)
		s.PowerOff("snap")
		assert.Equal(t, with{"state": "running"}, succeeded(t, s.Do(vm("snap", with{}))).Changes)

		succeeded(t, s.Do(removal("snap", with{"keep_volumes": true})))
		failed(t, s.Do(vm("snap", with{})), "volume_in_use", depends)
	})
}
