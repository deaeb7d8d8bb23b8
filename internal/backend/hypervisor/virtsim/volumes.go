package virtsim

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

const poolDir = "/var/lib/libvirt/images/"

type volume struct {
	hypervisor.Volume
	// head is the uploaded content without its trailing zeros. Dropping the zeros saves memory, because they make up most
	// of a cloud-init disk. size is the full length, including the zeros.
	head []byte
	size int
}

func (v *volume) read() []byte { return slices.Concat(v.head, make([]byte, v.size-len(v.head))) }

func (v *volume) write(data []byte) {
	data = append(data, v.read()[min(len(data), v.size):]...)
	v.head, v.size = bytes.Clone(bytes.TrimRight(data, "\x00")), len(data)
}

// Uploaded returns the content of a volume on a hypervisor, or nil if there is no such volume.
func (s *Sim) Uploaded(host, name string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.host(host).volumes[name]; v != nil {
		return v.read()
	}
	return nil
}

func (c *conn) Refresh(ctx context.Context, pool string) error {
	return c.inPool(ctx, pool, func() error { return nil })
}

func (c *conn) Volume(ctx context.Context, pool, name string) (out hypervisor.Volume, err error) {
	err = c.withVolume(ctx, pool, name, func(v *volume) { out = v.Volume })
	return out, err
}

func (c *conn) Volumes(ctx context.Context, pool, prefix string) (out []hypervisor.Volume, err error) {
	err = c.inPool(ctx, pool, func() error {
		for _, v := range c.host.volumes {
			if strings.HasPrefix(v.Name, prefix) {
				out = append(out, v.Volume)
			}
		}
		return nil
	})
	return out, err
}

func (c *conn) CreateVolume(ctx context.Context, pool string, v hypervisor.Volume) (path string, err error) {
	err = c.inPool(ctx, pool, func() error {
		switch {
		case v.Backing != "" && c.host.volumes[v.Backing] == nil:
			return fmt.Errorf("%w: volume %s", hypervisor.ErrNotFound, v.Backing)
		case c.host.volumes[v.Name] != nil:
			return fmt.Errorf("%w: volume %s", hypervisor.ErrExists, v.Name)
		case strings.Contains(v.Name, "/"):
			return refuse("volume name '%s' cannot contain '/'", v.Name)
		}
		v.Path = poolDir + v.Name
		c.host.volumes[v.Name], path = &volume{Volume: v}, v.Path
		return nil
	})
	return path, err
}

func (c *conn) Upload(ctx context.Context, pool, name string, content io.Reader) error {
	if _, err := c.Volume(ctx, pool, name); err != nil {
		return err
	}
	data, readErr := io.ReadAll(content)
	if err := c.withVolume(ctx, pool, name, func(v *volume) { v.write(data) }); err != nil {
		return err
	}
	return readErr
}

func (c *conn) Download(ctx context.Context, pool, name string, offset, length int64) (content []byte, err error) {
	err = c.withVolume(ctx, pool, name, func(v *volume) {
		size := int64(v.size)
		if offset < 0 {
			offset = max(0, size+offset)
		}
		content = v.read()[min(offset, size):min(offset+length, size)]
	})
	return content, err
}

func (c *conn) FileUses(ctx context.Context) (uses []hypervisor.FileUse, err error) {
	err = c.call(ctx, func() error {
		for _, d := range c.host.domains {
			for _, disk := range d.Disks {
				uses = append(uses, hypervisor.FileUse{File: disk.Path, Domain: d.Name})
			}
		}
		for _, v := range c.host.volumes {
			if v.Backing != "" {
				uses = append(uses, hypervisor.FileUse{File: poolDir + v.Backing, Overlay: v.Path})
			}
		}
		return nil
	})
	return uses, err
}

func (c *conn) Locked(ctx context.Context, pool, name string) (locked bool, err error) {
	err = c.withVolume(ctx, pool, name, func(v *volume) { locked = c.host.isOpen(v) })
	return locked, err
}

func (h *host) isOpen(v *volume) bool {
	for _, d := range h.domains {
		attached := slices.ContainsFunc(d.Disks, func(disk hypervisor.Disk) bool { return disk.Path == v.Path })
		if attached && d.status.State != hypervisor.Stopped {
			return true
		}
	}
	return false
}

func (c *conn) GrowVolume(ctx context.Context, pool, name string, capacity uint64) error {
	var refusal error
	err := c.withVolume(ctx, pool, name, func(v *volume) {
		switch {
		case capacity < v.Capacity:
			refusal = refuse("can't shrink capacity below current capacity")
		case v.Format == hypervisor.Qcow2 && c.host.isOpen(v):
			refusal = refuse(`Failed to get "write" lock`)
		default:
			v.Capacity = capacity
		}
	})
	return cmp.Or(err, refusal)
}

func (c *conn) DeleteVolume(ctx context.Context, pool, name string) error {
	return c.withVolume(ctx, pool, name, func(*volume) { delete(c.host.volumes, name) })
}

func (c *conn) withVolume(ctx context.Context, pool, name string, request func(*volume)) error {
	return c.inPool(ctx, pool, func() error {
		v := c.host.volumes[name]
		if v == nil {
			return fmt.Errorf("%w: volume %s", hypervisor.ErrNotFound, name)
		}
		request(v)
		return nil
	})
}

func (c *conn) inPool(ctx context.Context, pool string, request func() error) error {
	return c.call(ctx, func() error {
		if pool != Pool {
			return refuse("there is no storage pool %q", pool)
		}
		return request()
	})
}
