package libvirt

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

const listFilePools = virt.ConnectListStoragePoolsDir | virt.ConnectListStoragePoolsFs | virt.ConnectListStoragePoolsNetfs

// scan is one call of Uses. Files and directories are known by their paths.
type scan struct {
	*conn
	uses []hypervisor.Use
	// known holds the files whose backing file, if they have one, is in uses.
	known map[string]bool
	// readable tells of each directory that was tried whether its files are known.
	readable map[string]bool
}

// Uses runs one scan at a time, since libvirt allows a directory only one pool, and a scan may make pools.
func (c *conn) Uses(ctx context.Context) ([]hypervisor.Use, error) {
	if err := c.acquire(ctx, c.scans); err != nil {
		return nil, err
	}
	defer c.scans.release()
	return ask(ctx, c, func() ([]hypervisor.Use, error) {
		s := &scan{conn: c, known: map[string]bool{}, readable: map[string]bool{}}
		for _, step := range []func() error{s.readPools, s.readDomains, s.followChains} {
			if err := step(); err != nil {
				return nil, err
			}
		}
		return s.uses, nil
	})
}

// add records a use. A raw file is no overlay, so its chain ends there.
func (s *scan) add(use hypervisor.Use, format string) {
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
		if err != nil && !hasCode(err, virt.ErrNoStoragePool) { // else removed since it was listed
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
			continue // deleted since it was listed
		}
		if err != nil {
			return err
		}
		file := value(volume.Target).Path
		s.known[file], s.readable[path.Dir(file)] = true, true
		if base := volume.BackingStore; base != nil {
			s.add(hypervisor.Use{File: base.Path, Overlay: file}, value(base.Format).Type)
		}
	}
	return nil
}

// readDomains reads each domain as it runs and as it will next start, since a disk may be attached to only one.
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
	text, err := s.rpc.DomainGetXMLDesc(handle, flags)
	if err != nil {
		return err
	}
	var domain libvirtxml.Domain
	if err := domain.Unmarshal(text); err != nil {
		return fmt.Errorf("read the XML of domain %s: %w", handle.Name, err)
	}
	for _, disk := range value(domain.Devices).Disks {
		use := hypervisor.Use{Domain: domain.Name}
		source, format, below := disk.Source, value(disk.Driver).Type, disk.BackingStore
		for {
			if use.File, err = s.pathOf(value(source)); err != nil {
				return err
			}
			if use.File == "" {
				break
			}
			s.add(use, cmp.Or(format, string(hypervisor.Raw)))
			if below == nil {
				break
			}
			s.known[use.File] = true // the next element names its backing file, or is empty to say that it has none
			use = hypervisor.Use{Overlay: use.File}
			source, format, below = below.Source, value(below.Format).Type, below.BackingStore
		}
	}
	return nil
}

// pathOf returns no path for an empty drive, a network disk, or a volume of a pool that does not exist.
func (c *conn) pathOf(source libvirtxml.DomainDiskSource) (string, error) {
	if source.Volume == nil {
		return cmp.Or(value(source.File).File, value(source.Block).Dev), nil
	}
	handle, err := c.rpc.StoragePoolLookupByName(source.Volume.Pool)
	if err != nil {
		return "", unlessAnswered(err)
	}
	pool, err := c.poolXML(handle)
	if err != nil || value(pool.Target).Path == "" {
		return "", err
	}
	return path.Join(pool.Target.Path, source.Volume.Volume), nil
}

// followChains reads the files that neither a pool nor a running domain has described. Reading one may add more.
func (s *scan) followChains() error {
	for i := 0; i < len(s.uses); i++ {
		file := s.uses[i].File
		if s.known[file] || !path.IsAbs(file) {
			continue
		}
		dir := path.Dir(file)
		if _, tried := s.readable[dir]; !tried && !strings.HasPrefix(file, "/dev/") {
			readable, err := s.readDirectory(dir)
			if err != nil {
				return err
			}
			s.readable[dir] = readable
		}
		s.uses[i].Unreadable = !s.readable[dir]
	}
	return nil
}

// readDirectory makes a directory a transient pool for a moment, which is the only way to have libvirt read a file's
// header. Neither making nor destroying such a pool touches the directory.
func (s *scan) readDirectory(dir string) (readable bool, err error) {
	text, err := (&libvirtxml.StoragePool{
		Type: "dir", Name: "muster-scan-" + strings.ToLower(rand.Text()[:10]),
		Target: &libvirtxml.StoragePoolTarget{Path: dir},
	}).Marshal()
	if err != nil {
		return false, err
	}
	pool, err := s.rpc.StoragePoolCreateXML(text, 0)
	if err != nil {
		missing := strings.Contains(err.Error(), "No such file or directory") // so it holds no overlay
		return missing, unlessAnswered(err)
	}
	err = s.readPool(pool)
	return true, cmp.Or(err, s.rpc.StoragePoolDestroy(pool))
}
