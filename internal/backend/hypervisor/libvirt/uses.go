package libvirt

import (
	"cmp"
	"context"
	"crypto/rand"
	"path"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

const listFilePools = virt.ConnectListStoragePoolsDir | virt.ConnectListStoragePoolsFs | virt.ConnectListStoragePoolsNetfs

// scan holds the state of one call of FileUses. Its maps are keyed by path.
type scan struct {
	*conn
	uses []hypervisor.FileUse
	// known is the set of files whose headers need not be read. Such a file either has no backing file, or its backing
	// file is already listed in the uses field.
	known map[string]bool
	// readable records, for each directory that the scan has tried, whether libvirt could read the files in it.
	readable map[string]bool
}

// FileUses runs one scan at a time. A scan may create temporary pools, and libvirt allows only one pool per directory.
func (c *conn) FileUses(ctx context.Context) ([]hypervisor.FileUse, error) {
	if err := c.acquire(ctx, c.scans); err != nil {
		return nil, err
	}
	defer c.scans.release()
	return query(ctx, c, func() ([]hypervisor.FileUse, error) {
		s := &scan{conn: c, known: map[string]bool{}, readable: map[string]bool{}}
		for _, step := range []func() error{s.readPools, s.readDomains, s.followChains} {
			if err := step(); err != nil {
				return nil, err
			}
		}
		return s.uses, nil
	})
}

// add records that a domain or an overlay uses a file. A raw file cannot have a backing file, so add also records that
// a raw file's header need not be read.
func (s *scan) add(use hypervisor.FileUse, format string) {
	s.uses = append(s.uses, use)
	if format == string(hypervisor.Raw) {
		s.known[use.File] = true
	}
}

func (s *scan) readPools() error {
	pools, _, err := s.rpc.ConnectListAllStoragePools(1, virt.ConnectListStoragePoolsActive|listFilePools)
	if err != nil {
		return err
	}
	for _, pool := range pools {
		err := s.refresh(pool)
		if err == nil {
			err = s.readPool(pool)
		}
		if err != nil && !hasCode(err, virt.ErrNoStoragePool) { // ignore a pool that was removed after it was listed
			return err
		}
	}
	return nil
}

func (s *scan) readPool(pool virt.StoragePool) error {
	handles, _, err := s.rpc.StoragePoolListAllVolumes(pool, 1, 0)
	if err != nil {
		return err
	}
	for _, handle := range handles {
		volume, err := s.volumeXML(handle)
		if hasCode(err, virt.ErrNoStorageVol) {
			continue // the volume was deleted after it was listed
		}
		if err != nil {
			return err
		}
		file := orZero(volume.Target).Path
		s.known[file], s.readable[path.Dir(file)] = true, true
		if base := volume.BackingStore; base != nil {
			s.add(hypervisor.FileUse{File: base.Path, Overlay: file}, orZero(base.Format).Type)
		}
	}
	return nil
}

// readDomains reads both the live and the stored definition of each domain, because a disk may be in only one of them.
func (s *scan) readDomains() error {
	handles, _, err := s.rpc.ConnectListAllDomains(1, 0)
	if err != nil {
		return err
	}
	for _, handle := range handles {
		for _, flags := range []virt.DomainXMLFlags{0, virt.DomainXMLInactive} {
			if err := s.readDomain(handle, flags); err != nil && !hasCode(err, virt.ErrNoDomain) {
				return err
			}
		}
	}
	return nil
}

func (s *scan) readDomain(handle virt.Domain, flags virt.DomainXMLFlags) error {
	_, domain, err := s.domainXML(handle, flags)
	if err != nil {
		return err
	}
	for _, disk := range orZero(domain.Devices).Disks {
		use := hypervisor.FileUse{Domain: domain.Name}
		source, format, backing := disk.Source, orZero(disk.Driver).Type, disk.BackingStore
		for {
			if use.File, err = s.pathOf(orZero(source)); err != nil {
				return err
			}
			if use.File == "" {
				break
			}
			s.add(use, cmp.Or(format, string(hypervisor.Raw)))
			if backing == nil {
				break
			}
			// The XML's <backingStore> element names this file's backing file, or is empty if there is none. Either way, the
			// file's header need not be read.
			s.known[use.File] = true
			use = hypervisor.FileUse{Overlay: use.File}
			source, format, backing = backing.Source, orZero(backing.Format).Type, backing.BackingStore
		}
	}
	return nil
}

// pathOf returns the path of a disk's source. It returns "" for an empty drive, a network disk, or a volume whose pool
// does not exist.
func (c *conn) pathOf(source libvirtxml.DomainDiskSource) (string, error) {
	if source.Volume == nil {
		return cmp.Or(orZero(source.File).File, orZero(source.Block).Dev), nil
	}
	handle, err := c.rpc.StoragePoolLookupByName(source.Volume.Pool)
	if err != nil {
		return "", ignoreRefusal(err)
	}
	pool, err := c.poolXML(handle)
	if err != nil || orZero(pool.Target).Path == "" {
		return "", err
	}
	return path.Join(pool.Target.Path, source.Volume.Volume), nil
}

// followChains finds the backing files that neither a pool nor a domain's XML has named. It appends each to s.uses. The
// loop also visits the appended entries, and so follows each chain of backing files to its end.
func (s *scan) followChains() error {
	for i := 0; i < len(s.uses); i++ {
		file := s.uses[i].File
		if s.known[file] || !path.IsAbs(file) {
			continue
		}
		dir := path.Dir(file)
		if _, tried := s.readable[dir]; !tried && !strings.HasPrefix(file, "/dev/") {
			readable, err := s.inDirectory(dir, s.readPool)
			if err != nil {
				return err
			}
			s.readable[dir] = readable
		}
		s.uses[i].Unreadable = !s.readable[dir]
	}
	return nil
}

// inDirectory briefly makes a directory a transient pool, because libvirt sees only the files that are in a pool. Creating
// and destroying such a pool does not modify the directory. A missing directory is readable, but read is not called.
// The caller must hold c.scans.
func (c *conn) inDirectory(dir string, read func(virt.StoragePool) error) (readable bool, err error) {
	text, err := (&libvirtxml.StoragePool{
		Type: "dir", Name: "muster-scan-" + strings.ToLower(rand.Text()[:10]),
		Target: &libvirtxml.StoragePoolTarget{Path: dir},
	}).Marshal()
	if err != nil {
		return false, err
	}
	pool, err := c.rpc.StoragePoolCreateXML(text, 0)
	if err != nil {
		missing := strings.Contains(err.Error(), "No such file or directory")
		return missing, ignoreRefusal(err)
	}
	err = read(pool)
	return true, cmp.Or(err, c.rpc.StoragePoolDestroy(pool))
}
