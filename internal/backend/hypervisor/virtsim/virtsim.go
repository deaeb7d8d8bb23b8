// Package virtsim simulates a site's hypervisors, and an HTTP server for disk images. It passes the same conformance
// suite as real libvirt. Any host name can be dialled. Each hypervisor starts with no domains and one empty storage
// pool.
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

// Pool is the name of each hypervisor's only storage pool.
const Pool = "default"

// The shortest and the longest time that a VM takes to start.
const (
	minStart = time.Second
	maxStart = 4 * time.Second
)

var errClosed = errors.New("the connection to the simulated hypervisor is closed")

// Config configures a simulator. The zero value is valid, and uses the real clock.
type Config struct {
	Clock clockwork.Clock
	// Seed decides how long each VM takes to start.
	Seed uint64
	// OnStart, if set, is called each time a VM has started. It may call the simulator.
	OnStart func(name string)
	// DHCP gives a VM's first NIC a lease each time that the VM starts.
	DHCP bool
	// Resources applies to every hypervisor. The default is a large host with no bridges, and a network named "default".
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
	faults map[faultKey]int // how many more times each fault occurs, or Always
	counts map[string]Count
}

type host struct {
	domains map[string]*domain
	volumes map[string]*volume
	conns   map[*conn]bool
	nics    map[string]Addresses // by MAC address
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
	s := &Sim{cfg: cfg, hosts: map[string]*host{}, faults: map[faultKey]int{}, counts: map[string]Count{}}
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
	if s.consumeFault(Unreachable, to.Name) {
		return nil, errors.New("no route to host (simulated)")
	}
	c := &conn{sim: s, host: s.host(to.Name)}
	c.life, c.end = context.WithCancel(s.life)
	c.host.conns[c] = true
	return c, nil
}

func (s *Sim) host(name string) *host {
	if s.hosts[name] == nil {
		s.hosts[name] = &host{
			domains: map[string]*domain{}, volumes: map[string]*volume{}, conns: map[*conn]bool{}, nics: map[string]Addresses{},
		}
	}
	return s.hosts[name]
}

// Count is how many times a VM was defined and started, summed over all hypervisors.
type Count struct{ Defined, Started int }

// Counts returns the Count of each VM, by name.
func (s *Sim) Counts() map[string]Count {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.counts)
}

// startTime returns how long a VM takes to start. The result depends only on the seed and the VM's name, so the order
// in which VMs start does not affect it.
func (s *Sim) startTime(name string) time.Duration {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	random := rand.New(rand.NewPCG(s.cfg.Seed, hash.Sum64()))
	return minStart + time.Duration(random.Int64N(int64(maxStart-minStart)))
}

// conn implements hypervisor.Conn.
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

// Support has no objections, because a simulated hypervisor starts any hardware.
func (c *conn) Support(ctx context.Context, _ hypervisor.Domain) (hypervisor.Support, error) {
	return hypervisor.Support{}, c.call(ctx, func() error { return nil })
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
