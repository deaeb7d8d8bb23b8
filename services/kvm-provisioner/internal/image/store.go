package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/hypervisor"
)

// store uploads an image and makes its receipt. If the place has the same bytes already, the receipt is for those,
// and the upload is left to sweep.
func (p Place) store(ctx context.Context, source *source, version string) (i Image, isNew bool, err error) {
	if i, err = p.upload(ctx, source); err != nil {
		return i, false, err
	}
	upload := i.Volume
	stored, err := p.stored(ctx)
	if err != nil {
		return i, false, err
	}
	if same := slices.IndexFunc(stored, func(other Image) bool { return other.Build == i.Build }); same >= 0 {
		i = stored[same]
	}
	i.version = version
	if err := p.dropVoidReceipt(ctx, p.receipt(i)); err != nil {
		return i, false, err
	}
	_, err = p.Conn.CreateVolume(ctx, p.Pool, hypervisor.Volume{
		Name: p.receipt(i), Format: hypervisor.Qcow2, Capacity: i.Size, Backing: i.Volume, BackingFormat: i.Format,
	})
	if hypervisor.Refused(err) {
		_ = p.Conn.DeleteVolume(ctx, p.Pool, upload) // else it is left to sweep
	}
	if errors.Is(err, hypervisor.ErrExists) {
		return i, false, nil
	}
	return i, i.Volume == upload, err
}

// upload writes an image to a new volume, which it deletes again unless the image is whole.
func (p Place) upload(ctx context.Context, source *source) (Image, error) {
	name := p.prefix() + strings.ToLower(rand.Text()[:10]) + extension(source.format)
	if _, err := p.Conn.CreateVolume(ctx, p.Pool, hypervisor.Volume{Name: name, Format: hypervisor.Raw}); err != nil {
		return Image{}, err
	}
	hash := sha256.New()
	err := p.Conn.Upload(ctx, p.Pool, name, io.TeeReader(source, hash))
	if err == nil {
		err = p.checkWhole(ctx, name)
	}
	if err != nil {
		_ = p.Conn.DeleteVolume(ctx, p.Pool, name) // else it is left to sweep
		return Image{}, err
	}
	build := cmp.Or(p.Build(), fmt.Sprintf("%x", hash.Sum(nil))[:buildDigits])
	return Image{Volume: name, Format: source.format, Size: source.diskSize(), Build: build}, nil
}

// dropVoidReceipt deletes a receipt if someone has deleted its image.
func (p Place) dropVoidReceipt(ctx context.Context, name string) error {
	receipt, err := p.Conn.Volume(ctx, p.Pool, name)
	if err != nil {
		return hypervisor.UnlessMissing(err)
	}
	if _, err := p.Conn.Volume(ctx, p.Pool, receipt.Backing); !errors.Is(err, hypervisor.ErrNotFound) {
		return err
	}
	return hypervisor.UnlessMissing(p.Conn.DeleteVolume(ctx, p.Pool, name))
}

// sweep deletes the uploads of this place that nothing depends on, not even a receipt. It is only safe once there is
// a receipt, since until then any of them may be about to get it.
func (p Place) sweep(ctx context.Context) error {
	volumes, err := p.Conn.Volumes(ctx, p.Pool, p.prefix())
	if err != nil {
		return err
	}
	unused := map[string]bool{}
	for _, volume := range volumes {
		if !strings.HasSuffix(volume.Name, receiptSuffix) {
			unused[volume.Name] = true
		}
	}
	for _, volume := range volumes {
		delete(unused, volume.Backing)
	}
	if len(unused) == 0 {
		return nil
	}
	uses, err := p.Conn.Uses(ctx)
	if err != nil {
		return err
	}
	for _, use := range uses {
		if use.Unreadable {
			return fmt.Errorf("%s may be an overlay of one, and libvirt cannot read it", use.File)
		}
		delete(unused, path.Base(use.File))
	}
	for name := range unused {
		err = errors.Join(err, hypervisor.UnlessMissing(p.Conn.DeleteVolume(ctx, p.Pool, name)))
	}
	return err
}
