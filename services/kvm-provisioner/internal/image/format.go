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
	// headSize holds a qcow2 header, or a partition table on a disk with blocks of up to 4KiB.
	headSize = 4096 + sector
)

// Unusable says that a URL gives no image that muster can use, and that asking again will not help.
type Unusable string

func (u Unusable) Error() string { return string(u) }

func cutOff(needs uint64) error {
	return Unusable(fmt.Sprintf("it is cut off: its own tables need a file of at least %d bytes", needs))
}

// source is an image on its way to a hypervisor.
type source struct {
	content io.Reader
	head    []byte
	format  hypervisor.Format
	read    uint64
}

// inspect tells an image's format from its first sector, and turns away what is no disk, such as a login page.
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
	case len(head) < sector:
	case bytes.HasPrefix(head, []byte(qcow2Magic)):
		return hypervisor.Qcow2, parseQcow2(head).validate()
	case bytes.HasSuffix(head[:sector], []byte(bootSignature)):
		return hypervisor.Raw, nil
	}
	return "", Unusable("it is neither qcow2 nor a raw disk with a partition table; if it is compressed, unpack it")
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.content.Read(p)
	s.read += uint64(n)
	return n, err
}

// diskSize is known once the source has been read to its end.
func (s *source) diskSize() uint64 {
	if s.format == hypervisor.Qcow2 {
		return parseQcow2(s.head).size
	}
	return s.read
}

// tellsItsLength is whether checkWhole can find that this image is cut off.
func (s *source) tellsItsLength() bool {
	return s.format == hypervisor.Qcow2 || partitionedSize(s.head) > 0
}

// file reads a part of an image. It returns fewer bytes where the image ends.
type file func(offset, length uint64) ([]byte, error)

// checkWhole returns Unusable if an image ends before the data that its own tables refer to.
func (f file) checkWhole() error {
	head, err := f(0, headSize)
	if err != nil {
		return err
	}
	switch format, err := formatOf(head); {
	case err != nil:
		return err
	case format == hypervisor.Qcow2:
		return parseQcow2(head).checkWhole(f)
	}
	return f.reaches(partitionedSize(head))
}

func (f file) readFull(offset, length uint64) ([]byte, error) {
	if length == 0 {
		return nil, nil
	}
	data, err := f(offset, length)
	if err == nil && uint64(len(data)) < length {
		err = cutOff(offset + length)
	}
	return data, err
}

func (f file) reaches(size uint64) error {
	if size == 0 {
		return nil
	}
	_, err := f.readFull(size-1, 1)
	return err
}
