package libvirt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
)

// filePools are the kinds of pool that can hold qcow2 overlays.
var filePools = []string{"dir", "fs", "netfs"}

func (c *conn) Refresh(ctx context.Context, pool string) error {
	return c.do(ctx, func() error {
		handle, _, err := c.pool(pool)
		if err != nil {
			return err
		}
		return c.refresh(handle)
	})
}

// refresh has libvirt find the files that were made behind its back, such as by qemu-img or a snapshot.
func (c *conn) refresh(pool virt.StoragePool) error {
	c.creating.Lock()
	defer c.creating.Unlock()
	err := c.rpc.StoragePoolRefresh(pool, 0)
	if hasCode(err, virt.ErrInternalError) {
		// Not wrapped: this is libvirt's answer while another client makes a volume, so it is no Refusal.
		return fmt.Errorf("refresh the pool %s: %s", pool.Name, err.Error())
	}
	return err
}

func (c *conn) Volume(ctx context.Context, pool, name string) (hypervisor.Volume, error) {
	return ask(ctx, c, func() (hypervisor.Volume, error) {
		handle, err := c.lookUp(pool, name)
		if err != nil {
			return hypervisor.Volume{}, err
		}
		return c.describe(handle)
	})
}

func (c *conn) Volumes(ctx context.Context, pool, prefix string) ([]hypervisor.Volume, error) {
	return ask(ctx, c, func() ([]hypervisor.Volume, error) {
		handle, _, err := c.pool(pool)
		if err != nil {
			return nil, err
		}
		handles, _, err := c.rpc.StoragePoolListAllVolumes(handle, 1, 0)
		if err != nil {
			return nil, err
		}
		var volumes []hypervisor.Volume
		for _, handle := range handles {
			if !strings.HasPrefix(handle.Name, prefix) {
				continue
			}
			volume, err := c.describe(handle)
			if hasCode(err, virt.ErrNoStorageVol) {
				continue // deleted since it was listed
			}
			if err != nil {
				return nil, err
			}
			volumes = append(volumes, volume)
		}
		return volumes, nil
	})
}

func (c *conn) CreateVolume(ctx context.Context, pool string, volume hypervisor.Volume) (string, error) {
	return ask(ctx, c, func() (string, error) {
		handle, _, err := c.pool(pool)
		if err != nil {
			return "", err
		}
		out := libvirtxml.StorageVolume{
			Name:       volume.Name,
			Capacity:   &libvirtxml.StorageVolumeSize{Value: volume.Capacity},
			Allocation: &libvirtxml.StorageVolumeSize{},
			Target: &libvirtxml.StorageVolumeTarget{
				Format: &libvirtxml.StorageVolumeTargetFormat{Type: string(volume.Format)},
			},
		}
		if volume.Backing != "" {
			base, err := c.rpc.StorageVolLookupByName(handle, volume.Backing)
			if err != nil {
				return "", err
			}
			out.BackingStore = &libvirtxml.StorageVolumeBackingStore{
				Path:   base.Key, // a file's key is its path
				Format: &libvirtxml.StorageVolumeTargetFormat{Type: string(volume.BackingFormat)},
			}
		}
		text, err := out.Marshal()
		if err != nil {
			return "", err
		}
		c.creating.RLock()
		defer c.creating.RUnlock()
		made, err := c.rpc.StorageVolCreateXML(handle, text, 0)
		return made.Key, err
	})
}

func (c *conn) Upload(ctx context.Context, pool, name string, content io.Reader) error {
	grant, err := descriptors.Take(ctx, descriptors.Transfers, hypervisor.PerDial)
	if err != nil {
		return err
	}
	defer grant.Release()
	return c.stream(ctx, pool, name, func(own *conn, handle virt.StorageVol) error {
		return own.rpc.StorageVolUpload(handle, uploadSource{content, own.end}, 0, 0, 0)
	})
}

func (c *conn) Download(ctx context.Context, pool, name string, offset, length int64) ([]byte, error) {
	// The descriptors come first: a fetch has its own already, and must not queue behind a call that waits for some.
	grant, err := descriptors.Take(ctx, descriptors.Transfers, hypervisor.PerDial)
	if err != nil {
		return nil, err
	}
	defer grant.Release()
	if err := c.acquire(ctx, c.downloads); err != nil {
		return nil, err
	}
	defer c.downloads.release()
	var content bytes.Buffer
	if err := c.stream(ctx, pool, name, func(own *conn, handle virt.StorageVol) error {
		if offset < 0 {
			_, _, size, err := own.rpc.StorageVolGetInfoFlags(handle, uint32(virt.StorageVolGetPhysical))
			if err != nil {
				return err
			}
			offset = max(0, int64(size)+offset)
		}
		return own.rpc.StorageVolDownload(handle, &content, uint64(offset), uint64(length), 0)
	}); err != nil {
		return nil, err // content may yet be written to
	}
	return content.Bytes(), nil
}

