package image

import (
	"bytes"
	"encoding/binary"
)

// The layout of the MBR, which is a raw disk's first sector: four partition entries and a signature. A GPT disk also
// has an MBR.
const (
	mbrEntries    = 446
	mbrEntrySize  = 16
	bootSignature = "\x55\xaa"
)

// The GPT header is in the disk's second block. At the offset gptLastBlock it gives the number of the disk's last block,
// which holds the backup header.
const (
	gptMagic     = "EFI PART"
	gptLastBlock = 32
)

var le = binary.LittleEndian

// partitionedSize returns the minimum size in bytes of a raw disk, according to its partition table. It returns 0 if
// there is no table, or the table is empty.
func partitionedSize(head []byte) (size uint64) {
	for _, block := range []int{sector, 4096} {
		if len(head) >= block+sector && bytes.HasPrefix(head[block:], []byte(gptMagic)) {
			return (min(le.Uint64(head[block+gptLastBlock:]), 1<<48) + 1) * uint64(block)
		}
	}
	for i := range 4 {
		entry := head[mbrEntries+i*mbrEntrySize:]
		status, kind, first, sectors := entry[0], entry[4], le.Uint32(entry[8:]), le.Uint32(entry[12:])
		switch {
		case status != 0 && status != 0x80: // the sector holds boot code instead of a partition table
			return 0
		case kind != 0:
			size = max(size, (uint64(first)+uint64(sectors))*sector)
		}
	}
	return size
}
