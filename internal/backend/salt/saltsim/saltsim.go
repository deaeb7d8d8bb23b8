// Package saltsim simulates a Salt master with its minions, behind salt-api's HTTP protocol on loopback.
//
// Every SLS name exists and holds one state, which changes something the first time a minion applies it.
package saltsim

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"hash/fnv"
	"maps"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
)

// Config configures a master. The zero value will do.
type Config struct {
	Clock clockwork.Clock
	// Seed decides how long things take for each minion, whatever the order in which they happen.
	Seed uint64
	// AutoAccept accepts every key that is presented.
	AutoAccept bool
	// Register is the typical time from Boot until the minion presents its key. The default is 20 s.
	Register time.Duration
	// State is the typical time that one state.sls takes. The default is 45 s.
	State time.Duration
}

// Counts is what the master has been asked to do.
type Counts struct {
	// Requests counts all of them, and Logins the successful ones to /login.
	Requests, Logins int
	// Published counts the requests that sent a job, however many minions it went to.
	Published int
	// Applied counts, by minion, the state.sls jobs that it began outside test mode.
	Applied map[string]int
	// Refreshed counts the refreshes of each minion's pillar.
	Refreshed map[string]int
}

// Master is a simulated master. It is safe for concurrent use.
type Master struct {
	URL, Username, Password, EAuth string

	cfg     Config
	server  *http.Server
	serving sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	minions map[string]*minion
	jobs    map[string]*job
	tokens  map[string]bool
	streams map[*stream]bool
	counts  Counts
}

// New starts a master that has no minions.
func New(cfg Config) (*Master, error) {
	if cfg.Clock == nil {
		cfg.Clock = clockwork.NewRealClock()
	}
	cfg.Register, cfg.State = cmp.Or(cfg.Register, 20*time.Second), cmp.Or(cfg.State, 45*time.Second)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the simulated salt-api: %w", err)
	}
	s := &Master{
		URL: "http://" + listener.Addr().String(), Username: "muster", Password: rand.Text(), EAuth: "sharedsecret",
		cfg: cfg, minions: map[string]*minion{}, jobs: map[string]*job{}, tokens: map[string]bool{}, streams: map[*stream]bool{},
		counts: Counts{Applied: map[string]int{}, Refreshed: map[string]int{}},
	}
	s.server = &http.Server{Handler: s.handler(), ReadHeaderTimeout: time.Minute}
	s.serving.Go(func() { _ = s.server.Serve(listener) }) // it ends with Close
	return s, nil
}

// Close stops the master.
func (s *Master) Close() {
	s.locked(func() { s.closed = true })
	s.server.Close()
	s.serving.Wait()
}

// Counts returns the counts so far.
func (s *Master) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := s.counts
	counts.Applied, counts.Refreshed = maps.Clone(counts.Applied), maps.Clone(counts.Refreshed)
	return counts
}

// ForgetJobs empties the job cache, as the passing of keep_jobs_seconds does.
func (s *Master) ForgetJobs() { s.locked(func() { clear(s.jobs) }) }

// RestartAPI voids every token and ends every event stream, as a restart of salt-api does. Jobs carry on.
func (s *Master) RestartAPI() {
	s.locked(func() {
		clear(s.tokens)
		for st := range s.streams {
			st.end()
		}
		clear(s.streams)
	})
}

func (s *Master) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// later calls do under the lock, after between 0.5 and 1.5 times the typical duration, unless the minion has
// restarted by then.
func (s *Master) later(m *minion, typical time.Duration, do func()) {
	if m.random == nil {
		name := fnv.New64a()
		name.Write([]byte(m.id))
		m.random = mathrand.New(mathrand.NewPCG(s.cfg.Seed, name.Sum64()))
	}
	life := m.life
	s.cfg.Clock.AfterFunc(time.Duration(float64(typical)*(0.5+m.random.Float64())), func() {
		s.locked(func() {
			if !s.closed && m.life == life {
				do()
			}
		})
	})
}
