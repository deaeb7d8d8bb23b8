package maassim

import (
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

func version(*http.Request) answer { return ok(map[string]string{"version": "3.4.10"}) }

func (s *MAAS) whoAmI(r *http.Request) answer {
	if r.Form.Get("op") != "whoami" {
		return unrecognised(r)
	}
	return ok(s.user)
}

// listDomains has those of the Config, and those that machines are in.
func (s *MAAS) listDomains(*http.Request) answer {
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

func (s *MAAS) list(r *http.Request) answer {
	if wrong := s.checkFilters(r); len(wrong) > 0 {
		return wrong.answer()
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

// candidates spares a query for some machines a look at all the others. It keeps the order of creation.
func (s *MAAS) candidates(form url.Values) (found []*machine) {
	for _, id := range form["id"] {
		found = append(found, s.byID[id])
	}
	for _, name := range form["hostname"] {
		found = append(found, s.byName[key(name)])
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
		return admits(hostnames, m.Hostname) && admits(ids, m.SystemID) &&
			slices.ContainsFunc(m.macs, func(mac string) bool { return admits(macs, mac) }) &&
			admits(form["status"], m.Status.Label()) && !slices.Contains(form["not_status"], m.Status.Label()) &&
			admits(form["zone"], m.Zone.Name) && admits(form["pool"], m.Pool.Name) &&
			!slices.ContainsFunc(form["tags"], func(tag string) bool { return !slices.Contains(m.Tags, tag) })
	}
}

// checkFilters takes the zones, pools and tags that machines have for all that exist.
func (s *MAAS) checkFilters(r *http.Request) complaints {
	wrong := complaints{}
	for key, values := range r.Form {
		for _, value := range values {
			switch key {
			case "hostname", "id":
			case "zone", "pool", "tags":
				if !slices.ContainsFunc(s.machines, filter(url.Values{key: {value}})) {
					if key == "tags" {
						value = "'" + value + "'"
					}
					wrong.add(key, "No such %s(s): %s.", strings.TrimSuffix(key, "s"), value)
				}
			case "mac_address":
				if _, err := net.ParseMAC(value); err != nil {
					wrong.add(key, "'%s' is not a valid MAC address.", value)
				}
			case "status", "not_status":
				if status, known := maas.ParseStatus(value); !known || status.Label() != value {
					wrong.add(key, notAChoice, value)
				}
			default:
				wrong.add(key, "No such constraint.")
			}
		}
	}
	return wrong
}

func (s *MAAS) read(r *http.Request, m *machine) answer {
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

// results has only the scripts that failed.
func (s *MAAS) results(r *http.Request, m *machine) answer {
	scripts, found := m.results[maas.ResultSet(r.PathValue("set"))]
	if !found {
		return text(http.StatusBadRequest, `Unknown id "%s" must be current-commissioning, current-testing, `+
			"current-installation, or the id number of a specific result.", r.PathValue("set"))
	}
	if r.Form.Get("op") == "download" {
		return text(http.StatusOK, "%s", scripts[0].Output)
	}
	if scripts = slices.Clone(scripts); !r.Form.Has("include_output") {
		for i := range scripts {
			scripts[i].Output = nil
		}
	}
	return ok(map[string]any{"system_id": m.SystemID, "results": scripts})
}

// scriptTime is the start of the machine's latest script, in local time that is marked as UTC.
func (s *MAAS) scriptTime(m *machine) string {
	return m.scripted.In(s.cfg.TimeZone).Format("Mon, 02 Jan 2006 15:04:05") + " -0000"
}

// resultSets has only a script that is pending, the start of the latest, and the one that made a BMC account.
func (s *MAAS) resultSets(_ *http.Request, m *machine) answer {
	scripts := []map[string]any{{"started": nil, "starttime": ""}}
	if !m.scripted.IsZero() {
		scripts = append(scripts, map[string]any{
			"started":   s.scriptTime(m),
			"starttime": float64(m.scripted.UnixMilli()) / 1000,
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

// getConfig has the defaults of the settings for erasing.
func getConfig(r *http.Request) answer {
	name := r.Form.Get("name")
	value, known := map[string]bool{
		"disk_erase_with_secure_erase": true, "disk_erase_with_quick_erase": false, "enable_disk_erasing_on_release": false,
	}[name]
	switch {
	case r.Form.Get("op") != "get_config":
		return unrecognised(r)
	case !known:
		return complaints{name: {name + " is not a valid config setting"}}.answer()
	}
	return ok(value)
}
