package task

import (
	"fmt"
	"maps"
)

// maxNoteBytes limits the total size of the notes for one stage and target. Every task message carries those notes.
const maxNoteBytes = 1 << 10

// Notes are short texts that the coordinator stores for a worker; see worker.Task.Remember. A Notes map is never
// modified, so it is safe to share.
type Notes map[string]string

// With returns a copy of n with the entries of more added. It returns an error if the result is too large.
func (n Notes) With(more Notes) (Notes, error) {
	merged := Notes{}
	maps.Copy(merged, n)
	maps.Copy(merged, more)
	size := 0
	for key, value := range merged {
		size += len(key) + len(value)
	}
	if size > maxNoteBytes {
		return nil, fmt.Errorf("the notes for this stage and target would take %d bytes, and the limit is %d", size, maxNoteBytes)
	}
	return merged, nil
}
