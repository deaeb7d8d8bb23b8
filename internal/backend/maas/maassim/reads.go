package maassim

import (
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

func version(*http.Request) response { return ok(map[string]string{"version": "3.4.10"}) }

func (s *MAAS) whoAmI(r *http.Request) response {
	if r.Form.Get("op") != "whoami" {
		return unrecognised(r)
	}
	return ok(s.user)
}

// listDomains lists the configured domains, and the domains of all machines.
func (s *MAAS) listDomains(*http.Request) response {
	names := append([]string{maas.BuiltinDomain, s.cfg.DefaultDomain}, s.cfg.Domains...)
	for _, m := range s.machines {
		if !slices.Contains(names, m.Domain.Name) {
			names = append(names, m.Domain.Name)
		}
	}
	var domains []maas.Domain
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		domains = append(domains, maas.Domain{Name: name, Default: name == s.cfg.DefaultDomain})
	}
	return ok(domains)
}

func (s *MAAS) list(r *http.Request) response {
	if errs := s.checkFilters(r); len(errs) > 0 {
		return errs.response()
	}
	records, passes := []record{}, filter(r.Form)
	for _, m := range s.candidates(r.Form) {
		if passes(m) && (s.user.Admin || m.Owner == "" || m.Owner == s.user.Name) {
			records = append(records, m.record())
		}
	}
	s.load.Lists++
	s.load.Records += len(records)
	return ok(records)
}

// candidates returns the machines that a query could match, in the order of their creation. It uses the indexes, so
// that a query for a few machines does not scan them all.
func (s *MAAS) candidates(form url.Values) (found []*machine) {
	for _, id := range form["id"] {
		found = append(found, s.byID[id])
	}
	for _, name := range form["hostname"] {
		found = append(found, s.byName[nameKey(name)])
	}
	for _, mac := range form["mac_address"] {
		found = append(found, s.byMAC[mac])
	}
	if found == nil {
		return s.machines
	}
	found = slices.DeleteFunc(found, func(m *machine) bool { return m == nil })
	slices.SortFunc(found, func(a, b *machine) int { return a.number - b.number })
	return slices.Compact(found)
}

func filter(form url.Values) func(*machine) bool {
	hostnames, ids, macs := form["hostname"], form["id"], form["mac_address"]
	return func(m *machine) bool {
		return allows(hostnames, m.Hostname) && allows(ids, m.SystemID) &&
			slices.ContainsFunc(m.macs, func(mac string) bool { return allows(macs, mac) }) &&
			allows(form["status"], m.Status.Label()) && !slices.Contains(form["not_status"], m.Status.Label()) &&
			allows(form["zone"], m.Zone.Name) && allows(form["pool"], m.Pool.Name) &&
			!slices.ContainsFunc(form["tags"], func(tag string) bool { return !slices.Contains(m.Tags, tag) })
	}
}

// checkFilters validates a query's filters. A zone, pool or tag exists only if some machine has it.
func (s *MAAS) checkFilters(r *http.Request) formErrors {
	errs := formErrors{}
	for key, values := range r.Form {
		for _, value := range values {
			switch key {
			case "hostname", "id":
			case "zone", "pool", "tags":
				if !slices.ContainsFunc(s.machines, filter(url.Values{key: {value}})) {
					if key == "tags" {
						value = "'" + value + "'"
					}
					errs.add(key, "No such %s(s): %s.", strings.TrimSuffix(key, "s"), value)
				}
			case "mac_address":
				if _, err := net.ParseMAC(value); err != nil {
					errs.add(key, "'%s' is not a valid MAC address.", value)
				}
			case "status", "not_status":
				if status, known := maas.ParseStatus(value); !known || status.Label() != value {
					errs.add(key, notAChoice, value)
				}
			default:
				errs.add(key, "No such constraint.")
			}
		}
	}
	return errs
}

func (s *MAAS) read(r *http.Request, m *machine) response {
	switch r.Form.Get("op") {
	case "":
		return s.show(m)
	case "power_parameters":
		if !s.user.Admin {
			return text(http.StatusForbidden, "")
		}
		return ok(m.power)
	}
	return unrecognised(r)
}

// results serves one result set. The simulator keeps only the scripts that failed.
func (s *MAAS) results(r *http.Request, m *machine) response {
	scripts, found := m.results[maas.ResultSet(r.PathValue("set"))]
	if !found {
		return text(http.StatusBadRequest, `Unknown id "%s" must be current-commissioning, current-testing, `+
			"current-installation, or the id number of a specific result.", r.PathValue("set"))
	}
	if r.Form.Get("op") == "download" {
		return text(http.StatusOK, "%s", scripts[0].Output)
	}
	scripts = slices.Clone(scripts)
	if !r.Form.Has("include_output") {
		for i := range scripts {
			scripts[i].Output = nil
		}
	}
	return ok(map[string]any{"system_id": m.SystemID, "results": scripts})
}

// scriptTime returns when the machine's latest script started. As in MAAS, the time is local but labelled as UTC.
func (s *MAAS) scriptTime(m *machine) string {
	return m.scriptStart.In(s.cfg.TimeZone).Format("Mon, 02 Jan 2006 15:04:05") + " -0000"
}

// resultSets serves the few script results that the client needs: a pending script, the start time of the latest
// script, and the script that created a BMC account.
func (s *MAAS) resultSets(_ *http.Request, m *machine) response {
	scripts := []map[string]any{{"started": nil, "starttime": ""}}
	if !m.scriptStart.IsZero() {
		scripts = append(scripts, map[string]any{
			"started":   s.scriptTime(m),
			"starttime": float64(m.scriptStart.UnixMilli()) / 1000,
		})
	}
	if m.madeAccount {
		scripts = append(scripts, map[string]any{
			"name": "30-maas-01-bmc-config", "status": 2,
			"parameters": map[string]maas.ScriptParameter{"maas_auto_ipmi_user": {Value: bmcUser}},
		})
	}
	return ok([]map[string]any{{"system_id": m.SystemID, "results": scripts}})
}

// getConfig serves MAAS's default settings for erasing disks.
func getConfig(r *http.Request) response {
	name := r.Form.Get("name")
	value, known := map[string]bool{
		"disk_erase_with_secure_erase": true, "disk_erase_with_quick_erase": false, "enable_disk_erasing_on_release": false,
	}[name]
	switch {
	case r.Form.Get("op") != "get_config":
		return unrecognised(r)
	case !known:
		return formErrors{name: {name + " is not a valid config setting"}}.response()
	}
	return ok(value)
}