// stream gives a transfer a connection of its own, since it holds up every other call on the one that it uses,
// and since closing the connection is the only sure way to abort it.
func (c *conn) stream(ctx context.Context, pool, name string, transfer func(*conn, virt.StorageVol) error) error {
	handle, err := ask(ctx, c, func() (virt.StorageVol, error) { return c.lookUp(pool, name) })
	if err != nil {
		return err
	}
	own, err := open(ctx, c.to, c.patience)
	if err != nil {
		return err
	}
	defer own.Close()
	defer context.AfterFunc(c.life, func() { own.end(context.Cause(c.life)) })()
	return own.await(ctx, func() error { return transfer(own, handle) })
}

// minPacket keeps a source that trickles from costing a packet for every few bytes, which is slow through SSH.
const minPacket = 256 << 10

// uploadSource reads in large pieces, and makes a failure to read the reason why a connection ended.
type uploadSource struct {
	content io.Reader
	abort   context.CancelCauseFunc
}

func (s uploadSource) Read(p []byte) (n int, err error) {
	for err == nil && n < min(len(p), minPacket) {
		var more int
		more, err = s.content.Read(p[n:])
		n += more
	}
	if err != nil && !errors.Is(err, io.EOF) {
		s.abort(err)
	}
	return n, err
}

// Locked asks for the volume to grow by nothing. libvirt has qemu-img do that, which first takes QEMU's write lock.
func (c *conn) Locked(ctx context.Context, pool, name string) (bool, error) {
	return ask(ctx, c, func() (bool, error) {
		handle, err := c.lookUp(pool, name)
		if err != nil {
			return false, err
		}
		err = c.rpc.StorageVolResize(handle, 0, virt.StorageVolResizeDelta)
		return err != nil && strings.Contains(err.Error(), `"write" lock`), unlessAnswered(err)
	})
}

func (c *conn) DeleteVolume(ctx context.Context, pool, name string) error {
	return c.do(ctx, func() error {
		handle, err := c.lookUp(pool, name)
		if err != nil {
			return err
		}
		return c.rpc.StorageVolDelete(handle, 0)
	})
}

func (c *conn) pool(name string) (handle virt.StoragePool, pool libvirtxml.StoragePool, err error) {
	handle, err = c.rpc.StoragePoolLookupByName(name)
	if hasCode(err, virt.ErrNoStoragePool) {
		err = &hypervisor.Refusal{Message: fmt.Sprintf(
			"there is no storage pool %q: make one with virsh pool-define-as, pool-start and pool-autostart", name)}
	}
	if err != nil {
		return handle, pool, err
	}
	if pool, err = c.poolXML(handle); err != nil {
		return handle, pool, err
	}
	if !slices.Contains(filePools, pool.Type) {
		err = &hypervisor.Refusal{Message: fmt.Sprintf(
			"storage pool %q is of type %s, and overlays need dir, fs or netfs", name, pool.Type)}
	}
	return handle, pool, err
}

func (c *conn) poolXML(handle virt.StoragePool) (pool libvirtxml.StoragePool, err error) {
	text, err := c.rpc.StoragePoolGetXMLDesc(handle, 0)
	if err != nil {
		return pool, err
	}
	if err := pool.Unmarshal(text); err != nil {
		return pool, fmt.Errorf("read the XML of storage pool %s: %w", handle.Name, err)
	}
	return pool, nil
}

func (c *conn) lookUp(pool, name string) (virt.StorageVol, error) {
	handle, _, err := c.pool(pool)
	if err != nil {
		return virt.StorageVol{}, err
	}
	return c.rpc.StorageVolLookupByName(handle, name)
}

// forget frees the name of a file that was removed behind libvirt's back, which stays taken until the pool is read
// again. That fails while the pool is busy, and is then left to the next look.
func (c *conn) forget(volume virt.StorageVol) {
	pool, err := c.rpc.StoragePoolLookupByName(volume.Pool)
	if err == nil {
		_, err = c.rpc.StorageVolLookupByName(pool, volume.Name)
	}
	if err == nil {
		_ = c.rpc.StoragePoolRefresh(pool, 0)
	}
}

func (c *conn) volumeXML(handle virt.StorageVol) (volume libvirtxml.StorageVolume, err error) {
	text, err := c.rpc.StorageVolGetXMLDesc(handle, 0)
	if err != nil {
		return volume, err
	}
	if err := volume.Unmarshal(text); err != nil {
		return volume, fmt.Errorf("read the XML of volume %s: %w", handle.Name, err)
	}
	return volume, nil
}

func (c *conn) describe(handle virt.StorageVol) (hypervisor.Volume, error) {
	in, err := c.volumeXML(handle)
	if hasCode(err, virt.ErrNoStorageVol) {
		c.forget(handle)
	}
	if err != nil {
		return hypervisor.Volume{}, err
	}
	target := value(in.Target)
	volume := hypervisor.Volume{
		Name: in.Name, Path: target.Path,
		Format: hypervisor.Format(value(target.Format).Type), Capacity: value(in.Capacity).Value,
	}
	if base := in.BackingStore; base != nil {
		volume.Backing, volume.BackingFormat = path.Base(base.Path), hypervisor.Format(value(base.Format).Type)
	}
	return volume, nil
}
