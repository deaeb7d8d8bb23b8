package embedded

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"

	"github.com/google/renameio/v2"

	"github.com/muster-fleet/muster/internal/wire/store"
)

const checkpointFile = "checkpoint.json"

// checkpoint says what a store held at most a second before its process ended. It is kept outside NATS, since a stream
// that has vanished or has lost its end looks whole from within.
type checkpoint struct {
	// Ends gives the last sequence of each stream. Every message up to there had been synced.
	Ends map[string]uint64 `json:"ends"`
	// Blocks lists the full blocks of each stream but the log, whose marks tell a purge from a loss.
	Blocks map[string][]int `json:"blocks,omitempty"`
	// Note is a copy of store.json.
	Note []byte `json:"note"`
	// Damage is what has been lost and not yet repaired. It is written before any file is mended, and reported to the
	// services at every start.
	Damage []store.Damage `json:"damage,omitempty"`
	// Kept names the directories that hold the files of that damage.
	Kept []string `json:"kept,omitempty"`
}

// sealed is the checkpoint's file.
type sealed struct {
	State json.RawMessage `json:"state"`
	Sum   uint32          `json:"sum"`
}

var errBadCheckpoint = errors.New("its checksum is wrong")

// readCheckpoint returns an empty checkpoint for a store that has none.
func (s Store) readCheckpoint() (c checkpoint, _ error) {
	data, err := os.ReadFile(s.path(checkpointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, fmt.Errorf("open the store %s: %w", s, err)
	}
	var file sealed
	whole := json.Unmarshal(data, &file) == nil && crc32.ChecksumIEEE(file.State) == file.Sum
	if !whole || json.Unmarshal(file.State, &c) != nil {
		return checkpoint{}, errBadCheckpoint
	}
	return c, nil
}

// writeCheckpoint leaves a file alone that says the same already. A draft gets none, since its streams may be replaced.
func (s Store) writeCheckpoint(c checkpoint) error {
	state, _ := json.Marshal(c) // plain values
	data, _ := json.Marshal(sealed{state, crc32.ChecksumIEEE(state)})
	if old, _ := os.ReadFile(s.path(checkpointFile)); bytes.Equal(old, data) || s.isDraft() {
		return nil
	}
	return s.writeFile(checkpointFile, data)
}

// writeFile replaces a file of the store in one step that outlasts a power cut.
func (s Store) writeFile(name string, data []byte) error {
	if err := renameio.WriteFile(s.path(name), data, 0o600, renameio.WithTempDir(string(s))); err != nil {
		return err
	}
	return syncFile(string(s))
}
