package image

import (
	"bytes"
	"encoding/binary"
)

// The first sector of a raw disk: four entries for partitions, and a signature. A disk with GPT has these too.
const (
	mbrEntries    = 446
	mbrEntrySize  = 16
	bootSignature = "\x55\xaa"
)

// A GPT header is in the disk's second block, and gives the number of the last block, where a copy of it lies.
const (
	gptMagic     = "EFI PART"
	gptLastBlock = 32
)

var le = binary.LittleEndian

// partitionedSize returns how many bytes a raw disk must have for its partition table, or 0 if that lists nothing.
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
		case status != 0 && status != 0x80: // these bytes are boot code
			return 0
		case kind != 0:
			size = max(size, (uint64(first)+uint64(sectors))*sector)
		}
	}
	return size
}
