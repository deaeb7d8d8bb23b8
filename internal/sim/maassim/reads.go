package maassim

import (
	"net"
	"net/http"
	"slices"

	"github.com/muster-fleet/muster/internal/maas"
)

func (s *MAAS) whoAmI(r *http.Request) answer {
	if r.Form.Get("op") != "whoami" {
		return unrecognised(r)
	}
	return ok(maas.User{Name: User, Admin: true})
}

func (s *MAAS) list(r *http.Request) answer {
	if wrong := checkFilters(r); len(wrong) > 0 {
		return wrong.answer()
	}
	records := []record{}
	for _, m := range s.machines {
		if admits(r.Form["hostname"], m.Hostname) && admits(r.Form["id"], m.SystemID) &&
			admits(r.Form["status"], m.Status.Label()) && !slices.Contains(r.Form["not_status"], m.Status.Label()) &&
			slices.ContainsFunc(m.macs, func(mac string) bool { return admits(r.Form["mac_address"], mac) }) {
			records = append(records, m.record())
		}
	}
	s.load.Lists++
	s.load.Records += len(records)
	return ok(records)
}

func checkFilters(r *http.Request) complaints {
	wrong := complaints{}
	for filter, values := range r.Form {
		for _, value := range values {
			switch filter {
			case "hostname", "id":
			case "mac_address":
				if _, err := net.ParseMAC(value); err != nil {
					wrong.add(filter, "'%s' is not a valid MAC address.", value)
				}
			case "status", "not_status":
				if status, known := maas.ParseStatus(value); !known || status.Label() != value {
					wrong.add(filter, notAChoice, value)
				}
			default:
				wrong.add(filter, "No such constraint.")
			}
		}
	}
	return wrong
}

func (s *MAAS) read(r *http.Request, m *machine) answer {
	switch r.Form.Get("op") {
	case "":
		s.load.Records++
		return ok(m.record())
	case "power_parameters":
		return ok(m.power)
	}
	return unrecognised(r)
}

// results has only the scripts that failed.
func (s *MAAS) results(r *http.Request, m *machine) answer {
	script, found := m.results[maas.ResultSet(r.PathValue("set"))]
	if !found {
		return text(http.StatusBadRequest, `Unknown id "%s" must be current-commissioning, current-testing, `+
			"current-installation, or the id number of a specific result.", r.PathValue("set"))
	}
	if !r.Form.Has("include_output") {
		script.Output = nil
	}
	return ok(map[string]any{"system_id": m.SystemID, "results": []maas.Script{script}})
}
