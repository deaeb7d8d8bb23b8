package image

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"io"
	"math/bits"
)

// The magic number of a qcow2 header, and the offsets of the header's fields.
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

// The bit masks for an entry of an L1 or L2 table.
const (
	entryReadsAsZero = 1 << 0
	entryOffset      = 1<<56 - 1<<9
	entryCompressed  = 1 << 62
)

// QEMU refuses to open an image that exceeds these limits.
const (
	minClusterBits = 9
	maxClusterBits = 21
	maxL1Entries   = 4 << 20
)

var be = binary.BigEndian

// qcow2 is the parsed header of a qcow2 image. The header points to the L1 table, which lists the L2 tables. The L2
// tables list the clusters that hold the disk's data.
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
		// QEMU would open the other file on the hypervisor, and expose its content to the guest.
		return Unusable("the qcow2 file depends on another file; flatten it with qemu-img convert")
	case q.version < 2 || q.version > 3 || q.clusterBits < minClusterBits || q.clusterBits > maxClusterBits ||
		q.l1Entries > maxL1Entries || q.l1Offset > entryOffset || q.size > maxL1Entries*q.l2Entries()*q.clusterSize():
		return Unusable("the file's qcow2 header is not valid; check the file with qemu-img check")
	}
	return nil
}

func (q qcow2) clusterSize() uint64 { return 1 << q.clusterBits }

// l2Entries returns the number of entries in an L2 table, which fills one cluster.
func (q qcow2) l2Entries() uint64 {
	if q.features&qcow2ExtendedL2 != 0 {
		return q.clusterSize() / 16
	}
	return q.clusterSize() / 8
}

// extent is the part of the file that holds one cluster of the disk.
type extent struct {
	start, end uint64
	compressed bool
}

// checkComplete reads the L1 and L2 tables, and checks that the file contains the cluster with the highest offset. QEMU
// does not make this check, and reads zeros past the end of a truncated file.
func (q qcow2) checkComplete(f rangeReader) error {
	l1, err := f.readFull(q.l1Offset, 8*uint64(q.l1Entries))
	if err != nil {
		return err
	}
	entries, entrySize := q.l2Entries(), q.clusterSize()/q.l2Entries()
	seen := map[uint64]bool{}
	var last extent
	for i := range uint64(q.l1Entries) {
		offset := be.Uint64(l1[8*i:]) & entryOffset
		if offset == 0 {
			continue
		}
		if seen[offset] || offset%q.clusterSize() != 0 { // with tables that overlap, a small file could take days to read
			return Unusable("the file's qcow2 tables are not valid; check the file with qemu-img check")
		}
		seen[offset] = true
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

// extent decodes the L2 entry for a position on the disk. It returns the zero extent if the file stores no data for
// that position.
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
	if q.features&qcow2ExtendedL2 != 0 { // the entry has one allocation bit for each of 32 subclusters
		length = length / 32 * uint64(bits.Len32(be.Uint32(entry[12:])))
	}
	if word&entryOffset == 0 || word&entryReadsAsZero != 0 || length == 0 {
		return extent{}
	}
	return extent{start: word & entryOffset, end: word&entryOffset + min(length, q.size-position)}
}

// checkExtent returns Unusable if the file ends before the extent does. The file may end within the last sector of a
// compressed cluster, because only some tools pad that sector.
func (q qcow2) checkExtent(f rangeReader, e extent) error {
	if !e.compressed {
		return f.checkLength(e.end)
	}
	if q.features&qcow2NotDeflate != 0 {
		return f.checkLength(max(e.start, e.end-sector) + 1)
	}
	data, err := f(e.start, e.end-e.start)
	if err != nil {
		return err
	}
	if _, err := io.CopyN(io.Discard, flate.NewReader(bytes.NewReader(data)), int64(q.clusterSize())); err != nil {
		return truncatedError(e.end)
	}
	return nil
}
