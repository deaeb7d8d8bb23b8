package maassim

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

const defaultSeries = "jammy"

type machine struct {
	// Machine holds the fields that the API shows unchanged. The record method adds the network and the disks.
	maas.Machine
	number       int
	macs         []string
	nics         []*nic
	routes       map[string]int // the links that were made the default route, by address family
	disks        []maas.Disk
	groups       []*group
	bootDisk     int // its ID
	lastID       int
	changes      []Change
	power        map[string]any
	skipBMC      bool // the latest commissioning had skip_bmc_config set
	madeAccount  bool // a commissioning has created a BMC account
	userData     string
	poweredOn    bool
	commissioned bool
	scriptStart  time.Time // when the machine's latest script started
	results      map[maas.ResultSet][]maas.Script
	random       *rand.Rand
	timer        clockwork.Timer // fires the next step of the running operation
}

func (s *MAAS) newMachine(name string, macs []string) *machine {
	s.created++
	hash := fnv.New64a()
	hash.Write([]byte(nameKey(name)))
	m := &machine{
		number: s.created, macs: macs, power: map[string]any{}, results: map[maas.ResultSet][]maas.Script{},
		routes: map[string]int{},
		random: rand.New(rand.NewPCG(s.cfg.Seed, hash.Sum64())),
	}
	if len(macs) == 0 {
		m.macs = []string{fmt.Sprintf("02:00:00:00:%02x:%02x", byte(m.number>>8), byte(m.number))}
	}
	m.SystemID, m.Zone.Name, m.Pool.Name = fmt.Sprintf("s%05x", m.number), "default", "default"
	s.machines, s.byID[m.SystemID] = append(s.machines, m), m
	for _, mac := range m.macs {
		s.byMAC[mac] = m
		m.addNIC(mac, "eth")
	}
	s.rename(m, name)
	return m
}

func (s *MAAS) rename(m *machine, name string) {
	delete(s.byName, nameKey(m.Hostname))
	short, domain, _ := strings.Cut(name, ".")
	domain = cmp.Or(domain, m.Domain.Name, s.cfg.DefaultDomain)
	m.Hostname, m.FQDN, m.Domain = short, short+"."+domain, maas.Domain{Name: domain, Default: domain == s.cfg.DefaultDomain}
	s.byName[nameKey(name)] = m
}

// record is a machine as the API shows it.
type record struct {
	maas.Machine
	StatusName string `json:"status_name"`
	// MAAS sends null for these fields where maas.Machine has "".
	NullableOwner   *string `json:"owner"`
	NullableMessage *string `json:"status_message"`
}

func (m *machine) record() record {
	r := record{Machine: m.Machine, StatusName: m.Status.String()}
	if m.Owner != "" {
		r.NullableOwner = &r.Owner
	}
	if m.StatusMessage != "" {
		r.NullableMessage = &r.StatusMessage
	}
	m.showNetwork(&r.Machine)
	for _, disk := range m.disks {
		if r.Disks = append(r.Disks, m.showDisk(disk)); disk.ID == m.bootDisk {
			r.BootDisk = m.showDisk(disk)
		}
	}
	return r
}

// newID returns an ID for a new interface or device. It is above the IDs of any hardware.
func (m *machine) newID() int {
	m.lastID++
	return 10_000_000 + m.lastID
}

// show returns a response with the machine's record.
func (s *MAAS) show(m *machine) response {
	s.load.Records++
	return ok(m.record())
}

func (m *machine) cancelOperation() {
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
}

// setStatus changes the status, logs the change, and schedules the end of the new status's operation.
func (s *MAAS) setStatus(m *machine, status maas.Status) {
	description := fmt.Sprintf("From '%s' to '%s'", m.Status, status)
	if status == maas.Allocated {
		description += " (to " + m.Owner + ")"
	}
	s.log(m, "DEBUG", maas.StatusChanged, description)
	m.Status, m.changes = status, append(m.changes, Change{status, s.cfg.Clock.Now()})
	s.scheduleEnd(m)
}

// announceStatus is setStatus for a status that MAAS also logs as an INFO event, which sets the status message.
func (s *MAAS) announceStatus(m *machine, status maas.Status) {
	s.log(m, "INFO", status.String(), "")
	s.setStatus(m, status)
}

