package maassim

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

const notAChoice = "Select a valid choice. %s is not one of the available choices."

var powerTypes = []string{
	"amt", "apc", "dli", "eaton", "hmc", "hmcz", "ipmi", "lxd", "manual", "moonshot", "mscm", "msftocs", "nova",
	"openbmc", "proxmox", "recs_box", "redfish", "sm15k", "ucsm", "virsh", "vmware", "webhook", "wedge",
}

func (s *MAAS) create(form url.Values) response {
	if given := form.Get("architecture"); given != "" && !strings.Contains(given, "/") {
		form.Set("architecture", given+"/generic")
	}
	name, errs := form.Get("hostname"), s.checkDescription(form, nil)
	for _, field := range []string{"architecture", "mac_addresses"} {
		if form.Get(field) == "" {
			errs.add(field, "This field is required.")
		}
	}
	var macs []string
	for _, given := range form["mac_addresses"] {
		mac, err := net.ParseMAC(given)
		if err != nil {
			errs.add("mac_addresses", "'%s' is not a valid MAC address.", given)
		} else if holder := s.byMAC[mac.String()]; holder != nil {
			errs.add("mac_addresses", "MAC address %s already in use on %s.", mac, holder.Hostname)
		}
		macs = append(macs, mac.String())
	}
	if s.triggerFault(name, RejectEnlistment) {
		errs.add("power_parameters", "IP address: This field is required.")
	}
	if len(errs) > 0 {
		return errs.response()
	}
	m := s.newMachine(cmp.Or(name, "node-"+strings.ReplaceAll(macs[0], ":", "")), macs)
	m.applyDescription(form)
	if form.Get("commission") == "false" {
		return s.show(m)
	}
	return s.commission(m, form)
}

func (s *MAAS) update(m *machine, form url.Values) response {
	errs := s.checkDescription(form, m)
	m.checkPower(form, errs)
	if len(errs) > 0 {
		return errs.response()
	}
	s.rename(m, cmp.Or(form.Get("hostname"), m.FQDN))
	m.applyDescription(form)
	return s.show(m)
}

func (s *MAAS) remove(m *machine, _ url.Values) response {
	m.cancelOperation()
	s.machines = slices.DeleteFunc(s.machines, func(other *machine) bool { return other == m })
	delete(s.byID, m.SystemID)
	delete(s.byName, nameKey(m.Hostname))
	for _, mac := range m.macs {
		delete(s.byMAC, mac)
	}
	return text(http.StatusNoContent, "")
}

// checkDescription validates the form of a create or an update. self is the machine to update, or nil for a create.
func (s *MAAS) checkDescription(form url.Values, self *machine) formErrors {
	errs := formErrors{}
	short, domain, _ := strings.Cut(form.Get("hostname"), ".")
	switch holder := s.byName[nameKey(short)]; {
	case strings.Contains(short, "_"):
		errs.add("hostname", "Host label cannot contain underscore: '%s'.", short)
	case domain != "" && domain != maas.BuiltinDomain && !allows(s.cfg.Domains, domain):
		errs.add("hostname", "Nonexistant domain.") // MAAS's own misspelling
	case holder != nil && holder != self:
		errs.add("hostname", "Node with this Hostname already exists.")
	}
	if given := form.Get("architecture"); given != "" &&
		(!allows(s.cfg.Architectures, given) || !strings.Contains(given, "/")) {
		errs.add("architecture", "'%s' is not a valid architecture.  It should be one of: '%s'.",
			given, strings.Join(s.cfg.Architectures, "', '"))
	}
	if given := form.Get("power_type"); given != "" && !slices.Contains(powerTypes, given) {
		errs.add("power_type", notAChoice, given)
	}
	return errs
}

func (m *machine) applyDescription(form url.Values) {
	m.Architecture = cmp.Or(form.Get("architecture"), m.Architecture)
	m.PowerType, m.power = m.powerAfter(form)
}
