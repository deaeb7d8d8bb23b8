// Package virtsim simulates a site's hypervisors, and the server of their images. It passes the same conformance
// suite as libvirt. Every name is a hypervisor, which starts empty but for a storage pool named "default".
package virtsim

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/text/cpuset"
)

// Pool is the one storage pool of each hypervisor.
const Pool = "default"

// Starting a VM takes from minStart to maxStart.
const (
	minStart = time.Second
	maxStart = 4 * time.Second
)

var errClosed = errors.New("the connection to the simulated hypervisor is closed")

// Config configures a simulator. Its zero value works, in real time.
type Config struct {
	Clock clockwork.Clock
	// Seed decides how long each VM takes to start.
	Seed uint64
	// OnStart, if set, is called each time a VM has started. It may call the simulator.
	OnStart func(name string)
	// Resources are those of every hypervisor. The default is a large one with no bridges and a network named "default".
	Resources *hypervisor.Resources
}

// Sim is the simulator. It is safe for concurrent use.
type Sim struct {
	cfg     Config
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	hosts  map[string]*host
	faults map[subject]int // how many more times; Always is negative
	counts map[string]Count
}

type host struct {
	domains map[string]*domain
	volumes map[string]*volume
	conns   map[*conn]bool
}

// New returns a simulator, which the caller must close.
func New(cfg Config) *Sim {
	if cfg.Clock == nil {
		cfg.Clock = clockwork.NewRealClock()
	}
	if cfg.Resources == nil {
		cfg.Resources = &hypervisor.Resources{
			MemoryMiB: 1 << 20, Machines: []string{"pc", "q35"}, EFI: true, Networks: []string{"default"},
			PoolFree: 1 << 40, LogsToPool: true,
		}
		cfg.Resources.CPUs, _ = cpuset.Parse("0-127")
	}
	s := &Sim{cfg: cfg, hosts: map[string]*host{}, faults: map[subject]int{}, counts: map[string]Count{}}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// Close ends every connection. OnStart is not called after it returns.
func (s *Sim) Close() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.running.Wait()
}

// Dial is a hypervisor.Dialer.
func (s *Sim) Dial(_ context.Context, to hypervisor.Host) (hypervisor.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return nil, errClosed
	}
	if s.strikes(Unreachable, to.Name) {
		return nil, errors.New("no route to host (simulated)")
	}
	c := &conn{sim: s, host: s.host(to.Name)}
	c.life, c.end = context.WithCancel(s.life)
	c.host.conns[c] = true
	return c, nil
}

func (s *Sim) host(name string) *host {
	if s.hosts[name] == nil {
		s.hosts[name] = &host{domains: map[string]*domain{}, volumes: map[string]*volume{}, conns: map[*conn]bool{}}
	}
	return s.hosts[name]
}

// Count is how often a VM was defined and started, over all hypervisors.
type Count struct{ Defined, Started int }

// Counts returns the count of each VM.
func (s *Sim) Counts() map[string]Count {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.counts)
}

// startTime depends on the seed and the name alone, and so not on the order in which VMs start.
func (s *Sim) startTime(name string) time.Duration {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return minStart + time.Duration(rand.New(rand.NewPCG(s.cfg.Seed, hash.Sum64())).Int64N(int64(maxStart-minStart)))
}

// conn is a hypervisor.Conn.
type conn struct {
	sim     *Sim
	host    *host
	life    context.Context
	end     context.CancelFunc
	watches []*watch
}

func (c *conn) Resources(ctx context.Context, pool string) (hypervisor.Resources, error) {
	return *c.sim.cfg.Resources, c.inPool(ctx, pool, func() error { return nil })
}

func (c *conn) Close() {
	c.sim.mu.Lock()
	defer c.sim.mu.Unlock()
	c.drop()
}

func (c *conn) drop() {
	c.end()
	delete(c.host.conns, c)
}

// call runs one request under the simulator's lock.
func (c *conn) call(ctx context.Context, request func() error) error {
	c.sim.mu.Lock()
	defer c.sim.mu.Unlock()
	if c.life.Err() != nil {
		return errClosed
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return request()
}

func refuse(format string, args ...any) error {
	return &hypervisor.Refusal{Message: fmt.Sprintf(format, args...)}
}
