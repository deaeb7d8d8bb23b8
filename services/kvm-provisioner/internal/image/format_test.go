package image

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// smallImages returns a qcow2 file with one cluster of data, and a raw disk with one partition.
func smallImages() [][]byte {
	qcow2, raw := make([]byte, 4*sector), make([]byte, 4*sector)
	copy(qcow2, qcow2Magic)
	be.PutUint32(qcow2[qcow2Version:], 3)
	be.PutUint32(qcow2[qcow2ClusterBits:], minClusterBits)
	be.PutUint64(qcow2[qcow2Size:], sector)
	be.PutUint32(qcow2[qcow2L1Entries:], 1)
	be.PutUint64(qcow2[qcow2L1Offset:], sector)
	be.PutUint64(qcow2[sector:], 2*sector)
	be.PutUint64(qcow2[2*sector:], 3*sector)
	copy(raw[mbrEntries:], []byte{4: 0x83, 8: 1, 12: 3})
	copy(raw[sector-len(bootSignature):], bootSignature)
	return [][]byte{qcow2, raw}
}

func checkFile(t testing.TB, file []byte) error {
	read := 0
	return rangeReader(func(offset, length uint64) ([]byte, error) {
		require.LessOrEqual(t, length, uint64(8*maxL1Entries), "the file decides how much memory is taken")
		require.True(t, length > 0 && offset <= math.MaxInt64-length, "neither HTTP nor libvirt can ask for this range")
		rest := file[min(offset, uint64(len(file))):]
		data := slices.Clip(rest[:min(length, uint64(len(rest)))])
		read += len(data)
		require.LessOrEqual(t, read, 4*len(file), "at most the head, the L1 table, the L2 tables and one cluster are read")
		return data, nil
	}).checkComplete()
}

func TestADamagedImageIsAcceptedOrUnusable(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	tables := []int{0, 16, 32, qcow2Features, mbrEntries, sector, 2 * sector}
	for _, whole := range smallImages() {
		require.NoError(t, checkFile(t, whole))
		for length := range whole {
			require.True(t, isUnusable(checkFile(t, whole[:length:length])), "cut at %d", length)
		}
		for range 20_000 {
			file := slices.Clone(whole)
			for range 1 + random.IntN(6) {
				file[tables[random.IntN(len(tables))]+random.IntN(16)] ^= 1 << random.IntN(8)
			}
			if err := checkFile(t, file); err != nil {
				require.True(t, isUnusable(err), "%v", err)
			}
		}
	}
}

func TestTablesThatQEMUWouldRefuseAreUnusable(t *testing.T) {
	for name, damage := range map[string]func(file []byte){
		"a version from the future":    func(file []byte) { be.PutUint32(file[qcow2Version:], 4) },
		"a size that no table can map": func(file []byte) { be.PutUint64(file[qcow2Size:], math.MaxUint64) },
		"an L2 table between clusters": func(file []byte) { be.PutUint32(file[qcow2ClusterBits:], 11) },
		"one L2 table in every L1 entry": func(file []byte) {
			be.PutUint32(file[qcow2L1Entries:], sector/8)
			copy(file[sector:], bytes.Repeat(file[sector:sector+8], sector/8))
		},
	} {
		file := slices.Concat(smallImages()[0], make([]byte, 4*sector))
		damage(file)
		assert.ErrorContains(t, checkFile(t, file), "qemu-img check", name)
	}
}
