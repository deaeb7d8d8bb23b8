package libvirt_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
)

func TestAVMThatIsNotThePlansFails(t *testing.T) {
	t.Parallel()
	s, image := start(t), serveImage(t, bootDisk(halt))
	s.serve(kvmprovisioner.Config{})
	web := func(changes with) bustest.Try {
		params := with{
			"image": image, "machine": "q35", "cloud_init": with{"user_data": "#!/bin/sh\necho hunter2"}, "minion": with{},
			// libvirt reorders these disks by bus, which must not count as a mismatch.
			"disks": []with{{}, {"name": "b", "size": "1G", "bus": "scsi"}, {"name": "c", "size": "2G"}},
		}
		maps.Copy(params, changes)
		return vm("web", params)
	}
	otherImage, otherData := with{"image": image + "/other"}, with{"cloud_init": with{"user_data": "#!/bin/sh\necho hunter3"}}
	succeeded(t, s.Do(web(nil)))

	t.Run("a running VM that differs", func(t *testing.T) {
		failed(t, s.Do(web(with{"cpu": 2})), "mismatch", "cpu is 1, not 2; set resize: true to restart it with the new size")
		failed(t, s.Do(web(with{"machine": "pc"})), "mismatch", "machine is pc-q35")
		failed(t, s.Do(web(otherImage)), "mismatch", "disk system was not made from the plan's image")
		result := s.Do(web(otherData))
		failed(t, result, "mismatch", "the VM was created with other cloud_init or minion settings")
		assert.NotContains(t, result.Message, "hunter")

		failed(t, s.Do(web(with{"cpu": 2, "accept": []string{"image"}})), "mismatch", "accept: [hardware, image]")
		accepted := succeeded(t, s.Do(web(with{"cpu": 2, "accept": []string{"hardware"}})))
		assert.Equal(t, "running on kvm01; drift: cpu is 1, not 2", accepted.Message)
	})
	t.Run("a change that waits for a restart", func(t *testing.T) {
		s.Define(strings.Replace(s.XML("web"), ">1</vcpu>", ">2</vcpu>", 1))
		failed(t, s.Do(web(with{"cpu": 2})), "mismatch", "until it is restarted, cpu is 1, not 2")
	})
	t.Run("a stopped VM that differs is not started", func(t *testing.T) {
		s.PowerOff("web")
		failed(t, s.Do(web(nil)), "mismatch", "cpu is 2, not 1")
		assert.Equal(t, 1, s.Counts()["web"].Started)
	})
	t.Run("leftover disks", func(t *testing.T) {
		succeeded(t, s.Do(removal("web", with{"keep_volumes": true})))
		before := s.Volumes()
		failed(t, s.Do(web(otherImage)), "mismatch",
			"left volumes on kvm01 that differ from the plan: disk system was not made from the plan's image")
		failed(t, s.Do(web(with{"image": ""})), "mismatch", "disk system was made from an image, but the plan gives it no image")
		failed(t, s.Do(web(otherData)), "mismatch", "other cloud_init")
		require.Equal(t, before, s.Volumes())
		assert.NotContains(t, succeeded(t, s.Do(web(with{"cpu": 2}))).Changes, "disk system")
	})
	t.Run("another tool's domain", func(t *testing.T) {
		s.QemuImg("create", "-f", "qcow2", s.VolumePath("theirs.qcow2"), "1G")
		s.Define(byHand("theirs", poolDir+"theirs.qcow2"))
		s.Define(byHand("namesake", "/elsewhere/theirs.qcow2"))
		failed(t, s.Do(vm("theirs", with{"nics": []with{}})), "not_made_by_muster", "set accept: [foreign]")
		assert.Zero(t, s.Counts()["theirs"].Started)
		failed(t, s.Do(vm("theirs", with{"accept": []string{"foreign"}})), "mismatch", "the number of nics is 0, not 1")
		result := succeeded(t, s.Do(vm("theirs", with{"nics": []with{}, "accept": []string{"foreign"}})))
		assert.Equal(t, "running on kvm01; not made by muster", result.Message)
	})
	t.Run("a copy of muster's domain under another name", func(t *testing.T) {
		domain, err := s.Definition("web")
		require.NoError(t, err)
		domain.Name, domain.UUID, domain.Devices = "copy", "", nil
		xml, err := domain.Marshal()
		require.NoError(t, err)
		s.Define(xml)
		failed(t, s.Do(removal("copy", nil)), "not_made_by_muster", "set force: true")
	})
}
