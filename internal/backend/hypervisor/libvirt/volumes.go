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

// filePools are the pool types that can hold qcow2 overlays.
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

// refresh makes libvirt rescan a pool, to find files that were created outside the pool API, as by qemu-img or a
// snapshot.
func (c *conn) refresh(pool virt.StoragePool) error {
	c.creating.Lock()
	defer c.creating.Unlock()
	err := c.rpc.StoragePoolRefresh(pool, 0)
	if hasCode(err, virt.ErrInternalError) {
		// libvirt returns this code while another client is creating a volume. Keep only the text, so that the error is not a
		// Refusal and the caller retries.
		return fmt.Errorf("refresh the pool %s: %s", pool.Name, err.Error())
	}
	return err
}

func (c *conn) Volume(ctx context.Context, pool, name string) (hypervisor.Volume, error) {
	return query(ctx, c, func() (hypervisor.Volume, error) {
		handle, err := c.lookUpVolume(pool, name)
		if err != nil {
			return hypervisor.Volume{}, err
		}
		return c.describeVolume(handle)
	})
}

func (c *conn) Volumes(ctx context.Context, pool, prefix string) ([]hypervisor.Volume, error) {
	return query(ctx, c, func() ([]hypervisor.Volume, error) {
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
			volume, err := c.describeVolume(handle)
			if hasCode(err, virt.ErrNoStorageVol) {
				continue // the volume was deleted after it was listed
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
	return query(ctx, c, func() (string, error) {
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
				Path:   base.Key, // in a file-based pool, a volume's key is its path
				Format: &libvirtxml.StorageVolumeTargetFormat{Type: string(volume.BackingFormat)},
			}
		}
		text, err := out.Marshal()
		if err != nil {
			return "", err
		}
		c.creating.RLock()
		defer c.creating.RUnlock()
		created, err := c.rpc.StorageVolCreateXML(handle, text, 0)
		return created.Key, err
	})
}

func (c *conn) Upload(ctx context.Context, pool, name string, content io.Reader) error {
	grant, err := descriptors.Take(ctx, descriptors.Transfers, hypervisor.DescriptorsPerDial)
	if err != nil {
		return err
	}
	defer grant.Release()
	return c.stream(ctx, pool, name, func(dedicated *conn, handle virt.StorageVol) error {
		return dedicated.rpc.StorageVolUpload(handle, uploadSource{content, dedicated.end}, 0, 0, 0)
	})
}

func (c *conn) Download(ctx context.Context, pool, name string, offset, length int64) ([]byte, error) {
	// Reserve the file descriptors first, and the c.downloads semaphore second. An image fetch calls Download while it
	// already holds descriptors. In the opposite order, another call could hold the semaphore while waiting for the
	// fetch's descriptors, and the two would deadlock.
	grant, err := descriptors.Take(ctx, descriptors.Transfers, hypervisor.DescriptorsPerDial)
	if err != nil {
		return nil, err
	}
	defer grant.Release()
	if err := c.acquire(ctx, c.downloads); err != nil {
		return nil, err
	}
	defer c.downloads.release()
	var content bytes.Buffer
	if err := c.stream(ctx, pool, name, func(dedicated *conn, handle virt.StorageVol) error {
		if offset < 0 {
			_, _, size, err := dedicated.rpc.StorageVolGetInfoFlags(handle, uint32(virt.StorageVolGetPhysical))
			if err != nil {
				return err
			}
			offset = max(0, int64(size)+offset)
		}
		return dedicated.rpc.StorageVolDownload(handle, &content, uint64(offset), uint64(length), 0)
	}); err != nil {
		return nil, err // the abandoned goroutine may still write to content
	}
	return content.Bytes(), nil
}

// stream runs an upload or a download on a new connection. A transfer blocks every other call on its connection, and
// closing the connection is the only reliable way to abort a transfer.
func (c *conn) stream(ctx context.Context, pool, name string, transfer func(*conn, virt.StorageVol) error) error {
	handle, err := query(ctx, c, func() (virt.StorageVol, error) { return c.lookUpVolume(pool, name) })
	if err != nil {
		return err
	}
	dedicated, err := open(ctx, c.to, c.timeout)
	if err != nil {
		return err
	}
	defer dedicated.Close()
	defer context.AfterFunc(c.life, func() { dedicated.end(context.Cause(c.life)) })()
	return dedicated.await(ctx, func() error { return transfer(dedicated, handle) })
}

// uploadChunk is the number of bytes that an upload collects before it sends a packet. Without this buffering, a slow
// source would produce many tiny packets, which are slow through SSH.
const uploadChunk = 256 << 10

// uploadSource reads content in chunks of at least uploadChunk bytes. If a read fails, uploadSource aborts the connection
// with the read error as the cause.
type uploadSource struct {
	content io.Reader
	abort   context.CancelCauseFunc
}

func (s uploadSource) Read(p []byte) (n int, err error) {
	for err == nil && n < min(len(p), uploadChunk) {
		var more int
		more, err = s.content.Read(p[n:])
		n += more
	}
	if err != nil && !errors.Is(err, io.EOF) {
		s.abort(err)
	}
	return n, err
}

// Locked detects QEMU's lock by resizing the volume by zero bytes. libvirt runs qemu-img for the resize, and qemu-img
// fails if another process holds QEMU's write lock.
func (c *conn) Locked(ctx context.Context, pool, name string) (bool, error) {
	return query(ctx, c, func() (bool, error) {
		handle, err := c.lookUpVolume(pool, name)
		if err != nil {
			return false, err
		}
		err = c.rpc.StorageVolResize(handle, 0, virt.StorageVolResizeDelta)
		return err != nil && strings.Contains(err.Error(), `"write" lock`), ignoreRefusal(err)
	})
}

// GrowVolume passes no flags. libvirt then allocates nothing, and refuses to shrink the volume.
func (c *conn) GrowVolume(ctx context.Context, pool, name string, capacity uint64) error {
	return c.do(ctx, func() error {
		handle, err := c.lookUpVolume(pool, name)
		if err != nil {
			return err
		}
		return c.rpc.StorageVolResize(handle, capacity, 0)
	})
}

func (c *conn) DeleteVolume(ctx context.Context, pool, name string) error {
	return c.do(ctx, func() error {
		handle, err := c.lookUpVolume(pool, name)
		if err != nil {
			return err
		}
		return c.rpc.StorageVolDelete(handle, 0)
	})
}

// pool looks up a storage pool. It returns a *hypervisor.Refusal if the pool is missing or not file-based.
func (c *conn) pool(name string) (handle virt.StoragePool, pool libvirtxml.StoragePool, err error) {
	handle, err = c.rpc.StoragePoolLookupByName(name)
	if hasCode(err, virt.ErrNoStoragePool) {
		err = &hypervisor.Refusal{Message: fmt.Sprintf(
			"there is no storage pool %q; create it with virsh pool-define-as, pool-start and pool-autostart", name)}
	}
	if err != nil {
		return handle, pool, err
	}
	if pool, err = c.poolXML(handle); err != nil {
		return handle, pool, err
	}
	if !slices.Contains(filePools, pool.Type) {
		err = &hypervisor.Refusal{Message: fmt.Sprintf(
			"storage pool %q has the type %s, which cannot hold qcow2 overlays; use a pool of type dir, fs or netfs",
			name, pool.Type)}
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

func (c *conn) lookUpVolume(pool, name string) (virt.StorageVol, error) {
	handle, _, err := c.pool(pool)
	if err != nil {
		return virt.StorageVol{}, err
	}
	return c.rpc.StorageVolLookupByName(handle, name)
}

// dropStaleVolume makes libvirt forget a volume whose file was deleted outside libvirt, by refreshing the volume's
// pool. Until then, the volume's name cannot be reused. If the pool is busy, the refresh fails, and the next lookup of
// the volume tries again.
func (c *conn) dropStaleVolume(volume virt.StorageVol) {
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

func (c *conn) describeVolume(handle virt.StorageVol) (hypervisor.Volume, error) {
	in, err := c.volumeXML(handle)
	if hasCode(err, virt.ErrNoStorageVol) {
		c.dropStaleVolume(handle)
	}
	if err != nil {
		return hypervisor.Volume{}, err
	}
	target := orZero(in.Target)
	volume := hypervisor.Volume{
		Name: in.Name, Path: target.Path,
		Format: hypervisor.Format(orZero(target.Format).Type), Capacity: orZero(in.Capacity).Value,
	}
	if base := in.BackingStore; base != nil {
		volume.Backing, volume.BackingFormat = path.Base(base.Path), hypervisor.Format(orZero(base.Format).Type)
	}
	return volume, nil
}