// scheduleEnd schedules the end of the operation that the machine's status implies. It cancels any earlier operation.
func (s *MAAS) scheduleEnd(m *machine) {
	m.cancelOperation()
	switch m.Status {
	case maas.Commissioning:
		s.after(m, s.cfg.Commission*4/5, s.endCommissioning)
	case maas.Testing:
		s.after(m, s.cfg.Commission/5, s.endTesting)
	case maas.Deploying:
		s.after(m, s.cfg.Deploy, s.endDeployment)
	case maas.Releasing:
		s.after(m, s.cfg.Deploy/30, s.endRelease)
	case maas.DiskErasing:
		s.after(m, s.cfg.Deploy, s.endErasing)
	}
}

// after runs step when the typical duration, give or take 25%, has passed. It does not run a step that has been
// cancelled.
func (s *MAAS) after(m *machine, typical time.Duration, step func(*machine)) {
	var timer clockwork.Timer
	delay := time.Duration(float64(typical) * (0.75 + m.random.Float64()/2))
	timer = s.cfg.Clock.AfterFunc(delay, func() {
		s.mu.Lock()
		due := m.timer == timer && !s.closed
		if due {
			m.scriptStart = s.cfg.Clock.Now()
			step(m)
		}
		deployed, fqdn := due && m.Status == maas.Deployed, m.FQDN
		s.mu.Unlock()
		if deployed && s.cfg.OnDeployed != nil {
			s.cfg.OnDeployed(fqdn)
		}
	})
	m.timer = timer
}

func (s *MAAS) endCommissioning(m *machine) {
	switch {
	case s.triggerFault(m.Hostname, HangCommissioning):
	case s.triggerFault(m.Hostname, FailCommissioning):
		s.failScript(m, maas.CommissioningResults, "20-maas-01-install-lldpd", "E: Unable to fetch some archives\n")
		s.announceStatus(m, maas.FailedCommissioning)
	case s.triggerFault(m.Hostname, FailPowerOn):
		m.results[maas.CommissioningResults] = []maas.Script{{Name: "20-maas-01-install-lldpd", Status: 3, StatusName: "Failed"}}
		s.log(m, "ERROR", "Marking node failed", "Power on for the node failed: Could not authenticate to node's BMC")
		s.setStatus(m, maas.FailedCommissioning)
	default:
		s.discover(m)
		m.makeBMCAccount()
		s.setStatus(m, maas.Testing)
	}
}

func (s *MAAS) endTesting(m *machine) {
	if s.triggerFault(m.Hostname, FailTesting) {
		s.failScript(m, maas.TestingResults, "smartctl-validate", "SMART overall-health self-assessment test result: FAILED\n")
		s.announceStatus(m, maas.FailedTesting)
		return
	}
	m.Owner, m.poweredOn = "", false
	s.announceStatus(m, maas.Ready)
}

func (s *MAAS) endDeployment(m *machine) {
	switch {
	case s.triggerFault(m.Hostname, HangDeploying):
	case s.triggerFault(m.Hostname, FailDeployment):
		s.failScript(m, maas.InstallationResults, "/tmp/install.log",
			"curtin: Installation started.\ncurtin: Installation failed with exception: no disk to install on\n")
		s.log(m, "ERROR", "Marking node failed", "Installation failed (refer to the installation log for more information).")
		s.setStatus(m, maas.FailedDeployment)
	default:
		s.announceStatus(m, maas.Deployed)
	}
}

func (s *MAAS) endErasing(m *machine) {
	if s.triggerFault(m.Hostname, FailErasing) {
		s.log(m, "ERROR", "Marking node failed", "Failed to erase disks.")
		s.setStatus(m, maas.FailedDiskErasing)
		return
	}
	s.announceStatus(m, maas.Releasing)
}

func (s *MAAS) endRelease(m *machine) {
	if s.triggerFault(m.Hostname, FailReleasing) {
		s.log(m, "ERROR", "Marking node failed", "Node operation 'Releasing' timed out after 5 minutes.")
		s.setStatus(m, maas.FailedReleasing)
		return
	}
	m.Owner, m.poweredOn, m.OS, m.DistroSeries, m.HWEKernel = "", false, "", "", ""
	s.log(m, "INFO", "Released", "")
	if m.commissioned {
		s.setStatus(m, maas.Ready)
	} else {
		s.setStatus(m, maas.New)
	}
}

func (s *MAAS) failScript(m *machine, set maas.ResultSet, name, output string) {
	m.results[set] = []maas.Script{{
		Name: name, Status: 3, StatusName: "Failed", Output: []byte(output), Started: s.scriptTime(m), ExitStatus: new(1),
	}}
	s.log(m, "INFO", "Script", name+" failed")
}
