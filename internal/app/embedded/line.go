package embedded

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/muster-fleet/muster/pkg/api"
)

// Line says which runs a store's own run is a retry of. It repeats what the store's log says, so that the retries of a
// run can be found without opening every store. A run never names its successor, so any store may be deleted.
type Line struct {
	Started time.Time `json:"started,omitzero"`
	// Earlier holds the time at which each of those runs started, by id. An id alone may have been used again.
	Earlier map[string]time.Time `json:"earlier,omitempty"`
}

// LineOf returns the line of one of the runs that a store holds.
func LineOf(id string, runs []api.Report) Line {
	byID := map[string]api.Report{}
	for _, run := range runs {
		byID[run.Run] = run
	}
	line := Line{Started: byID[id].Started, Earlier: map[string]time.Time{}}
	for range runs {
		earlier, found := byID[byID[id].RetryOf]
		if !found {
			break
		}
		id, line.Earlier[earlier.Run] = earlier.Run, earlier.Started
	}
	return line
}

// SetLine notes the line of the store's run.
func (s Store) SetLine(line Line) error {
	data, _ := json.Marshal(line) // plain values
	if err := renameio.WriteFile(s.path("line.json"), data, 0o600); err != nil {
		return fmt.Errorf("write to the store %s: %w", s, err)
	}
	return nil
}

// Lines holds the line of each run that has a store, by id.
type Lines map[string]Line

// ReadLines returns the lines that the stores have noted. It also lists the stores that have noted none, and that are
// new enough to hold a retry of a run that started at the given time.
func ReadLines(data string, since time.Time) (lines Lines, unnoted []string) {
	const clockError = 24 * time.Hour
	lines = Lines{}
	for id, made := range madeAt(data) {
		var line Line
		text, err := os.ReadFile(RunStore(data, id).path("line.json"))
		if err == nil && json.Unmarshal(text, &line) == nil {
			lines[id] = line
		} else if made.After(since.Add(-clockError)) {
			unnoted = append(unnoted, id)
		}
	}
	return lines, unnoted
}

// After returns the retries that lead from a run to the newest run of its line, in that order. Where the line has
// forked, it takes the branch whose last run started last.
func (lines Lines) After(run *api.Report) []string {
	later, retried := map[string]bool{}, map[string]bool{}
	for id, line := range lines {
		if started, found := line.Earlier[run.Run]; found && started.Equal(run.Started) {
			later[id] = true
			for earlier := range line.Earlier {
				retried[earlier] = true
			}
		}
	}
	ids := slices.Sorted(maps.Keys(later))
	ends := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return retried[id] })
	if len(ends) == 0 {
		return nil
	}
	newest := slices.MaxFunc(ends, func(a, b string) int { return lines[a].Started.Compare(lines[b].Started) })
	ids = slices.DeleteFunc(ids, func(id string) bool { return id != newest && lines[newest].Earlier[id].IsZero() })
	slices.SortFunc(ids, func(a, b string) int { return cmp.Compare(len(lines[a].Earlier), len(lines[b].Earlier)) })
	return ids
}
