package virtlab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

// This file holds what an operator does to a hypervisor, with virsh and qemu-img and without muster.

// Directory returns an empty directory that has the same path for the test and for every lab's daemon and guests.
func (l *Lab) Directory() string {
	dir, err := os.MkdirTemp("", "virtlab-dir") // guests may not enter t.TempDir
	require.NoError(l.t, err)
	l.t.Cleanup(func() { assert.NoError(l.t, os.RemoveAll(dir)) })
	require.NoError(l.t, os.Chmod(dir, 0o755))
	return dir
}

// AddPool makes a directory a storage pool.
func (l *Lab) AddPool(name, dir string) {
	require.NoError(l.t, l.call(func(rpc *virt.Libvirt) error {
		const form = `<pool type="dir"><name>%s</name><target><path>%s</path></target></pool>`
		_, err := rpc.StoragePoolCreateXML(fmt.Sprintf(form, name, dir), 0)
		return err
	}))
}

// Pools returns the names of the storage pools.
func (l *Lab) Pools() (names []string) {
	require.NoError(l.t, l.call(func(rpc *virt.Libvirt) error {
		pools, _, err := rpc.ConnectListAllStoragePools(1, 0)
		for _, pool := range pools {
			names = append(names, pool.Name)
		}
		return err
	}))
	return names
}

// Refresh is `virsh pool-refresh`.
func (l *Lab) Refresh(pool string) {
	require.NoError(l.t, l.call(func(rpc *virt.Libvirt) error {
		handle, err := rpc.StoragePoolLookupByName(pool)
		if err != nil {
			return err
		}
		return rpc.StoragePoolRefresh(handle, 0)
	}))
}

// QemuImg runs qemu-img outside the daemon's namespaces.
func (l *Lab) QemuImg(args ...string) {
	out, err := exec.Command(labtest.Program(l.t, "qemu-img"), args...).CombinedOutput()
	require.NoError(l.t, err, "%s", out)
}

// Overlay writes an overlay of a qcow2 file, behind libvirt's back. The base's path is the daemon's.
func (l *Lab) Overlay(path, base string) {
	require.NoError(l.t, os.MkdirAll(filepath.Dir(path), 0o755))
	l.QemuImg("create", "-f", "qcow2", "-u", "-F", "qcow2", "-b", base, path, "8G")
}

// Define is `virsh define`.
func (l *Lab) Define(xml string) {
	require.NoError(l.t, l.call(func(rpc *virt.Libvirt) error {
		_, err := rpc.DomainDefineXML(xml)
		return err
	}))
}

// XML is `virsh dumpxml --inactive`.
func (l *Lab) XML(guest string) (xml string) {
	l.withDomain(guest, func(rpc *virt.Libvirt, domain virt.Domain) (err error) {
		xml, err = rpc.DomainGetXMLDesc(domain, virt.DomainXMLInactive)
		return err
	})
	return xml
}

// PowerOn is `virsh start`.
func (l *Lab) PowerOn(guest string) { l.withDomain(guest, (*virt.Libvirt).DomainCreate) }

// Undefine is `virsh undefine`.
func (l *Lab) Undefine(guest string) { l.withDomain(guest, (*virt.Libvirt).DomainUndefine) }

// Snapshot is `virsh snapshot-create-as --disk-only`.
func (l *Lab) Snapshot(guest, name string) {
	l.withDomain(guest, func(rpc *virt.Libvirt, domain virt.Domain) error {
		xml := "<domainsnapshot><name>" + name + "</name></domainsnapshot>"
		_, err := rpc.DomainSnapshotCreateXML(domain, xml, uint32(virt.DomainSnapshotCreateDiskOnly))
		return err
	})
}

func (l *Lab) withDomain(guest string, call func(*virt.Libvirt, virt.Domain) error) {
	l.t.Helper()
	require.NoError(l.t, l.call(func(rpc *virt.Libvirt) error {
		domain, err := rpc.DomainLookupByName(guest)
		if err != nil {
			return err
		}
		return call(rpc, domain)
	}))
}
