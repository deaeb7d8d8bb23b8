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

// The methods in this file change a hypervisor without muster, as an operator would with virsh and qemu-img.

// Directory creates an empty directory. The test, and the daemon and guests of every Lab, all see it at the same path.
func (l *Lab) Directory() string {
	dir, err := os.MkdirTemp("", "virtlab-dir") // guests have no permission to enter t.TempDir
	require.NoError(l.t, err)
	l.t.Cleanup(func() { assert.NoError(l.t, os.RemoveAll(dir)) })
	require.NoError(l.t, os.Chmod(dir, 0o755))
	return dir
}

// AddPool creates a storage pool in dir.
func (l *Lab) AddPool(name, dir string) {
	require.NoError(l.t, l.call(func(rpc *virt.Libvirt) error {
		const format = `<pool type="dir"><name>%s</name><target><path>%s</path></target></pool>`
		_, err := rpc.StoragePoolCreateXML(fmt.Sprintf(format, name, dir), 0)
		return err
	}))
}

// AddDHCPNetwork creates a network on which libvirt's dnsmasq leases addresses in 192.0.2.0/24. Like br0, it exists only in
// the daemon's network namespace.
func (l *Lab) AddDHCPNetwork(name string) {
	labtest.Program(l.t, "dnsmasq")
	require.NoError(l.t, l.call(func(rpc *virt.Libvirt) error {
		_, err := rpc.NetworkCreateXML(fmt.Sprintf(`<network><name>%s</name><forward mode="open"/><bridge stp="off"/>
			<dns enable="no"/><ip address="192.0.2.1" prefix="24"><dhcp><range start="192.0.2.10" end="192.0.2.250"/></dhcp></ip>
			</network>`, name))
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

// Refresh rescans a pool, like `virsh pool-refresh`.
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

// Overlay creates a qcow2 overlay at path without telling libvirt. base is the path of the qcow2 backing file as the
// daemon sees it.
func (l *Lab) Overlay(path, base string) {
	require.NoError(l.t, os.MkdirAll(filepath.Dir(path), 0o755))
	l.QemuImg("create", "-f", "qcow2", "-u", "-F", "qcow2", "-b", base, path, "8G")
}

// Define defines a domain, like `virsh define`.
func (l *Lab) Define(xml string) {
	require.NoError(l.t, l.call(func(rpc *virt.Libvirt) error {
		_, err := rpc.DomainDefineXML(xml)
		return err
	}))
}

// XML returns a guest's stored definition, like `virsh dumpxml --inactive`.
func (l *Lab) XML(guest string) (xml string) {
	l.withDomain(guest, func(rpc *virt.Libvirt, domain virt.Domain) (err error) {
		xml, err = rpc.DomainGetXMLDesc(domain, virt.DomainXMLInactive)
		return err
	})
	return xml
}

// PowerOn starts a guest, like `virsh start`.
func (l *Lab) PowerOn(guest string) { l.withDomain(guest, (*virt.Libvirt).DomainCreate) }

// Undefine removes a guest's definition, like `virsh undefine`.
func (l *Lab) Undefine(guest string) { l.withDomain(guest, (*virt.Libvirt).DomainUndefine) }

// Snapshot takes an external snapshot, like `virsh snapshot-create-as --disk-only`.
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
