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

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// store uploads an image and makes its receipt. If the place has the same bytes already, the receipt is for those.
func (f *Fetcher) store(ctx context.Context, p Place, source *source, version string) (i Image, isNew bool, err error) {
	upload := p.newName(extension(source.format))
	f.uploading.Store(upload, true)
	defer f.uploading.Delete(upload)
	if i, err = p.upload(ctx, upload, source); err != nil {
		return i, false, err
	}
	stored, err := p.stored(ctx)
	if err != nil {
		return i, false, err
	}
	same := slices.DeleteFunc(stored, func(other Image) bool { return other.Build != i.Build })
	if len(same) > 0 {
		_ = p.Conn.DeleteVolume(ctx, p.Pool, upload) // else it is left to sweep
		i = same[0]
	}
	if slices.ContainsFunc(same, func(other Image) bool { return other.version == version }) {
		return i, false, nil
	}
	_, err = p.Conn.CreateVolume(ctx, p.Pool, hypervisor.Volume{
		Name:   p.newName("." + i.Build + "-" + version + receiptSuffix),
		Format: hypervisor.Qcow2, Capacity: i.Size, Backing: i.Volume, BackingFormat: i.Format,
	})
	if hypervisor.Refused(err) {
		_ = p.Conn.DeleteVolume(ctx, p.Pool, upload) // likewise
	}
	return i, i.Volume == upload, err
}

func (p Place) newName(suffix string) string {
	return p.prefix() + strings.ToLower(rand.Text()[:10]) + suffix
}

// upload writes an image to a new volume, which it deletes again unless the image is whole.
func (p Place) upload(ctx context.Context, name string, source *source) (Image, error) {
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

// sweep deletes the receipts of uploads that are gone, and the uploads that nothing depends on, not even a receipt.
// It spares an upload that is under way, which may be to another hypervisor that shares the pool.
func (f *Fetcher) sweep(ctx context.Context, p Place) error {
	volumes, err := p.Conn.Volumes(ctx, p.Pool, p.prefix())
	if err != nil {
		return err
	}
	unused := map[string]bool{}
	for _, volume := range volumes {
		_, isReceipt := readReceipt(volume)
		if _, underWay := f.uploading.Load(volume.Name); !underWay && (!isReceipt || !has(volumes, volume.Backing)) {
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
