package maassim

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// operations holds the handlers for writes to one machine, by the op parameter or else by the HTTP method.
var operations = map[string]func(*MAAS, *machine, url.Values) response{
	http.MethodPut:            (*MAAS).update,
	http.MethodDelete:         (*MAAS).remove,
	"commission":              (*MAAS).commission,
	"deploy":                  (*MAAS).deploy,
	"release":                 (*MAAS).release,
	"abort":                   (*MAAS).abort,
	"lock":                    (*MAAS).lock,
	"mark_broken":             (*MAAS).markBroken,
	"mark_fixed":              (*MAAS).markFixed,
	"override_failed_testing": (*MAAS).overrideFailedTesting,
}

func (s *MAAS) operate(r *http.Request, m *machine) response {
	op := cmp.Or(strings.TrimPrefix(r.PathValue("op"), "op-"), r.Form.Get("op"), r.Method)
	switch op {
	case "set_storage_layout":
		return s.writeSetting(m, func() response { return s.setLayout(m, r.Form) })
	case "restore_storage_configuration":
		return s.writeSetting(m, func() response { return s.setLayout(m, url.Values{"storage_layout": {maas.LayoutFlat}}) })
	case "restore_networking_configuration":
		return s.writeSetting(m, func() response { return s.resetNetwork(m) })
	}
	if operations[op] == nil {
		return unrecognised(r)
	}
	return s.write(m.Hostname, op, func() response {
		if m.Locked && op != "lock" || !s.user.Admin && (op == "commission" || op == http.MethodPut) {
			return text(http.StatusForbidden, "")
		}
		return operations[op](s, m, r.Form)
	})
}

func (s *MAAS) createOrAllocate(r *http.Request) response {
	switch r.Form.Get("op") {
	case "":
		return s.write(r.Form.Get("hostname"), "create", func() response { return s.create(r.Form) })
	case "allocate":
		id := r.Form.Get("system_id")
		refusal := text(http.StatusConflict, "No machine with system ID %s available.", id)
		m := s.byID[id]
		if m == nil {
			return refusal
		}
		return s.write(m.Hostname, "allocate", func() response {
			if m.Status != maas.Ready {
				return refusal
			}
			s.allocate(m)
			return s.show(m)
		})
	}
	return unrecognised(r)
}

// write applies and counts a write. It also triggers the faults that can affect any write.
func (s *MAAS) write(name, op string, apply func() response) response {
	if s.triggerFault(name, Conflict) {
		s.count(name, op, false)
		conflict := htmlPage(http.StatusConflict)
		conflict.retryAfter = "5"
		return conflict
	}
	if s.triggerFault(name, DropWrite) {
		s.count(name, op, true)
		return ok(struct{}{})
	}
	a := apply()
	// With a dead BMC, a create answers 503 but still creates the machine. So it counts as accepted.
	s.count(name, op, a.code < http.StatusBadRequest || op == "create" && a.code == http.StatusServiceUnavailable)
	if s.triggerFault(name, LoseAnswer) {
		return htmlPage(http.StatusGatewayTimeout)
	}
	return a
}

func (m *machine) is(statuses ...maas.Status) bool { return slices.Contains(statuses, m.Status) }

func (s *MAAS) commission(m *machine, form url.Values) response {
	if !m.is(maas.New, maas.FailedCommissioning, maas.Ready, maas.Broken) {
		return formErrors{"__all__": {"Commission is not available because of the current state of the node."}}.response()
	}
	m.Owner, m.commissioned, m.skipBMC = s.user.Name, false, form.Get("skip_bmc_config") == "1"
	clear(m.results)
	return s.boot(m, maas.Commissioning, maas.New)
}

func (s *MAAS) allocate(m *machine) {
	m.Owner = s.user.Name
	s.setStatus(m, maas.Allocated)
}

func (s *MAAS) deploy(m *machine, form url.Values) response {
	if !m.is(maas.Ready, maas.Allocated) {
		return text(http.StatusConflict, "Can't deploy a machine that is in the '%s' state", m.Status)
	}
	series, errs := strings.TrimPrefix(form.Get("distro_series"), "ubuntu/"), formErrors{}
	if series != "" && !allows(s.cfg.Series, series) {
		errs.add("distro_series", "'%s' is not a valid distro_series.  It should be one of: '', 'ubuntu/%s'.",
			series, strings.Join(s.cfg.Series, "', 'ubuntu/"))
		return errs.response()
	}
	if kernel := form.Get("hwe_kernel"); s.cfg.Series != nil && !hasKernel(series, kernel) {
		errs.add("hwe_kernel", "%s is not available for ubuntu/%s on %s.", kernel, series, m.Architecture)
		return errs.response()
	}
	if len(m.disks) > 0 && m.mountedAt("/") == (maas.Device{}) {
		return formErrors{"storage": {"Mount the root '/' filesystem to be able to deploy this node."}}.response()
	}
	userData, err := base64.StdEncoding.DecodeString(form.Get("user_data"))
	if err != nil {
		userData = []byte(form.Get("user_data"))
	}
	if m.Status == maas.Ready {
		s.allocate(m)
	}
	m.install(maas.Image{DistroSeries: series, HWEKernel: form.Get("hwe_kernel"), UserData: string(userData)})
	return s.boot(m, maas.Deploying, maas.Allocated)
}

