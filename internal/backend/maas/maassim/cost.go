package maassim

import (
	"net/http"
	"time"
)

// The processor time that requests take on a real MAAS 3.4. Writes were not measured, so a write is charged only for
// the machine record in its response.
const (
	processes   = 4
	requestCost = 30 * time.Millisecond
	recordsCost = 110 * time.Millisecond // charged once if the response has any machine records
	recordCost  = 40 * time.Millisecond
	eventCost   = 100 * time.Microsecond
)

// Load is the work that MAAS has done for its clients.
type Load struct {
	// Lists counts the queries for machines. Records counts the machine records in all responses, including the
	// responses to writes.
	Lists, Records int
	Events         int
}

// Load returns the load so far.
func (s *MAAS) Load() Load {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.load
}

func (l Load) costSince(before Load) time.Duration {
	cost := requestCost + time.Duration(l.Events-before.Events)*eventCost
	if records := l.Records - before.Records; records > 0 {
		cost += recordsCost + time.Duration(records)*recordCost
	}
	return cost
}

// process handles a request, with the configured delays. The response shows the state at the time when a server process
// took the request, not at the time when the response is sent.
func (s *MAAS) process(r *http.Request, handle func(*http.Request) response) response {
	s.mu.Lock()
	delay := s.delay
	s.mu.Unlock()
	s.sleep(r, delay)
	if !s.cfg.RealisticLatency {
		a, _ := s.handleLocked(r, handle)
		return a
	}
	s.busy <- struct{}{}
	defer func() { <-s.busy }()
	a, cost := s.handleLocked(r, handle)
	s.sleep(r, cost)
	return a
}

func (s *MAAS) sleep(r *http.Request, d time.Duration) {
	if d > 0 {
		select {
		case <-s.cfg.Clock.After(d):
		case <-r.Context().Done():
		}
	}
}
