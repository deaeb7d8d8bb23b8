package maassim

import (
	"net/http"
	"time"
)

// What requests cost a real MAAS 3.4 in processor time. A write, which was not measured, is charged as the reading of
// the record that it answers with.
const (
	processes   = 4
	requestCost = 30 * time.Millisecond
	recordsCost = 110 * time.Millisecond // for an answer that holds any machine at all
	recordCost  = 40 * time.Millisecond
	eventCost   = 100 * time.Microsecond
)

// Load is the work that MAAS has done for its clients.
type Load struct {
	// Lists counts the queries for machines. Records counts the machines in all answers, those to writes included.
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

// process answers a request in the time that it takes. The answer shows how things were when its turn came.
func (s *MAAS) process(r *http.Request, handle func(*http.Request) answer) answer {
	s.mu.Lock()
	delay := s.delay
	s.mu.Unlock()
	s.sleep(r, delay)
	if !s.cfg.Costly {
		a, _ := s.decide(r, handle)
		return a
	}
	s.busy <- struct{}{}
	defer func() { <-s.busy }()
	a, cost := s.decide(r, handle)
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
