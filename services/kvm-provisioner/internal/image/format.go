package image

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/muster-fleet/muster/internal/hypervisor"
)

const sector = 512

// The qcow2 header: its magic, the offsets of its fields, and the feature bit for an external data file.
const (
	qcow2Magic        = "QFI\xfb"
	qcow2Version      = 4
	qcow2BackingFile  = 8
	qcow2Size         = 24
	qcow2Features     = 72
	qcow2ExternalData = 1 << 2
)

// bootSignature ends the first sector of a disk that has a partition table, be it MBR or GPT.
const bootSignature = "\x55\xaa"

// Unusable says that a URL gives no image that muster can use, and that asking again will not help.
type Unusable string

func (u Unusable) Error() string { return string(u) }

// source is an image on its way to a hypervisor.
type source struct {
	content  io.Reader
	format   hypervisor.Format
	declared uint64
	read     uint64
}

// inspect tells an image's format from its first sector, and turns away what is no disk, such as a login page.
func inspect(content io.Reader) (*source, error) {
	buffered := bufio.NewReader(content)
	head, err := buffered.Peek(sector)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch whole := len(head) == sector; {
	case whole && bytes.HasPrefix(head, []byte(qcow2Magic)):
		be := binary.BigEndian
		external := be.Uint32(head[qcow2Version:]) >= 3 && be.Uint64(head[qcow2Features:])&qcow2ExternalData != 0
		if external || be.Uint64(head[qcow2BackingFile:]) != 0 {
			// QEMU would open that file on the hypervisor, and show it to the guest.
			return nil, Unusable("it depends on another file; flatten it with qemu-img convert")
		}
		return &source{content: buffered, format: hypervisor.Qcow2, declared: be.Uint64(head[qcow2Size:])}, nil
	case whole && bytes.HasSuffix(head, []byte(bootSignature)):
		return &source{content: buffered, format: hypervisor.Raw}, nil
	}
	return nil, Unusable("it is neither qcow2 nor a raw disk with a partition table; if it is compressed, unpack it")
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.content.Read(p)
	s.read += uint64(n)
	return n, err
}

// diskSize is known once the source has been read to its end.
func (s *source) diskSize() uint64 {
	if s.format == hypervisor.Qcow2 {
		return s.declared
	}
	return s.read
}
