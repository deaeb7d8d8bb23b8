package disk_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// corrupt damages one file of a store, or deletes a stream, and returns a description of the damage. Two seeds in three
// pick a message block, because those carry most of the risk. The log's blocks are picked more often than others.
func corrupt(t *testing.T, store string, seed uint64) string {
	random := rand.New(rand.NewPCG(seed, 0))
	var blocks, others []string
	require.NoError(t, fs.WalkDir(os.DirFS(store), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir() || name == "lock" || name == "address":
		case strings.Contains(name, "MUSTER_LOG/msgs") && strings.HasSuffix(name, ".blk"):
			blocks = append(blocks, name, name, name, name)
		case strings.HasSuffix(name, ".blk"):
			blocks = append(blocks, name)
		case name == "store.json" || name == "checkpoint.json":
			others = append(others, name, name, name)
		default:
			others = append(others, name)
		}
		return err
	}))
	names := [][]string{blocks, blocks, others}[random.IntN(3)]
	name := names[random.IntN(len(names))]
	path := filepath.Join(store, name)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	name = strings.TrimPrefix(name, "jetstream/MUSTER/streams/")

	kind, at := random.IntN(10), int(random.Float64()*float64(len(data)))
	stream, _, inStream := strings.Cut(name, "/")
	var did string
	switch {
	case kind == 0 && inStream && random.IntN(2) == 0:
		require.NoError(t, os.RemoveAll(filepath.Join(store, "jetstream/MUSTER/streams", stream)))
		return "deleted " + stream
	case kind == 0 || len(data) == 0:
		require.NoError(t, os.Remove(path))
		return "deleted " + name
	case kind <= 2:
		did, data = fmt.Sprintf("cut %s at byte %d of %d", name, at, len(data)), data[:at]
	case kind <= 4:
		end := min(len(data), at+[]int{8, 512, 4096}[random.IntN(3)])
		did = fmt.Sprintf("zeroed bytes %d to %d of %s", at, end, name)
		clear(data[at:end])
	default:
		bit := random.IntN(8)
		did = fmt.Sprintf("flipped bit %d of byte %d of %s", bit, at, name)
		data[at] ^= 1 << bit
	}
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return did
}
