package image

import (
	"bytes"
	"compress/flate"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
)

// FuzzImage reads a file in both ways: as a stream on its way to a hypervisor, and by ranges to see that it is whole.
func FuzzImage(f *testing.F) {
	for _, file := range slices.Concat(smallImages(), rarerImages()) {
		require.NoError(f, checkFile(f, file))
		f.Add(file, uint16(1))
	}
	f.Fuzz(func(t *testing.T, file []byte, cut uint16) {
		var err error
		fuzztest.Quickly(t, func() { err = checkFile(t, file) })
		source, streamErr := inspect(bytes.NewReader(file))
		if err != nil {
			require.True(t, isUnusable(err), "%v", err)
			require.True(t, streamErr == nil || streamErr.Error() == err.Error(), "%v, but by ranges: %v", streamErr, err)
			// Cutting a file cannot mend it, unless the cut removes a GPT header, and leaves a valid MBR.
			if streamErr != nil || len(file) >= headSize+int(cut) || source.format != hypervisor.Raw {
				require.Error(t, checkFile(t, file[:max(0, len(file)-int(cut))]))
			}
			return
		}
		require.NoError(t, streamErr)
		require.LessOrEqual(t, source.diskSize(), uint64(math.MaxInt64), "libvirt's sizes are signed")
	})
}

// rarerImages returns qcow2 files with a deflated cluster, a zstd cluster, subclusters and two L2 tables, and GPT disks
// with both block sizes.
func rarerImages() (files [][]byte) {
	var deflated bytes.Buffer
	w, _ := flate.NewWriter(&deflated, flate.BestSpeed)
	_, _ = w.Write(make([]byte, sector))
	_ = w.Close()
	for _, features := range []uint64{0, qcow2NotDeflate} {
		file := slices.Concat(smallImages()[0][:3*sector], deflated.Bytes())
		be.PutUint64(file[qcow2Features:], features)
		be.PutUint64(file[2*sector:], entryCompressed|3*sector)
		files = append(files, file)
	}

	subclusters := smallImages()[0]
	be.PutUint64(subclusters[qcow2Features:], qcow2ExtendedL2)
	be.PutUint64(subclusters[2*sector+8:], 0xff)

	twoTables := slices.Concat(smallImages()[0], make([]byte, sector))
	be.PutUint64(twoTables[qcow2Size:], 128*sector)
	be.PutUint32(twoTables[qcow2L1Entries:], 2)
	be.PutUint64(twoTables[sector+8:], 4*sector)

	for _, block := range []int{sector, 4096} {
		file := slices.Concat(smallImages()[1][:sector], make([]byte, 2*block-sector))
		copy(file[block:], gptMagic)
		le.PutUint64(file[block+gptLastBlock:], 1)
		files = append(files, file)
	}
	return append(files, subclusters, twoTables)
}
