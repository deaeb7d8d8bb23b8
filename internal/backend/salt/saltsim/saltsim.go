// Package saltsim simulates a Salt master and its minions. It serves salt-api's HTTP protocol on a loopback port.
//
// Every SLS name exists and contains one state. The state reports a change the first time that a minion applies it.
// Every function exists too. One that the simulator does not know only returns a value; see Master.SetReturn.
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

// TopState is the one SLS that the top file gives to every minion.
const TopState = "common"

// Config configures a master. The zero value is valid.
type Config struct {
	Clock clockwork.Clock
	// Seed determines each minion's random delays. The delays of one minion do not depend on what other minions do.
	Seed uint64
	// AutoAccept accepts every key that is presented.
	AutoAccept bool
	// Register is the typical time from Boot until the minion presents its key. The default is 20 s.
	Register time.Duration
	// State is the typical time that one state.sls takes. The default is 45 s.
	State time.Duration
}

// Counts holds statistics about the requests that the master has served.
type Counts struct {
	// Requests counts all HTTP requests. Logins counts the successful requests to /login.
	Requests, Logins int
	// Published counts the requests that published a job. A job for many minions counts once.
	Published int
	// Applied counts the state jobs that each minion started, excluding jobs in test mode.
	Applied map[string]int
	// Refreshed counts the refreshes of each minion's pillar.
	Refreshed map[string]int
	// Called counts each minion's finished jobs whose function the simulator does not know.
	Called map[string]int
	// Rebooted counts the reboot commands that each minion ran.
	Rebooted map[string]int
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
		cfg: cfg, minions: map[string]*minion{}, jobs: map[string]*job{},
		tokens: map[string]bool{}, streams: map[*stream]bool{},
		counts: Counts{
			Applied: map[string]int{}, Refreshed: map[string]int{}, Called: map[string]int{}, Rebooted: map[string]int{},
		},
	}
	s.server = &http.Server{Handler: s.handler(), ReadHeaderTimeout: time.Minute}
	s.serving.Go(func() { _ = s.server.Serve(listener) }) // Serve returns when Close is called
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
	counts.Called, counts.Rebooted = maps.Clone(counts.Called), maps.Clone(counts.Rebooted)
	return counts
}

// ForgetJobs empties the job cache, as a real master does after keep_jobs_seconds.
func (s *Master) ForgetJobs() { s.locked(func() { clear(s.jobs) }) }

// RestartAPI simulates a restart of salt-api: it invalidates every token and ends every event stream. Jobs keep
// running.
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

// later calls do, with s.mu held, after a random delay of 0.5 to 1.5 times the typical duration. The call is dropped if
// the minion restarts or the master is closed first.
func (s *Master) later(m *minion, typical time.Duration, do func()) {
	if m.random == nil {
		name := fnv.New64a()
		name.Write([]byte(m.id))
		m.random = mathrand.New(mathrand.NewPCG(s.cfg.Seed, name.Sum64()))
	}
	boots := m.boots
	s.cfg.Clock.AfterFunc(time.Duration(float64(typical)*(0.5+m.random.Float64())), func() {
		s.locked(func() {
			if !s.closed && m.boots == boots {
				do()
			}
		})
	})
}