// versions gives the version numbers of some releases. Kernel names contain these numbers.
var versions = map[string]string{"focal": "20.04", "jammy": "22.04", "noble": "24.04"}

// hasKernel reports whether a release has the kernel. A release that is not in versions accepts any kernel.
func hasKernel(series, kernel string) bool {
	return kernel == "" || strings.Contains(kernel, versions[series])
}

// install records the system, kernel and user data of an installation.
func (m *machine) install(image maas.Image) {
	system, series := path.Split(cmp.Or(image.DistroSeries, defaultSeries))
	m.OS, m.DistroSeries = cmp.Or(strings.TrimSuffix(system, "/"), "ubuntu"), series
	m.HWEKernel, m.userData = cmp.Or(image.HWEKernel, "ga-"+cmp.Or(versions[series], versions[defaultSeries])), image.UserData
}

// boot starts an operation that needs the machine powered on.
func (s *MAAS) boot(m *machine, status, fallback maas.Status) response {
	s.announceStatus(m, status)
	if !s.triggerFault(m.Hostname, DeadBMC) {
		m.poweredOn = true
		s.load.Records++
		r := m.record()
		if status == maas.Deploying { // MAAS builds the response before it assigns the new address
			r.Addresses = []string{m.address(19)}
		}
		return ok(r)
	}
	s.log(m, "WARNING", "Failed to query node's BMC", "("+s.user.Name+") - Aborting "+strings.ToUpper(status.String())+
		" and reverting to "+strings.ToUpper(fallback.String())+
		". Unable to power control the node. Please check power credentials.")
	s.setStatus(m, fallback)
	return text(http.StatusServiceUnavailable, "No rack controllers can access the BMC of node %s", m.Hostname)
}

func (s *MAAS) release(m *machine, form url.Values) response {
	switch {
	case m.is(maas.Ready, maas.Releasing):
	case m.is(maas.Reserved, maas.Deployed, maas.Broken, maas.Deploying, maas.Allocated, maas.FailedDeployment,
		maas.FailedReleasing, maas.FailedDiskErasing):
		delete(m.results, maas.InstallationResults)
		if form.Get("erase") == "true" {
			m.poweredOn = true
			s.setStatus(m, maas.DiskErasing)
		} else {
			s.announceStatus(m, maas.Releasing)
			if !m.poweredOn {
				s.endRelease(m)
			}
		}
	default:
		return text(http.StatusConflict, "Machine cannot be released in its current state ('%s').", m.Status)
	}
	return s.show(m)
}

// statusAfterAbort gives the status to which an abort returns a machine.
var statusAfterAbort = map[maas.Status]maas.Status{
	maas.Commissioning: maas.New, maas.Deploying: maas.Allocated,
	maas.DiskErasing: maas.FailedDiskErasing, maas.Testing: maas.Ready,
}

func (s *MAAS) abort(m *machine, _ url.Values) response {
	next, can := statusAfterAbort[m.Status]
	if !can {
		return text(http.StatusConflict, "Cannot abort in current state: node %s is in state %s.", m.SystemID, m.Status)
	}
	before := s.show(m) // MAAS responds before the machine is off, so the response has the old status
	m.poweredOn = false
	if next == maas.New || next == maas.Ready {
		m.Owner = ""
	}
	s.setStatus(m, next)
	return before
}

func (s *MAAS) lock(m *machine, _ url.Values) response {
	switch {
	case m.Locked:
		return text(http.StatusConflict, "Machine is already locked")
	case !m.is(maas.Deployed, maas.Deploying):
		return text(http.StatusConflict, "Can't lock, node is not deployed or deploying")
	}
	m.Locked = true
	return s.show(m)
}

func (s *MAAS) markBroken(m *machine, _ url.Values) response {
	if m.Owner != s.user.Name {
		return text(http.StatusForbidden, "")
	}
	return s.settle(m, maas.Broken)
}

func (s *MAAS) markFixed(m *machine, _ url.Values) response {
	if m.Status != maas.Broken {
		return text(http.StatusConflict, "Can't mark a non-broken node as 'Ready'.")
	}
	return s.settle(m, maas.Ready)
}

func (s *MAAS) overrideFailedTesting(m *machine, _ url.Values) response {
	if m.Status != maas.FailedTesting {
		return text(http.StatusConflict, "Unable to override node status. Node is not in 'Failed testing' status.")
	}
	return s.settle(m, maas.Ready)
}

// settle powers a machine off, clears its owner, and sets its status.
func (s *MAAS) settle(m *machine, status maas.Status) response {
	m.Owner, m.poweredOn = "", false
	s.announceStatus(m, status)
	return s.show(m)
}
