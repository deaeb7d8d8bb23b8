package seed

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
)

// The block layout of the ISO 9660 file system. The standard leaves the first 16 blocks unused.
const (
	blockSize = 2048

	primaryBlock     = 16
	terminatorBlock  = 17
	littlePathsBlock = 18
	bigPathsBlock    = 19
	rootBlock        = 20 // the root directory; each nested directory takes the next block
)

// minSize is the size of the smallest disk that iso writes. BusyBox fails to find the label of a smaller disk, because
// it also tries to read the offsets at which other file systems keep their labels.
const minSize = 128 << 10

const (
	flagDirectory = 2
	self, parent  = "\x00", "\x01"
)

type file struct{ name, content string }

// iso builds an ISO 9660 image that holds a few files in one directory. dirs is the path of that directory, and files
// must be sorted by name. iso works entirely in memory. Existing ISO libraries are not used because they write to a
// temporary directory, where a killed worker would leave the VM's secrets behind.
func iso(label string, dirs []string, files []file) []byte {
	image := make([]byte, (rootBlock+len(dirs)+1)*blockSize)
	var entries []byte
	for _, f := range files {
		name := strings.ToUpper(f.name)
		if !strings.Contains(name, ".") {
			name += "." // Linux shows USER-DATA.;1 as user-data
		}
		entries = append(entries, record(name+";1", len(image)/blockSize, len(f.content), 0)...)
		image = append(image, f.content...)
		image = append(image, make([]byte, blockSize-len(image)%blockSize)...)
	}
	image = append(image, make([]byte, max(0, minSize-len(image)))...)
	for depth := len(dirs); depth >= 0; depth-- {
		block := rootBlock + depth
		up := max(rootBlock, block-1)
		copy(image[block*blockSize:], slices.Concat(subdirectory(self, block), subdirectory(parent, up), entries))
		if depth > 0 {
			entries = subdirectory(dirs[depth-1], block)
		}
	}
	paths := pathTable(binary.LittleEndian, dirs)
	copy(image[primaryBlock*blockSize:], primaryDescriptor(label, len(image)/blockSize, len(paths)))
	copy(image[terminatorBlock*blockSize:], "\xffCD001\x01")
	copy(image[littlePathsBlock*blockSize:], paths)
	copy(image[bigPathsBlock*blockSize:], pathTable(binary.BigEndian, dirs))
	return image
}

func primaryDescriptor(label string, blocks, pathsSize int) []byte {
	d := make([]byte, blockSize)
	copy(d, "\x01CD001\x01")
	copy(d[8:], bytes.Repeat([]byte(" "), 64)) // the names of the system and the volume
	copy(d[40:], label)
	copy(d[80:], both32(blocks))
	copy(d[120:], slices.Concat(both16(1), both16(1), both16(blockSize))) // volume 1 of 1
	copy(d[132:], both32(pathsSize))
	binary.LittleEndian.PutUint32(d[140:], littlePathsBlock)
	binary.BigEndian.PutUint32(d[148:], bigPathsBlock)
	copy(d[156:], subdirectory(self, rootBlock))
	copy(d[190:], bytes.Repeat([]byte(" "), 623))            // the publisher and the other text fields
	copy(d[813:], strings.Repeat("0000000000000000\x00", 4)) // four dates, all unset
	d[881] = 1                                               // the version of the directory records
	return d
}

// pathTable encodes the list of directories. The parent of each directory is the previous entry, and the root is its
// own parent.
func pathTable(order binary.AppendByteOrder, dirs []string) (table []byte) {
	for depth, name := range append([]string{self}, dirs...) {
		table = order.AppendUint32(append(table, byte(len(name)), 0), uint32(rootBlock+depth))
		table = append(order.AppendUint16(table, uint16(max(1, depth))), strings.ToUpper(name)...)
		table = append(table, make([]byte, len(table)%2)...)
	}
	return table
}

func subdirectory(name string, block int) []byte {
	return record(strings.ToUpper(name), block, blockSize, flagDirectory)
}

// record encodes a directory record, padded to an even length.
func record(name string, block, size int, flags byte) []byte {
	epoch := []byte{70, 1, 1, 0, 0, 0, 0}
	r := slices.Concat([]byte{0, 0}, both32(block), both32(size), epoch, []byte{flags, 0, 0}, both16(1))
	r = append(append(r, byte(len(name))), name...)
	r = append(r, make([]byte, len(r)%2)...)
	r[0] = byte(len(r))
	return r
}

// both32 and both16 encode a number twice, as ISO 9660 requires: first little-endian, then big-endian.
func both32(n int) []byte {
	return binary.BigEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(n)), uint32(n))
}

func both16(n uint16) []byte {
	return binary.BigEndian.AppendUint16(binary.LittleEndian.AppendUint16(nil, n), n)
}
