// Package maassim is a simulated MAAS 3.4. It speaks the real HTTP protocol on loopback, so rehearsals and tests run
// the real client. It has the calls that muster makes, and those with which a test plays another operator.
//
// Its methods take a machine's name in the short or the full form, in any letter case.
package maassim

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// User is the administrator whom the API key belongs to.
const User = "admin"

// Config describes a simulated MAAS. Every field may be left out.
type Config struct {
	Clock clockwork.Clock
	// Seed and a machine's name decide how long each of its operations takes.
	Seed uint64
	// Commission and Deploy are typical durations, by default 3m and 6m. Each operation is within a quarter of them.
	Commission, Deploy time.Duration
	// OnDeployed is called when an installation has ended well. It may call the simulator.
	OnDeployed func(fqdn string)

	// Domains, Architectures and Series, where set, are all that this MAAS has. Otherwise it has whatever is asked for.
	// It always has the domain maas.
	Domains, Architectures, Series []string
	// DefaultDomain is where a machine goes that is given no domain. The default is maas.
	DefaultDomain string
	// Subnets are those that it has besides pxe.
	Subnets []maas.Subnet
	// DynamicRanges are kept for DHCP, and Neighbours are addresses that MAAS has seen other devices use.
	DynamicRanges []maas.Range
	Neighbours    []string
	// TimeZone is the region's, in which it writes its log. The default is UTC.
	TimeZone *time.Location
	// Costly makes each request take as long as it takes a real MAAS, which has four processes to serve them.
	Costly bool
}

// MAAS is a running simulator.
type MAAS struct {
	// URL and APIKey are what a client needs.
	URL, APIKey string

	cfg    Config
	server *http.Server
	routes *http.ServeMux
	busy   chan struct{} // the processes

	mu        sync.Mutex
	machines  []*machine // in the order of creation
	byID      map[string]*machine
	byName    map[string]*machine // by key
	byMAC     map[string]*machine
	byAddress map[string]*machine // who was last given a static address
	subnets   []maas.Subnet
	lastLink  int
	hardware  map[string]Hardware // by key
	user      maas.User
	created   int
	events    []event
	lastEvent int64
	faults    map[string][]injected // by key
	counts    map[string]*Counts    // by key
	load      Load
	nonces    nonces
	down      bool
	delay     time.Duration
	eventLag  time.Duration
	closed    bool
}

// New starts a MAAS with no machines.
func New(cfg Config) (*MAAS, error) {
	if cfg.Clock == nil {
		cfg.Clock = clockwork.NewRealClock()
	}
	cfg.Commission, cfg.Deploy = cmp.Or(cfg.Commission, 3*time.Minute), cmp.Or(cfg.Deploy, 6*time.Minute)
	cfg.TimeZone, cfg.DefaultDomain = cmp.Or(cfg.TimeZone, time.UTC), cmp.Or(cfg.DefaultDomain, maas.BuiltinDomain)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the simulated MAAS: %w", err)
	}
	s := &MAAS{
		URL: "http://" + listener.Addr().String() + "/MAAS", APIKey: rand.Text() + ":" + rand.Text() + ":" + rand.Text(),
		cfg: cfg, byID: map[string]*machine{}, byName: map[string]*machine{}, byMAC: map[string]*machine{},
		faults: map[string][]injected{}, counts: map[string]*Counts{},
		byAddress: map[string]*machine{}, hardware: map[string]Hardware{}, subnets: append(slices.Clone(cfg.Subnets), pxe),
		user: maas.User{Name: User, Admin: true}, busy: make(chan struct{}, processes),
	}
	s.route()
	s.server = &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	go func() { _ = s.server.Serve(listener) }() // it ends with Close
	return s, nil
}

// Close stops the server and all operations under way.
func (s *MAAS) Close() {
	s.server.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, m := range s.machines {
		m.halt()
	}
}

// Machine is a machine that is there before anyone enlists it. Only Name is required.
type Machine struct {
	// Name is a full name, or a short one in the default domain.
	Name string
	// Status is New if unset. Commissioning, Testing, Deploying, Releasing and Disk erasing go on by themselves.
	Status maas.Status
	// MACs default to one that is made up.
	MACs []string
	// Owner defaults to User in the statuses that have an owner.
	Owner  string
	Locked bool
	// Zone and Pool are "default" if unset.
	Zone, Pool string
	Tags       []string
	// Image is what it has or gets in the statuses of an installation. The default is jammy.
	Image maas.Image
	// VMHost, if set, makes it a VM on that host.
	VMHost string
}

