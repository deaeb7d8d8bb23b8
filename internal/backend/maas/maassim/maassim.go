// Package maassim simulates MAAS 3.4. It serves the real HTTP API on a loopback address, so rehearsals and tests can
// use the real client. It implements the calls that muster makes, and the calls that tests need to act as another
// operator.
//
// Methods that take a machine's name accept the short name or the full name, in any letter case.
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

// User is the name of the administrator who owns the API key.
const User = "admin"

// Config describes a simulated MAAS. Every field is optional.
type Config struct {
	Clock clockwork.Clock
	// Seed, together with a machine's name, determines how long each of the machine's operations takes.
	Seed uint64
	// Commission and Deploy are the typical durations of those operations. The defaults are 3m and 6m. Actual durations
	// vary by up to 25%.
	Commission, Deploy time.Duration
	// OnDeployed is called when an installation succeeds. It may call the simulator's methods.
	OnDeployed func(fqdn string)

	// Domains, Architectures and Series list the values that this MAAS accepts. A nil list accepts any value. The
	// domain "maas" is always accepted.
	Domains, Architectures, Series []string
	// DefaultDomain is the domain of a machine that is created with a short name. The default is "maas".
	DefaultDomain string
	// Subnets are added to the built-in subnet "pxe".
	Subnets []maas.Subnet
	// DynamicRanges are reserved for DHCP. Neighbours are addresses that MAAS has seen other devices use.
	DynamicRanges []maas.Range
	Neighbours    []string
	// TimeZone is the time zone of the event log. The default is UTC.
	TimeZone *time.Location
	// RealisticLatency makes each request take as long as on a real MAAS, and serves only four requests at a time.
	RealisticLatency bool
}

// MAAS is a running simulator.
type MAAS struct {
	// URL and APIKey are what a client needs.
	URL, APIKey string

	cfg    Config
	server *http.Server
	routes *http.ServeMux
	busy   chan struct{} // holds a token for each busy server process

	mu        sync.Mutex
	machines  []*machine // in the order of creation
	byID      map[string]*machine
	byName    map[string]*machine // by nameKey
	byMAC     map[string]*machine
	byAddress map[string]*machine // the machine that was last given each static address
	subnets   []maas.Subnet
	vlans     map[int]maas.VLAN // those that have no subnet, by ID
	lastLink  int
	hardware  map[string]Hardware // by nameKey
	user      maas.User
	created   int
	events    []event
	lastEvent int64
	faults    map[string][]injected // by nameKey
	counts    map[string]*Counts    // by nameKey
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
		faults: map[string][]injected{}, counts: map[string]*Counts{}, vlans: map[int]maas.VLAN{},
		byAddress: map[string]*machine{}, hardware: map[string]Hardware{}, subnets: slices.Clone(cfg.Subnets),
		user: maas.User{Name: User, Admin: true}, busy: make(chan struct{}, processes),
	}
	if !slices.ContainsFunc(s.subnets, func(subnet maas.Subnet) bool { return subnet.Name == pxe.Name }) {
		s.subnets = append(s.subnets, pxe)
	}
	s.route()
	s.server = &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	go func() { _ = s.server.Serve(listener) }() // returns when Close is called
	return s, nil
}

// Close stops the server and all operations under way.
func (s *MAAS) Close() {
	s.server.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, m := range s.machines {
		m.cancelOperation()
	}
}

// Machine describes a machine for Add. Only Name is required.
type Machine struct {
	// Name is a full name, or a short name that is put in the default domain.
	Name string
	// Status defaults to New. A machine in Commissioning, Testing, Deploying, Releasing or Disk erasing finishes that
	// operation by itself.
	Status maas.Status
	// MACs defaults to one generated address.
	MACs []string
	// Owner defaults to User in the statuses that have an owner.
	Owner  string
	Locked bool
	// Zone and Pool are "default" if unset.
	Zone, Pool string
	Tags       []string
	// Image is the installed system, if Status is Deploying, Deployed or Failed deployment. The default is jammy.
	Image maas.Image
	// VMHost, if set, makes the machine a VM on that host.
	VMHost string
}

// Add creates a machine directly, without counting a request. OnDeployed is not called for a machine that is added as
// Deployed.
func (s *MAAS) Add(given Machine) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[nameKey(given.Name)] != nil {
		return fmt.Errorf("cannot add %s: its short name is taken, and MAAS allows only one machine for each short name",
			given.Name)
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
	s.scheduleEnd(m)
	return nil
}

// Restore copies the interfaces and disks from a record to a machine. The record's first interface becomes the boot
// interface. RAIDs and volume groups are not in a record, so the machine then has none.
func (s *MAAS) Restore(name string, record maas.Machine) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.byName[nameKey(name)]
	if m == nil {
		return fmt.Errorf("cannot restore %s: the simulated MAAS has no such machine; call Add first", name)
	}
	if len(record.Interfaces) > 0 {
		s.restoreNetwork(m, record)
	}
	if len(record.Disks) > 0 {
		m.restoreDisks(record)
	}
	return nil
}

// Record returns a machine's record as a client would read it, without counting a request.
func (s *MAAS) Record(name string) (maas.Machine, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.byName[nameKey(name)]; m != nil {
		return m.record().Machine, true
	}
	return maas.Machine{}, false
}

// UserData returns the cloud-init user data of the machine's latest installation.
func (s *MAAS) UserData(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.byName[nameKey(name)]; m != nil {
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

// Changes returns a machine's changes of status, oldest first.
func (s *MAAS) Changes(name string) []Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.byName[nameKey(name)]; m != nil {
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

// Counts counts the write requests for one machine, whether or not the operations that they started succeeded.
type Counts struct {
	// Writes counts the requests that MAAS accepted, even if the response was lost.
	Writes
	Refused Writes
}

// Counts returns the write counts for a machine. The machine need not exist.
func (s *MAAS) Counts(name string) Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	if counts := s.counts[nameKey(name)]; counts != nil {
		return *counts
	}
	return Counts{}
}

func (s *MAAS) count(name, op string, accepted bool) {
	if s.counts[nameKey(name)] == nil {
		s.counts[nameKey(name)] = &Counts{}
	}
	writes := &s.counts[nameKey(name)].Refused
	if accepted {
		writes = &s.counts[nameKey(name)].Writes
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

// nameKey returns a machine's short name in lower case, which is the key of the maps that are indexed by name.
func nameKey(name string) string {
	short, _, _ := strings.Cut(strings.ToLower(name), ".")
	return short
}
