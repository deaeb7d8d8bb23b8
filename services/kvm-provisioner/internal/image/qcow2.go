package image

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"io"
	"math/bits"
)

// The qcow2 header: its magic, and the offsets of its fields.
const (
	qcow2Magic       = "QFI\xfb"
	qcow2Version     = 4
	qcow2BackingFile = 8
	qcow2ClusterBits = 20
	qcow2Size        = 24
	qcow2L1Entries   = 36
	qcow2L1Offset    = 40
	qcow2Features    = 72
)

// The header's feature bits.
const (
	qcow2ExternalData = 1 << 2
	qcow2NotDeflate   = 1 << 3
	qcow2ExtendedL2   = 1 << 4
)

// The parts of an entry of an L1 or L2 table.
const (
	entryReadsAsZero = 1 << 0
	entryOffset      = 1<<56 - 1<<9
	entryCompressed  = 1 << 62
)

// QEMU opens no image beyond these limits.
const (
	minClusterBits = 9
	maxClusterBits = 21
	maxL1Entries   = 4 << 20
)

var be = binary.BigEndian

// qcow2 is the header of such an image. An L1 table lists the L2 tables, which list the clusters that hold the data.
type qcow2 struct {
	version, clusterBits, l1Entries uint32
	size, l1Offset, features        uint64
	hasBackingFile                  bool
}

func parseQcow2(head []byte) qcow2 {
	q := qcow2{
		version: be.Uint32(head[qcow2Version:]), clusterBits: be.Uint32(head[qcow2ClusterBits:]),
		l1Entries: be.Uint32(head[qcow2L1Entries:]), l1Offset: be.Uint64(head[qcow2L1Offset:]),
		size: be.Uint64(head[qcow2Size:]), hasBackingFile: be.Uint64(head[qcow2BackingFile:]) != 0,
	}
	if q.version >= 3 {
		q.features = be.Uint64(head[qcow2Features:])
	}
	return q
}

func (q qcow2) validate() error {
	switch {
	case q.hasBackingFile || q.features&qcow2ExternalData != 0:
		// QEMU would open that file on the hypervisor, and show it to the guest.
		return Unusable("it depends on another file; flatten it with qemu-img convert")
	case q.version < 2 || q.clusterBits < minClusterBits || q.clusterBits > maxClusterBits ||
		q.l1Entries > maxL1Entries || q.l1Offset > entryOffset:
		return Unusable("its qcow2 header is not valid")
	}
	return nil
}

func (q qcow2) clusterSize() uint64 { return 1 << q.clusterBits }

// extent is the part of the file that holds one cluster of the disk.
type extent struct {
	start, end uint64
	compressed bool
}

// checkWhole reads the tables, and then the data that lies last in the file. QEMU itself would read zeros past the end.
func (q qcow2) checkWhole(f file) error {
	l1, err := f.readFull(q.l1Offset, 8*uint64(q.l1Entries))
	if err != nil {
		return err
	}
	entrySize := uint64(8)
	if q.features&qcow2ExtendedL2 != 0 {
		entrySize = 16
	}
	entries := q.clusterSize() / entrySize
	var last extent
	for i := range uint64(q.l1Entries) {
		offset := be.Uint64(l1[8*i:]) & entryOffset
		if offset == 0 {
			continue
		}
		l2, err := f.readFull(offset, q.clusterSize())
		if err != nil {
			return err
		}
		for j := range entries {
			if e := q.extent(l2[j*entrySize:], (i*entries+j)*q.clusterSize()); e.start > last.start {
				last = e
			}
		}
	}
	return q.checkExtent(f, last)
}

// extent decodes the L2 entry for a position on the disk. It is zero if a guest reads nothing of the file there.
func (q qcow2) extent(entry []byte, position uint64) extent {
	word := be.Uint64(entry)
	if position >= q.size {
		return extent{}
	}
	if word&entryCompressed != 0 {
		offsetBits := 62 - (q.clusterBits - 8)
		start, moreSectors := word&(1<<offsetBits-1), word&(entryCompressed-1)>>offsetBits
		return extent{start: start, end: (start/sector + moreSectors + 1) * sector, compressed: true}
	}
	length := q.clusterSize()
	if q.features&qcow2ExtendedL2 != 0 { // a bit for each of 32 subclusters tells whether it is in the file
		length = length / 32 * uint64(bits.Len32(be.Uint32(entry[12:])))
	}
	if word&entryOffset == 0 || word&entryReadsAsZero != 0 || length == 0 {
		return extent{}
	}
	return extent{start: word & entryOffset, end: word&entryOffset + min(length, q.size-position)}
}

// checkExtent lets a file end within the last sector of a compressed cluster, since only some tools pad that sector.
func (q qcow2) checkExtent(f file, e extent) error {
	if !e.compressed {
		return f.reaches(e.end)
	}
	if q.features&qcow2NotDeflate != 0 {
		return f.reaches(max(e.start, e.end-sector) + 1)
	}
	data, err := f(e.start, e.end-e.start)
	if err != nil {
		return err
	}
	if _, err := io.CopyN(io.Discard, flate.NewReader(bytes.NewReader(data)), int64(q.clusterSize())); err != nil {
		return cutOff(e.end)
	}
	return nil
}