// Add puts a machine there. That counts as no request, and one that is Deployed already is not passed to OnDeployed.
func (s *MAAS) Add(given Machine) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[key(given.Name)] != nil {
		return fmt.Errorf("cannot add %s: MAAS has one machine for each short name", given.Name)
	}
	m := s.newMachine(given.Name, given.MACs)
	m.Architecture, m.PowerType, m.Status, m.Locked = "amd64/generic", "ipmi", given.Status, given.Locked
	switch m.Status {
	case maas.New, maas.Missing, maas.Ready, maas.Reserved, maas.Retired, maas.Broken:
		m.Owner = given.Owner
	default:
		m.Owner, m.poweredOn = cmp.Or(given.Owner, User), true
	}
	m.Zone.Name, m.Pool.Name, m.Tags = cmp.Or(given.Zone, m.Zone.Name), cmp.Or(given.Pool, m.Pool.Name), given.Tags
	m.VMHost.Name = given.VMHost
	if !m.is(maas.New, maas.Commissioning, maas.FailedCommissioning) {
		s.discover(m)
	}
	if m.Status == maas.Deployed || m.Status == maas.Deploying || m.Status == maas.FailedDeployment {
		m.install(given.Image)
	}
	if m.Status != maas.New {
		m.StatusMessage = m.Status.String()
	}
	s.proceed(m)
	return nil
}

// Restore gives a machine the interfaces and the disks that a record has, such as bonds and bridges, which the
// simulator cannot create. The first interface is the one that it boots from.
func (s *MAAS) Restore(name string, record maas.Machine) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.byName[key(name)]
	if m == nil {
		return fmt.Errorf("cannot restore %s: MAAS has no such machine", name)
	}
	if len(record.Interfaces) > 0 {
		s.restoreNetwork(m, record)
	}
	if len(record.Disks) > 0 {
		m.restoreDisks(record)
	}
	return nil
}

// Look returns a machine's record as a client would read it. That counts as no request.
func (s *MAAS) Look(name string) (maas.Machine, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.byName[key(name)]; m != nil {
		return m.record().Machine, true
	}
	return maas.Machine{}, false
}

// UserData returns what the machine's latest installation was given for cloud-init.
func (s *MAAS) UserData(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.byName[key(name)]; m != nil {
		return m.userData
	}
	return ""
}

// SetUser gives the API key to another user.
func (s *MAAS) SetUser(user maas.User) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.user = user
}

// Change is a change of status.
type Change struct {
	To maas.Status
	At time.Time
}

// Changes returns what a machine has been through, oldest first.
func (s *MAAS) Changes(name string) []Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.byName[key(name)]; m != nil {
		return slices.Clone(m.changes)
	}
	return nil
}

// Writes counts the requests to change one machine.
type Writes struct {
	Enlisted, Commissioned, Deployed, Released int
	// Other counts every other write, such as an update, a link or a deletion.
	Other int
}

// Counts holds every write that was asked for one machine, whatever became of the operation that it started.
type Counts struct {
	// Writes are those that MAAS accepted, also if the answer was lost.
	Writes
	Refused Writes
}

// Counts returns what was asked for a machine, which need not exist.
func (s *MAAS) Counts(name string) Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	if counts := s.counts[key(name)]; counts != nil {
		return *counts
	}
	return Counts{}
}

func (s *MAAS) count(name, op string, accepted bool) {
	if s.counts[key(name)] == nil {
		s.counts[key(name)] = &Counts{}
	}
	writes := &s.counts[key(name)].Refused
	if accepted {
		writes = &s.counts[key(name)].Writes
	}
	switch op {
	case "create":
		writes.Enlisted++
	case "commission":
		writes.Commissioned++
	case "deploy":
		writes.Deployed++
	case "release":
		writes.Released++
	default:
		writes.Other++
	}
}

func key(name string) string {
	short, _, _ := strings.Cut(strings.ToLower(name), ".")
	return short
}
