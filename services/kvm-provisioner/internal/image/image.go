// Package image puts a disk image on a hypervisor once, for all its VMs to share.
//
// Nothing tells a broken upload from a whole one. So each upload goes to a volume of its own, and only when it is whole
// is a receipt made: an empty overlay of it, with a name that depends on the URL and the checksum alone.
// Making a volume is atomic, so of several uploads exactly one gets the receipt, and a worker that was paused can
// spoil no image that is in use.
package image

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/muster-fleet/muster/internal/hypervisor"
)

// Image is a whole disk image in a storage pool.
type Image struct {
	Volume string
	Format hypervisor.Format
	// Size is that of the disk, as a guest sees it.
	Size uint64
}

// Place is where an image is wanted.
type Place struct {
	Volumes hypervisor.Volumes
	Pool    string
	URL     string
	// Checksum is empty, or sha256: or sha512: and the digits in lower case.
	Checksum string
}

func (p Place) prefix() string {
	sum := sha256.Sum256([]byte(strings.TrimSpace(p.URL + " " + p.Checksum)))
	return fmt.Sprintf("muster-image.%x.", sum[:12])
}

func (p Place) receipt() string { return p.prefix() + "complete" }

// Gave tells whether a volume is an upload of this image.
func (p Place) Gave(volume string) bool { return strings.HasPrefix(volume, p.prefix()) }

// Find returns the image, or hypervisor.ErrNotFound if it has yet to be fetched.
func (p Place) Find(ctx context.Context) (Image, error) {
	receipt, err := p.Volumes.Volume(ctx, p.Pool, p.receipt())
	if err != nil {
		return Image{}, err
	}
	if _, err := p.Volumes.Volume(ctx, p.Pool, receipt.Backing); err != nil {
		return Image{}, err
	}
	return Image{Volume: receipt.Backing, Format: receipt.BackingFormat, Size: receipt.Capacity}, nil
}

// store uploads an image and makes its receipt.
func (p Place) store(ctx context.Context, content io.Reader) error {
	source, err := inspect(content)
	if err != nil {
		return err
	}
	if err := p.dropVoidReceipt(ctx); err != nil {
		return err
	}
	name := p.prefix() + strings.ToLower(rand.Text()[:10])
	if _, err := p.Volumes.CreateVolume(ctx, p.Pool, hypervisor.Volume{Name: name, Format: hypervisor.Raw}); err != nil {
		return err
	}
	if err := p.Volumes.Upload(ctx, p.Pool, name, source); err != nil {
		_ = p.Volumes.DeleteVolume(ctx, p.Pool, name) // else it is left to sweep
		return err
	}
	_, err = p.Volumes.CreateVolume(ctx, p.Pool, hypervisor.Volume{
		Name: p.receipt(), Format: hypervisor.Qcow2, Capacity: source.diskSize(), Backing: name, BackingFormat: source.format,
	})
	if hypervisor.Refused(err) {
		_ = p.Volumes.DeleteVolume(ctx, p.Pool, name) // likewise
	}
	if errors.Is(err, hypervisor.ErrExists) {
		return nil
	}
	return err
}

// dropVoidReceipt deletes the receipt of an image that someone has deleted.
func (p Place) dropVoidReceipt(ctx context.Context) error {
	receipt, err := p.Volumes.Volume(ctx, p.Pool, p.receipt())
	if err != nil {
		return hypervisor.UnlessMissing(err)
	}
	if _, err := p.Volumes.Volume(ctx, p.Pool, receipt.Backing); !errors.Is(err, hypervisor.ErrNotFound) {
		return err
	}
	return hypervisor.UnlessMissing(p.Volumes.DeleteVolume(ctx, p.Pool, receipt.Name))
}

// sweep deletes the uploads of this URL that no volume is an overlay of. It is only safe once there is a receipt,
// since until then any of them may be about to get it.
func (p Place) sweep(ctx context.Context) error {
	volumes, err := p.Volumes.Volumes(ctx, p.Pool, "")
	if err != nil {
		return err
	}
	keep := map[string]bool{p.receipt(): true}
	for _, volume := range volumes {
		keep[volume.Backing] = true
	}
	for _, volume := range volumes {
		if p.Gave(volume.Name) && !keep[volume.Name] {
			err = errors.Join(err, hypervisor.UnlessMissing(p.Volumes.DeleteVolume(ctx, p.Pool, volume.Name)))
		}
	}
	return err
}
