package kvmprovisioner_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

func removal(name string, params with) bustest.Try {
	return bustest.Try{Action: spec.Absent.Action(), Target: name, Parent: "kvm01", With: params}
}

func TestAbsentRemovesOneVMAndNothingElse(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("ctl01.example", with{"image": imageURL}))
	others := s.volumeNames()
	s.succeeds(vm("ctl01", with{"image": imageURL, "disks": []with{{}, {"name": "data", "size": "1G", "format": "raw"}}}))
	removed := with{"domain": "removed", "state": "stopped"}
	for _, suffix := range []string{"system.qcow2", "data.raw", "cloud-init.iso", "console.log"} {
		removed["volume muster.ctl01."+suffix] = "deleted"
	}

	check := removal("ctl01", nil)
	check.Check = true
	assert.Equal(t, removed, s.succeeds(check).Changes)
	assert.Len(t, s.volumes(), len(others)+5)

	assert.Equal(t, removed, s.succeeds(removal("ctl01", nil)).Changes)
	assert.Equal(t, others, s.volumeNames())
	assert.Equal(t, "stopped", s.Fact(api.NounVM, api.WhatDown, "ctl01").State)
	assert.Equal(t, "gone", s.Fact(api.NounVM, api.WhatDown, "ctl01").State)
	assert.Equal(t, api.Result{Status: api.Succeeded, Message: "absent on kvm01"}, s.Do(removal("ctl01", nil)))
	assert.False(t, s.succeeds(removal("never-made", nil)).Changed)
}

func TestAnotherToolsDomainGoesOnlyByForceAndKeepsItsDisks(t *testing.T) {
	s := newSite(t)
	conn := s.connect()
	path, err := conn.CreateVolume(t.Context(), virtsim.Pool, hypervisor.Volume{Name: "ctl01.qcow2"})
	require.NoError(t, err)
	require.NoError(t, conn.Define(t.Context(), hypervisor.Domain{Name: "ctl01", Disks: []hypervisor.Disk{{Path: path}}}))
	s.serve()
	s.fails(removal("ctl01", nil), "not_made_by_muster", "set force: true")
	assert.Equal(t, with{"domain": "removed"}, s.succeeds(removal("ctl01", with{"force": true})).Changes)
	assert.Equal(t, []string{"ctl01.qcow2"}, s.volumeNames())
}

func TestAVolumeThatSomethingDependsOnIsNotDeleted(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("ctl01", nil))
	conn, disk := s.connect(), s.volumes()["muster.ctl01.system.qcow2"]
	_, err := conn.CreateVolume(t.Context(), virtsim.Pool, hypervisor.Volume{Name: "clone", Backing: disk.Name})
	require.NoError(t, err)
	s.fails(removal("ctl01", nil), "volume_in_use", "/clone on kvm01 depends on "+disk.Name)

	require.NoError(t, conn.DeleteVolume(t.Context(), virtsim.Pool, "clone"))
	rescue := hypervisor.Domain{Name: "rescue", Disks: []hypervisor.Disk{{Path: disk.Path}}}
	require.NoError(t, conn.Define(t.Context(), rescue))
	s.fails(removal("ctl01", nil), "volume_in_use", "the domain rescue")
	s.succeeds(waitFor("ctl01", "running"))
}

func TestDisksWithoutTheirDomainGoOnlyByForce(t *testing.T) {
	s := newSite(t)
	undefineByHand := func() {
		s.PowerOff("ctl01")
		require.NoError(t, s.connect().Undefine(t.Context(), "ctl01"))
	}
	s.serve()
	s.succeeds(vm("ctl01", nil))
	undefineByHand()
	s.succeeds(removal("ctl01", with{"keep_volumes": true}))
	s.fails(removal("ctl01", nil), "volume_in_use", "may be on another hypervisor")
	s.fails(vm("ctl01", nil), "volume_in_use", "run vm.absent with force and keep_volumes")

	s.succeeds(removal("ctl01", with{"force": true, "keep_volumes": true}))
	assert.NotContains(t, s.succeeds(vm("ctl01", nil)).Changes, "disk system")
	undefineByHand()
	s.succeeds(removal("ctl01", with{"force": true}))
	assert.Empty(t, s.volumes())
}

func TestAVMThatWasRemovedWithItsDisksIsMadeAgain(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("ctl01", nil))
	s.Set("kvm01", "ctl01", hypervisor.Undefined)
	assert.Contains(t, s.succeeds(vm("ctl01", nil)).Changes, "disk system")
}

func TestKeptVolumesGoOnlyByForce(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("ctl01", with{"cloud_init": with{}}))
	s.succeeds(removal("ctl01", with{"keep_volumes": true}))
	s.fails(removal("ctl01", nil), "volume_in_use", "may be on another hypervisor")

	require.NoError(t, s.connect().DeleteVolume(t.Context(), virtsim.Pool, "muster.ctl01.system.qcow2"))
	// Only the cloud-init disk is left, but a domain on another hypervisor would need that disk too.
	s.fails(removal("ctl01", nil), "volume_in_use", "may be on another hypervisor")
	s.succeeds(removal("ctl01", with{"force": true}))
	assert.Empty(t, s.volumes())
}

func TestAnUnfinishedVMGoesWithoutForceOnlyIfItsDisksAreNew(t *testing.T) {
	s := newSite(t)
	stop := s.serve()
	s.succeeds(vm("kept", nil))
	s.succeeds(removal("kept", with{"keep_volumes": true}))
	stop()
	s.cfg.Dial = intercept(s.Dial, func(_ hypervisor.Conn, call string, write func() error) error {
		if call == "Define" {
			return &hypervisor.Refusal{Message: "no"}
		}
		return write()
	})
	stop = s.serve()
	s.fails(vm("new", with{"cloud_init": with{}}), "hypervisor_refused", "no")
	newAndOld := []with{{"name": "added"}, {"name": "system", "size": "8GiB"}}
	s.fails(vm("kept", with{"disks": newAndOld}), "hypervisor_refused", "no")
	s.fails(removal("kept", nil), "volume_in_use", "may be on another hypervisor")
	s.succeeds(removal("kept", with{"force": true}))
	stop()
	s.outlive(removal("new", nil), 1)
	assert.Empty(t, s.volumes())
}

func TestDisksStayIfAnotherHypervisorHasTheirDomain(t *testing.T) {
	s := newSite(t)
	s.cfg.Hypervisors = []string{"kvm02"}
	s.serve()
	s.succeeds(vm("ctl01", nil))
	s.succeeds(removal("ctl01", with{"keep_volumes": true}))
	s.Set("kvm02", "ctl01", hypervisor.Stopped)
	s.fails(removal("ctl01", nil), "volume_in_use", "kvm02 has a domain of this name")
}
