// Package heap fits the garbage collector's pace to the size of the heap.
//
// By default, Go collects garbage when the heap has doubled. A small run would then collect eight times in a tenth of a
// second. A large run's heap is mostly the run's state and NATS's caches, which last, so doubling it wastes much memory to
// save little time.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Between two collections, a large heap may grow by baseRoom bytes plus sharePercent of its live size. A smaller heap may
// double, and the smallest may grow by minRoom bytes.
const (
	baseRoom     = 64 << 20
	sharePercent = 25
	minRoom      = 16 << 20
	// Go lets no heap be smaller than this, multiplied by the percentage.
	smallestHeap = 4 << 20
)

// Pace applies that rule after each collection. It does nothing if the environment sets GOGC.
func Pace() {
	if os.Getenv("GOGC") == "" {
		adjust(100)
	}
}

// adjust changes the collector's percentage from its current value, and arranges to be called after the next collection.
func adjust(current int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	wanted := percent(live[0].Value.Uint64())
	if wanted != current {
		debug.SetGCPercent(wanted)
	}
	runtime.AddCleanup(new(*byte), adjust, wanted)
}

// percent returns the value of GOGC for a heap with that many live bytes.
func percent(live uint64) int {
	live = max(live, smallestHeap)
	room := max(min(baseRoom+live*sharePercent/100, live), minRoom)
	return int(100 * room / live)
}
