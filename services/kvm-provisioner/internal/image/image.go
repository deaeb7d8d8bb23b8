// Package image copies a disk image to a hypervisor once, so that all the hypervisor's VMs can use it as a backing
// file.
//
// libvirt cannot distinguish an interrupted upload from a complete upload. Each upload therefore goes to a new volume.
// Once the upload is complete, muster creates a receipt, which is an empty overlay of that volume. Only an upload with
// a receipt is used for new VMs.
//
// Every volume name has a random part, so one upload can never overwrite another. At worst the pool gets a second copy
// of an image, for example from a paused worker that resumes, or from another hypervisor that shares the pool.
//
// The file behind a URL can change, so a receipt's name records which file was uploaded:
//
//	muster-image.<source>.<random>.<build>-<version>.complete
//
// In that name:
//   - <source> is a hash of the URL and the plan's checksum.
//   - <build> is a hash of the file's content.
//   - <version> is a hash of the HTTP headers, such as ETag, that change when the file changes.
//
// An upload made by an earlier version of muster is called a legacy upload. Its name has no file extension, and its
// receipt records no build or version.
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

// The parts of volume names. They are stored on hypervisors, and must never change.
const (
	namePrefix    = "muster-image."
	receiptSuffix = ".complete"
	buildDigits   = 16
	// noVersion is the version of a file whose HTTP headers cannot reveal a change.
	noVersion = "none"
)

// Image is a complete disk image in a storage pool.
type Image struct {
	Volume string
	Format hypervisor.Format
	// Size is the size of the disk as a guest sees it, in bytes.
	Size uint64
	// Build is a hash of the file's content, so the same file has the same Build on every hypervisor.
	Build   string
	version string
}

// Placement names an image, and the storage pool in which the image is needed.
type Placement struct {
	Conn hypervisor.Conn
	Pool string
	URL  string
	// Checksum is empty, or "sha256:" or "sha512:" followed by lower-case hexadecimal digits.
	Checksum string
}

// prefix returns the name prefix that all of this image's volumes share.
func (p Placement) prefix() string {
	sum := sha256.Sum256([]byte(strings.TrimSpace(p.URL + " " + p.Checksum)))
	return fmt.Sprintf("%s%x.", namePrefix, sum[:12])
}

// Build returns the content hash (Image.Build) that an image with this checksum has, or "" if there is no checksum.
func (p Placement) Build() string {
	_, digits, _ := strings.Cut(p.Checksum, ":")
	return digits[:min(len(digits), buildDigits)]
}

// readReceipt reports whether a volume is a receipt, which is an empty overlay that records a finished upload. If so,
// it also returns the uploaded image. A receipt from an earlier version of muster gives no build or version.
func readReceipt(volume hypervisor.Volume) (i Image, isReceipt bool) {
	rest, isReceipt := strings.CutSuffix(volume.Name, receiptSuffix)
	i = Image{Volume: volume.Backing, Format: volume.BackingFormat, Size: volume.Capacity}
	if build, version, found := strings.Cut(path.Ext(rest), "-"); found {
		i.Build, i.version = build[1:], version
	}
	return i, isReceipt
}

// IsLegacyUpload reports whether a volume is an image that an earlier version of muster uploaded. Those versions
// checked that the upload finished, but not that the file on the server was complete.
func IsLegacyUpload(volume string) bool {
	return strings.HasPrefix(volume, namePrefix) && strings.Count(volume, ".") == 2
}

// extension returns the file extension for an upload. The extension matters to virt-aa-helper, the program that writes
// a guest's AppArmor rules. virt-aa-helper leaves out any backing file that it cannot read, and AppArmor lets it read
// files with these extensions in any directory. Raw images get .img, because older AppArmor profiles do not list .raw.
func extension(format hypervisor.Format) string {
	if format == hypervisor.Raw {
		return ".img"
	}
	return ".qcow2"
}

// stored returns the finished uploads of this image that still exist in the pool, sorted by name.
func (p Placement) stored(ctx context.Context) (images []Image, err error) {
	volumes, err := p.Conn.Volumes(ctx, p.Pool, p.prefix())
	for _, volume := range volumes {
		if i, isReceipt := readReceipt(volume); isReceipt && hasVolume(volumes, i.Volume) {
			images = append(images, i)
		}
	}
	slices.SortFunc(images, func(a, b Image) int { return strings.Compare(a.Volume, b.Volume) })
	return images, err
}

func hasVolume(volumes []hypervisor.Volume, name string) bool {
	return slices.ContainsFunc(volumes, func(v hypervisor.Volume) bool { return v.Name == name })
}

// Matches reports whether a volume is an upload of this image. An upload matches if it was made for the same URL and
// checksum, or if it came from any URL and its content has this checksum.
func (p Placement) Matches(ctx context.Context, upload string) (bool, error) {
	if strings.HasPrefix(upload, p.prefix()) {
		return true, nil
	}
	sourceHash, _, found := strings.Cut(strings.TrimPrefix(upload, namePrefix), ".")
	if p.Checksum == "" || !found {
		return false, nil
	}
	volumes, err := p.Conn.Volumes(ctx, p.Pool, namePrefix+sourceHash+".")
	return slices.ContainsFunc(volumes, func(volume hypervisor.Volume) bool {
		i, isReceipt := readReceipt(volume)
		return isReceipt && i.Volume == upload && i.Build == p.Build()
	}), err
}

// checkComplete reads parts of an upload back from the hypervisor, and returns Unusable if the upload is truncated.
func (p Placement) checkComplete(ctx context.Context, upload string) error {
	return rangeReader(func(offset, length uint64) ([]byte, error) {
		return p.Conn.Download(ctx, p.Pool, upload, int64(offset), int64(length))
	}).checkComplete()
}

func isUnusable(err error) bool { return errors.As(err, new(Unusable)) }
