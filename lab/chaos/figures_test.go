package chaos_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// figures counts the faults that all storms have injected, and collects the times that they measured.
type figures struct {
	mu    sync.Mutex
	dealt map[string]int
	times map[string][]time.Duration
}

func (f *figures) count(blow string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dealt == nil {
		f.dealt = map[string]int{}
	}
	f.dealt[blow]++
}

func (f *figures) measure(what string, took time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.times == nil {
		f.times = map[string][]time.Duration{}
	}
	f.times[what] = append(f.times[what], took)
}

func (f *figures) blows() (total int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, count := range f.dealt {
		total += count
	}
	return total
}

func (f *figures) String() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var b strings.Builder
	for _, blow := range slices.Sorted(maps.Keys(f.dealt)) {
		fmt.Fprintf(&b, "%4d × %s\n", f.dealt[blow], blow)
	}
	for _, what := range slices.Sorted(maps.Keys(f.times)) {
		times := slices.Sorted(slices.Values(f.times[what]))
		fmt.Fprintf(&b, "%s: median %.1f s, longest %.1f s of %d\n",
			what, times[len(times)/2].Seconds(), times[len(times)-1].Seconds(), len(times))
	}
	return b.String()
}
