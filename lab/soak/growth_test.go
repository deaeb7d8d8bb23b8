package soak_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

const gogc = 25

// gauge is a measurement that must not grow by more than allowedGrowth. That limit does not depend on the soak's
// length, so a longer soak finds slower leaks.
type gauge struct {
	owner, what   string
	allowedGrowth float64
}

// history holds each gauge's readings, one for each round.
type history struct {
	gauges   []gauge
	readings map[gauge][]float64
}

func (h *history) add(g gauge, value float64) {
	if h.readings[g] == nil {
		h.gauges = append(h.gauges, g)
	}
	h.readings[g] = append(h.readings[g], value)
}

// floors returns the lowest reading in the first third of readings, and the lowest in the last third. Work in progress,
// garbage and idle connections raise single readings, but only a leak raises the lowest.
func floors(readings []float64) (early, late float64) {
	third := len(readings) / 3
	return slices.Min(readings[:third]), slices.Min(readings[len(readings)-third:])
}

func TestALeakLiftsTheFloorAndNoiseDoesNot(t *testing.T) {
	early, late := floors([]float64{10, 30, 12, 50, 9, 11, 90, 10, 70})
	assert.Equal(t, early, late)
	early, late = floors([]float64{10, 31, 12, 53, 14, 15, 96, 17, 78})
	assert.Equal(t, 7.0, late-early)
}

func (s *site) measure(h *history) {
	for _, service := range s.services {
		metrics := s.scrape(service)
		descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", service.PID()))
		require.NoError(s.t, err)
		h.add(gauge{service.name, "live heap, KiB", 256}, metrics("go_memstats_next_gc_bytes")/(1+gogc/100.0)/1024)
		h.add(gauge{service.name, "resident, KiB", 4096}, metrics("process_resident_memory_anon_bytes")/1024)
		h.add(gauge{service.name, "goroutines", 8}, metrics("go_goroutines"))
		h.add(gauge{service.name, "descriptors", 4}, float64(len(descriptors)))
	}

	// Measure what the services leave in NATS. Events and the history are kept longer than the test lasts, so they grow.
	consumers := 0
	streams := s.js.ListStreams(s.t.Context())
	for stream := range streams.Info() {
		consumers += stream.State.Consumers
		switch name, messages := stream.Config.Name, float64(stream.State.Msgs); name {
		case api.StreamEvents, api.StreamHistory:
		case api.StreamLog:
			h.add(gauge{name, "messages", 1500}, messages) // a reading may come just before or just after a purge
		case api.StreamMarks:
			h.add(gauge{name, "messages", 300}, messages)
		default:
			h.add(gauge{name, "messages", 10}, messages)
		}
	}
	require.NoError(s.t, streams.Err())
	h.add(gauge{"NATS", "consumers", 8}, float64(consumers))
}

// scrape returns a function that gives a metric's value.
func (s *site) scrape(service service) func(name string) float64 {
	answer, err := http.Get("http://" + service.metrics + "/metrics")
	require.NoError(s.t, err, service.name)
	defer answer.Body.Close()
	page, err := io.ReadAll(answer.Body)
	require.NoError(s.t, err, service.name)
	return func(name string) float64 {
		_, rest, _ := strings.Cut(string(page), "\n"+name+" ")
		text, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(text, 64)
		require.NoError(s.t, err, "%s of %s", name, service.name)
		return value
	}
}
