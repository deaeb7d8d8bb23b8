// Package soak_test repeats runs of every kind on one set of services, and fails if any service's use of resources
// grows. NATS, libvirtd and Kubernetes' API server are real. MAAS and Salt are simulated in the test's process.
//
// Each service runs in its own process, with GOGC=25 so that its live heap can be read. Every 30 s there are eight runs,
// which succeed, lose a machine, are retried, time out or are cancelled. The dashboard is polled, and `retain` is one
// minute.
//
// After a warm-up, each gauge's lowest reading in the first third is compared with its lowest in the last third. The test
// fails if a service gains 256 KiB of live heap, 4 MiB of resident memory, 8 goroutines or 4 descriptors. It also fails
// if consumers pile up, or stored messages other than events and the history.
package soak_test

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var duration = flag.Duration("for", 0, "how long to soak")

const (
	// pace is the time between rounds. It keeps the whole soak to about a tenth of a core.
	pace = 30 * time.Second
	// minDuration is the shortest soak allowed. Its first third is a warm-up, which must outlast the two minutes for which
	// the services cache some data.
	minDuration = 9 * time.Minute
)

func TestNothingGrowsOverRepeatedRuns(t *testing.T) {
	if *duration == 0 {
		t.Skip("it runs only with -for; see `make soak`")
	}
	require.GreaterOrEqual(t, *duration, minDuration, "a soak this short is all warm-up")
	s := startSite(t)
	ctx, stop := context.WithCancel(t.Context())
	var browser sync.WaitGroup
	browser.Go(func() { s.browse(ctx) })
	defer browser.Wait()
	defer stop()

	h := &history{readings: map[gauge][]float64{}}
	began, warmUp, rounds := time.Now(), min(*duration/3, 10*time.Minute), 0
	for ; time.Since(began) < *duration; rounds++ {
		next := time.After(pace)
		s.round(rounds)
		if t.Failed() {
			return
		}
		t.Logf("%s: round %d is done", time.Since(began).Round(time.Second), rounds+1)
		<-next
		if time.Since(began) > warmUp {
			s.measure(h)
		}
	}

	var table strings.Builder
	for _, g := range h.gauges {
		readings := h.readings[g]
		require.GreaterOrEqual(t, len(readings), 9, "too few readings of %s's %s", g.owner, g.what)
		early, late := floors(readings)
		fmt.Fprintf(&table, "%-20s %-16s %8.0f %8.0f %+8.0f\n", g.owner, g.what, early, late, late-early)
		assert.LessOrEqual(t, late-early, g.allowedGrowth, "%s grows in %s: %.0f", g.owner, g.what, readings)
	}
	t.Logf("%d runs. The floors after %s of warm-up, and at the end:\n%s", rounds*runsPerRound, warmUp, &table)
}
