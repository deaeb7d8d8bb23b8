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

// store uploads an image, and then creates the receipt volume that records the upload as finished. If the pool already
// has an upload with the same content, store deletes the new upload, and the receipt refers to the existing upload.
func (f *Fetcher) store(ctx context.Context, p Placement, source *source, version string) (i Image, isNew bool, err error) {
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
		_ = p.Conn.DeleteVolume(ctx, p.Pool, upload) // if this fails, deleteUnused cleans up later
		i = same[0]
	}
	if slices.ContainsFunc(same, func(other Image) bool { return other.version == version }) {
		return i, false, nil
	}
	_, err = p.Conn.CreateVolume(ctx, p.Pool, hypervisor.Volume{
		Name:   p.newName("." + i.Build + "-" + version + receiptSuffix),
		Format: hypervisor.Qcow2, Capacity: i.Size, Backing: i.Volume, BackingFormat: i.Format,
	})
	if hypervisor.IsRefusal(err) {
		_ = p.Conn.DeleteVolume(ctx, p.Pool, upload) // if this fails, deleteUnused cleans up later
	}
	return i, i.Volume == upload, err
}

func (p Placement) newName(suffix string) string {
	return p.prefix() + strings.ToLower(rand.Text()[:10]) + suffix
}

// upload writes an image to a new volume. It deletes the volume if the upload fails or the image is truncated.
func (p Placement) upload(ctx context.Context, name string, source *source) (Image, error) {
	if _, err := p.Conn.CreateVolume(ctx, p.Pool, hypervisor.Volume{Name: name, Format: hypervisor.Raw}); err != nil {
		return Image{}, err
	}
	hash := sha256.New()
	err := p.Conn.Upload(ctx, p.Pool, name, io.TeeReader(source, hash))
	if err == nil {
		err = p.checkComplete(ctx, name)
	}
	if err != nil {
		_ = p.Conn.DeleteVolume(ctx, p.Pool, name) // if this fails, deleteUnused cleans up later
		return Image{}, err
	}
	build := cmp.Or(p.Build(), fmt.Sprintf("%x", hash.Sum(nil))[:buildDigits])
	return Image{Volume: name, Format: source.format, Size: source.diskSize(), Build: build}, nil
}

// deleteUnused deletes two kinds of leftover volume for this image. The first is a receipt (the record of a finished
// upload) whose upload no longer exists. The second is an upload that no receipt, overlay or domain uses. Uploads in
// progress are kept, including uploads to another hypervisor that shares the pool.
func (f *Fetcher) deleteUnused(ctx context.Context, p Placement) error {
	volumes, err := p.Conn.Volumes(ctx, p.Pool, p.prefix())
	if err != nil {
		return err
	}
	unused := map[string]bool{}
	for _, volume := range volumes {
		_, isReceipt := readReceipt(volume)
		_, inProgress := f.uploading.Load(volume.Name)
		if !inProgress && (!isReceipt || !hasVolume(volumes, volume.Backing)) {
			unused[volume.Name] = true
		}
	}
	for _, volume := range volumes {
		delete(unused, volume.Backing)
	}
	if len(unused) == 0 {
		return nil
	}
	uses, err := p.Conn.FileUses(ctx)
	if err != nil {
		return err
	}
	for _, use := range uses {
		if use.Unreadable {
			return fmt.Errorf("libvirt cannot read %s, which might be an overlay of an unused upload", use.File)
		}
		delete(unused, path.Base(use.File))
	}
	for name := range unused {
		err = errors.Join(err, hypervisor.IgnoreNotFound(p.Conn.DeleteVolume(ctx, p.Pool, name)))
	}
	return err
}
