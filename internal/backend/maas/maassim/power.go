package maassim

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// bmcUser is the account that commissioning makes on a BMC.
const bmcUser = "maas"

// drivers holds the settings of the power types that were recorded, with their defaults. Other types take any.
var drivers = map[string]map[string]any{
	"manual":  {},
	"redfish": {"power_address": "", "power_user": "", "power_pass": "", "node_id": ""},
	"ipmi": {
		"power_address": "", "power_user": "", "power_pass": "", "k_g": "", "mac_address": "",
		"power_driver": "LAN_2_0", "power_boot_type": "auto", "cipher_suite_id": "3", "privilege_level": "OPERATOR",
		"workaround_flags": []string{"opensesspriv"},
	},
}

// powerIn returns the power settings that a form sets.
func powerIn(form url.Values) map[string]any {
	given := map[string]any{}
	for field, values := range form {
		switch name, isPower := strings.CutPrefix(field, "power_parameters_"); {
		case !isPower:
		case name == "workaround_flags":
			given[name] = values
		default:
			given[name] = values[len(values)-1]
		}
	}
	return given
}

// powerAfter returns the power type and the settings that a form leads to. A new type keeps those that it shares.
func (m *machine) powerAfter(form url.Values) (kind string, power map[string]any) {
	kind, power = cmp.Or(form.Get("power_type"), m.PowerType), map[string]any{}
	maps.Copy(power, drivers[kind])
	for name, value := range m.power {
		if _, shared := power[name]; shared || kind == m.PowerType {
			power[name] = value
		}
	}
	maps.Copy(power, powerIn(form))
	return kind, power
}

// checkPower judges the power settings of an update.
func (m *machine) checkPower(form url.Values, wrong complaints) {
	const field = "power_parameters"
	given := powerIn(form)
	kind, power := m.powerAfter(form)
	driver, recorded := drivers[kind]
	if !recorded || len(given) == 0 && kind == m.PowerType {
		return
	}
	unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(given)), func(name string) bool { return driver[name] != nil })
	switch protocol := power["power_driver"]; {
	case len(unknown) > 0:
		wrong.add(field, "Unknown parameter(s): %s.", strings.Join(unknown, ", "))
	case power["power_address"] == "":
		wrong.add(field, "This field is required.")
	case kind == "ipmi" && protocol != "LAN" && protocol != "LAN_2_0":
		wrong.add(field, "Power driver: '%s' is not a valid power_driver.  It should be one of: 'LAN', 'LAN_2_0'.", protocol)
	}
}

// makeBMCAccount is what commissioning does unless told to skip it: it replaces the account that MAAS was given.
func (m *machine) makeBMCAccount() {
	if !m.skipBMC && (m.PowerType == "ipmi" || m.PowerType == "redfish") {
		m.madeAccount, m.power["power_user"], m.power["power_pass"] = true, bmcUser, rand.Text()
	}
}
