package task

import (
	"fmt"
	"maps"
)

// maxNoteBytes bounds the keys and values of one work's notes together, since every task message carries them.
const maxNoteBytes = 1 << 10

// Notes are short texts that the coordinator keeps for a worker. They are never changed in place, so they can be shared.
type Notes map[string]string

// With returns a copy of the notes in which the given keys have the given values.
func (n Notes) With(more Notes) (Notes, error) {
	merged := Notes{}
	maps.Copy(merged, n)
	maps.Copy(merged, more)
	size := 0
	for key, value := range merged {
		size += len(key) + len(value)
	}
	if size > maxNoteBytes {
		return nil, fmt.Errorf("the notes on this work would take %d bytes, and the limit is %d", size, maxNoteBytes)
	}
	return merged, nil
}
