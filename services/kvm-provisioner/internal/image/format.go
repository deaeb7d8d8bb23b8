package image

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

const (
	sector = 512
	// headSize is enough bytes for a qcow2 header, or for the partition table of a disk with blocks of up to 4KiB.
	headSize = 4096 + sector
)

// Unusable is the error for a URL that does not serve a usable image. Retrying will not help.
type Unusable string

func (u Unusable) Error() string { return string(u) }

func truncatedError(needs uint64) error {
	return Unusable(fmt.Sprintf(
		"the file is truncated: its qcow2 or partition tables need at least %d bytes; replace the file on the server", needs))
}

// source is an image that is being read for an upload. It keeps the image's first bytes, and counts the bytes read.
type source struct {
	content   io.Reader
	head      []byte
	format    hypervisor.Format
	bytesRead uint64
}

// inspect detects an image's format from its first sector. It rejects a file that is not a disk, such as a login page.
func inspect(content io.Reader) (*source, error) {
	buffered := bufio.NewReaderSize(content, headSize)
	head, err := buffered.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	format, err := formatOf(head)
	return &source{content: buffered, head: bytes.Clone(head), format: format}, err
}

func formatOf(head []byte) (hypervisor.Format, error) {
	switch {
	case len(head) < sector: // too short to be a disk
	case bytes.HasPrefix(head, []byte(qcow2Magic)):
		return hypervisor.Qcow2, parseQcow2(head).validate()
	case bytes.HasSuffix(head[:sector], []byte(bootSignature)):
		return hypervisor.Raw, nil
	}
	return "", Unusable("the file is neither qcow2 nor a raw disk with a partition table; if it is compressed, unpack it")
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.content.Read(p)
	s.bytesRead += uint64(n)
	return n, err
}

// diskSize returns the size of the disk as a guest sees it. Call it only after the source has been read to its end.
func (s *source) diskSize() uint64 {
	if s.format == hypervisor.Qcow2 {
		return parseQcow2(s.head).size
	}
	return s.bytesRead
}

// hasKnownLength reports whether the image's own tables give its length, so that checkComplete can detect truncation.
func (s *source) hasKnownLength() bool {
	return s.format == hypervisor.Qcow2 || partitionedSize(s.head) > 0
}

// rangeReader reads a range of bytes from an image. It returns fewer bytes if the image ends within the range.
type rangeReader func(offset, length uint64) ([]byte, error)

// checkComplete returns Unusable if an image ends before the data that its qcow2 or partition tables refer to.
func (f rangeReader) checkComplete() error {
	head, err := f(0, headSize)
	if err != nil {
		return err
	}
	format, err := formatOf(head)
	if err != nil {
		return err
	}
	if format == hypervisor.Qcow2 {
		return parseQcow2(head).checkComplete(f)
	}
	return f.checkLength(partitionedSize(head))
}

// readFull reads a range, and returns Unusable if the image ends within the range.
func (f rangeReader) readFull(offset, length uint64) ([]byte, error) {
	if length == 0 {
		return nil, nil
	}
	data, err := f(offset, length)
	if err == nil && uint64(len(data)) < length {
		err = truncatedError(offset + length)
	}
	return data, err
}

// checkLength returns Unusable if the image is shorter than size.
func (f rangeReader) checkLength(size uint64) error {
	if size == 0 {
		return nil
	}
	_, err := f.readFull(size-1, 1)
	return err
}
