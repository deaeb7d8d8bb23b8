// Package image puts a disk image on a hypervisor once, for all its VMs to share.
//
// libvirt does not tell a broken upload from a whole one. So each upload goes to a volume of its own, and only when it
// is whole is a receipt made: an empty overlay of it. Every name has a random part. So a worker that was paused, or
// another hypervisor that shares the pool, can store a second copy but cannot spoil the first.
//
// A URL may serve another file tomorrow, so a receipt's name says which file it is for:
//
//	muster-image.<place>.<random>.<build>-<version>.complete
//
// The place is a hash of the URL and the checksum, the build is a hash of the file, and the version is a hash of
// the HTTP headers by which the server tells one file from the next.
package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// What names are made of. They are stored on hypervisors, and must never change.
const (
	namePrefix    = "muster-image."
	receiptSuffix = ".complete"
	buildDigits   = 16
	// noVersion is the version of a file whose server gives it none.
	noVersion = "none"
)

// Image is a whole disk image in a storage pool.
type Image struct {
	Volume string
	Format hypervisor.Format
	// Size is that of the disk, as a guest sees it.
	Size uint64
	// Build is the same for the same bytes, on every hypervisor.
	Build   string
	version string
}

// Place is where an image is wanted.
type Place struct {
	Conn hypervisor.Conn
	Pool string
	URL  string
	// Checksum is empty, or sha256: or sha512: and the digits in lower case.
	Checksum string
}

func (p Place) prefix() string {
	sum := sha256.Sum256([]byte(strings.TrimSpace(p.URL + " " + p.Checksum)))
	return fmt.Sprintf("%s%x.", namePrefix, sum[:12])
}

// Build returns the build that the checksum asks for, or "" if there is no checksum.
func (p Place) Build() string {
	_, digits, _ := strings.Cut(p.Checksum, ":")
	return digits[:min(len(digits), buildDigits)]
}

// readReceipt returns the image that a volume is the receipt of. A receipt of the first format names no build.
func readReceipt(volume hypervisor.Volume) (i Image, isReceipt bool) {
	rest, isReceipt := strings.CutSuffix(volume.Name, receiptSuffix)
	i = Image{Volume: volume.Backing, Format: volume.BackingFormat, Size: volume.Capacity}
	if build, version, found := strings.Cut(path.Ext(rest), "-"); found {
		i.Build, i.version = build[1:], version
	}
	return i, isReceipt
}

// IsUploadWithoutExtension tells that a volume is an image with a receipt of the first format. Such a receipt says
// that the upload ended, but not that the file on the server was whole.
func IsUploadWithoutExtension(volume string) bool {
	return strings.HasPrefix(volume, namePrefix) && strings.Count(volume, ".") == 2
}

// extension is one that AppArmor lets virt-aa-helper read in any directory. That helper writes a guest's rules, and
// leaves out a backing file that it cannot read. Older profiles list .img, but not .raw.
func extension(format hypervisor.Format) string {
	if format == hypervisor.Raw {
		return ".img"
	}
	return ".qcow2"
}

// stored returns the images of this place that have a receipt and have not been deleted.
func (p Place) stored(ctx context.Context) (images []Image, err error) {
	volumes, err := p.Conn.Volumes(ctx, p.Pool, p.prefix())
	for _, volume := range volumes {
		if i, isReceipt := readReceipt(volume); isReceipt && has(volumes, i.Volume) {
			images = append(images, i)
		}
	}
	slices.SortFunc(images, func(a, b Image) int { return strings.Compare(a.Volume, b.Volume) })
	return images, err
}

func has(volumes []hypervisor.Volume, name string) bool {
	return slices.ContainsFunc(volumes, func(v hypervisor.Volume) bool { return v.Name == name })
}

// Gave tells whether a volume is an upload of this image: from its URL, or with its checksum from any URL.
func (p Place) Gave(ctx context.Context, upload string) (bool, error) {
	if strings.HasPrefix(upload, p.prefix()) {
		return true, nil
	}
	place, _, found := strings.Cut(strings.TrimPrefix(upload, namePrefix), ".")
	if p.Checksum == "" || !found {
		return false, nil
	}
	volumes, err := p.Conn.Volumes(ctx, p.Pool, namePrefix+place+".")
	return slices.ContainsFunc(volumes, func(volume hypervisor.Volume) bool {
		i, isReceipt := readReceipt(volume)
		return isReceipt && i.Volume == upload && i.Build == p.Build()
	}), err
}

// checkWhole reads an upload back, and returns Unusable if it is cut off.
func (p Place) checkWhole(ctx context.Context, upload string) error {
	return file(func(offset, length uint64) ([]byte, error) {
		return p.Conn.Download(ctx, p.Pool, upload, int64(offset), int64(length))
	}).checkWhole()
}

func isUnusable(err error) bool { return errors.As(err, new(Unusable)) }
