// Package heap keeps a process with a large heap from using twice the memory that it needs.
//
// By default, Go collects garbage when the heap has doubled. That suits a small heap. A large run's heap is mostly the
// run's state and NATS's caches, which last, so there it wastes much memory to save little time.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Between two collections, the heap may grow by minRoom bytes plus sharePercent of its live size. It at most doubles.
const (
	minRoom      = 48 << 20
	sharePercent = 35
)

// Limit applies that rule after each collection. It does nothing if the environment sets GOGC.
func Limit() {
	if os.Getenv("GOGC") == "" {
		adjust(100)
	}
}

// adjust sets the collector's percentage, which is current so far, and arranges to be called after the next collection.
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
	return int(min(sharePercent+100*minRoom/max(live, 1), 100))
}
