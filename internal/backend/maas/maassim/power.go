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

// drivers holds the settings and defaults of the power types that were recorded from a real MAAS. Other power types
// accept any settings.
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

// powerAfter returns the power type and settings that the machine would have after applying the form. If the type
// changes, the settings that both types have keep their values.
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

// checkPower validates the power settings of an update.
func (m *machine) checkPower(form url.Values, errs formErrors) {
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
		errs.add(field, "Unknown parameter(s): %s.", strings.Join(unknown, ", "))
	case power["power_address"] == "":
		errs.add(field, "This field is required.")
	case kind == "ipmi" && protocol != "LAN" && protocol != "LAN_2_0":
		errs.add(field, "Power driver: '%s' is not a valid power_driver.  It should be one of: 'LAN', 'LAN_2_0'.", protocol)
	}
}

// makeBMCAccount replaces the machine's BMC account with a new account, as commissioning does unless skip_bmc_config is
// set.
func (m *machine) makeBMCAccount() {
	if !m.skipBMC && (m.PowerType == "ipmi" || m.PowerType == "redfish") {
		m.madeAccount, m.power["power_user"], m.power["power_pass"] = true, bmcUser, rand.Text()
	}
}
