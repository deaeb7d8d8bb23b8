package sshlab

import (
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// The events that a host records by itself.
const (
	Boot     = "boot"     // before its SSH server starts, also at the first boot
	Shutdown = "shutdown" // just before it goes down
	Healthy  = "healthy"  // before it answers a health check
)

// Record is one event, as a host reported it.
type Record struct{ Host, BootID, Event string }

// Journal holds the records of all hosts in one sequence. A host waits until its record is stored, so the sequence is the
// order in which things happened, whatever the hosts' clocks say.
type Journal struct {
	t       testing.TB
	port    int
	mu      sync.Mutex
	records []Record
}

func startJournal(t testing.TB) *Journal {
	listener, err := net.Listen("tcp4", ":0") // only the lab's hosts can reach the test's network namespace
	require.NoError(t, err)
	j := &Journal{t: t, port: listener.Addr().(*net.TCPAddr).Port}
	server := &http.Server{Handler: http.HandlerFunc(j.add)}
	go func() { _ = server.Serve(listener) }() // it ends at Close
	t.Cleanup(func() {
		_ = server.Close()
		if t.Failed() {
			t.Logf("the hosts recorded: %v", j.Records())
		}
	})
	return j
}

func (j *Journal) add(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	fields := strings.SplitN(string(body), " ", 3)
	if err != nil || len(fields) != 3 {
		http.Error(w, "expected HOST BOOT_ID EVENT", http.StatusBadRequest)
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.records = append(j.records, Record{fields[0], fields[1], fields[2]})
}

// Records returns every record so far, oldest first.
func (j *Journal) Records() []Record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.records)
}

// Count returns how often a host has recorded an event.
func (j *Journal) Count(host, event string) (count int) {
	for _, r := range j.Records() {
		if r.Host == host && r.Event == event {
			count++
		}
	}
	return count
}

// Await waits until a host has recorded an event at least so many times.
func (j *Journal) Await(host, event string, times int) {
	j.t.Helper()
	recorded := func() bool { return j.Count(host, event) >= times }
	require.Eventually(j.t, recorded, waitTimeout, pollInterval, "%s did not record %q %d times", host, event, times)
}
