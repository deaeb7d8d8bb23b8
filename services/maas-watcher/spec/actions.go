package spec

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

// Enlist makes MAAS know a machine. A machine that is new to MAAS starts commissioning.
var Enlist = action.Spec[EnlistParams]{
	Name: "maas.enlist", Service: service, Effect: action.Changes, Timeout: 5 * time.Minute,
}

// Wait waits for a machine to show a status. Each retry applies one remedy.
var Wait = action.Spec[WaitParams]{
	Name: "maas.wait", Service: service, Effect: action.Remedies, Timeout: 15 * time.Minute,
}

// Deploy installs an operating system on a machine, and waits until it is Deployed.
var Deploy = action.Spec[DeployParams]{
	Name: "maas.deploy", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
}

// Release gives a machine back to MAAS, even a Deployed one, and waits until it is Ready.
var Release = action.Spec[ReleaseParams]{
	Name: "maas.release", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
}

// Source gives the machines that MAAS knows.
var Source = action.SourceSpec[Query]{Name: "maas", Service: service}

// EnlistParams are the parameters of maas.enlist: a machine, as salt-formula-maas describes one.
type EnlistParams struct {
	PXEInterfaceMAC []string `json:"pxe_interface_mac"`
	// Interface is the formula's older form. Its MAC wins over PXEInterfaceMAC.
	Interface Interface `json:"interface"`
	// PowerParameters holds power_type and that driver's settings. Without any, a new machine's power is manual.
	PowerParameters map[string]any `json:"power_parameters"`
	// Architecture is amd64/generic for a new machine, unless set.
	Architecture           string `json:"architecture"`
	IgnoreDeployedMachines bool   `json:"ignore_deployed_machines"`
	// SkipBMCConfig has MAAS keep using the BMC account in PowerParameters. Otherwise commissioning makes its own.
	SkipBMCConfig bool `json:"skip_bmc_config"`

	// The formula's other keys are read only to be refused with a reason.
	Interfaces   any `json:"interfaces"`
	DiskLayout   any `json:"disk_layout"`
	DistroSeries any `json:"distro_series"`
	HWEKernel    any `json:"hwe_kernel"`
}

// Validate checks the parameters. It leaves the MACs in PXEInterfaceMAC and the keys of PowerParameters as MAAS
// spells them.
func (p *EnlistParams) Validate() error {
	switch {
	case p.Interface.setsMoreThanMAC():
		return action.BadKey("interface", "maas.enlist takes only mac; the rest belongs to a maas.configure stage")
	case p.Interfaces != nil:
		return action.BadKey("interfaces", "belongs to a maas.configure stage")
	case p.DiskLayout != nil:
		return action.BadKey("disk_layout", "belongs to a maas.configure stage")
	case p.DistroSeries != nil:
		return action.BadKey("distro_series", "belongs to a maas.deploy stage")
	case p.HWEKernel != nil:
		return action.BadKey("hwe_kernel", "belongs to a maas.deploy stage")
	}
	if err := p.validateMACs(); err != nil {
		return err
	}
	return p.validatePower()
}

func (p *EnlistParams) validateMACs() error {
	key, given := "pxe_interface_mac", p.PXEInterfaceMAC
	if p.Interface.MAC != "" {
		key, given = "interface", []string{p.Interface.MAC}
	}
	if len(given) == 0 {
		return action.BadKey(key, "is needed: MAAS knows a machine by the MAC address that it boots from")
	}
	p.PXEInterfaceMAC = nil
	for _, text := range given {
		mac, err := parseMAC(text)
		if err != nil {
			return action.BadKey(key, "%v", err)
		}
		if !slices.Contains(p.PXEInterfaceMAC, mac) {
			p.PXEInterfaceMAC = append(p.PXEInterfaceMAC, mac)
		}
	}
	return nil
}

// parseMAC returns an address in the one spelling that MAAS's filter matches.
func parseMAC(text string) (string, error) {
	mac, err := net.ParseMAC(strings.TrimSpace(text))
	if err != nil || len(mac) != 6 {
		return "", fmt.Errorf("%.40q is not a MAC address such as 52:54:00:12:34:56", text)
	}
	return mac.String(), nil
}

// powerAliases maps the formula's names for power settings to MAAS's.
var powerAliases = map[string]string{
	"power_password":      "power_pass",
	"power_nova_id":       "nova_id",
	"power_os_tenantname": "os_tenantname",
	"power_os_username":   "os_username",
	"power_os_password":   "os_password",
	"power_os_authurl":    "os_authurl",
}

func (p *EnlistParams) validatePower() error {
	const key = "power_parameters"
	if _, whole := action.AsReference(p.PowerParameters); whole || len(p.PowerParameters) == 0 {
		return nil
	}
	power := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(p.PowerParameters)) {
		value := p.PowerParameters[name]
		switch value := value.(type) {
		case nil:
			continue
		case string, float64, bool:
		case []any:
			notText := func(flag any) bool { _, isText := flag.(string); return !isText }
			if name != "workaround_flags" || slices.ContainsFunc(value, notText) {
				return action.BadKey(key, "%s must be a single value; only workaround_flags can be a list of words", name)
			}
		default:
			if _, ok := action.AsReference(value); !ok {
				return action.BadKey(key, "%s must be a single value, or a reference to a secret", name)
			}
		}
		own, isAlias := powerAliases[name]
		if !isAlias {
			own = name
		} else if p.PowerParameters[own] != nil {
			return action.BadKey(key, "%s and %s are the same setting; keep one", name, own)
		}
		power[own] = value
	}
	if kind := power["power_type"]; len(power) > 0 && (kind == nil || kind == "") {
		return action.BadKey(key, "needs a power_type, such as ipmi: without one MAAS would use none of these settings")
	}
	p.PowerParameters = power
	return nil
}

// WaitParams are the parameters of maas.wait.
type WaitParams struct {
	// Status lists the statuses of which any will do, in any letter case. The default is Ready.
	Status []string `json:"status"`
	// IgnoreDeployedMachines leaves a machine that is Deployed when first seen alone for the rest of the run.
	IgnoreDeployedMachines bool `json:"ignore_deployed_machines"`
	// OverrideFailedTesting lets a retry accept a machine whose hardware tests failed.
	OverrideFailedTesting bool `json:"override_failed_testing"`
	// SkipBMCConfig keeps a retry's commissioning from making a BMC account. That of a maas.enlist stage counts too.
	SkipBMCConfig bool `json:"skip_bmc_config"`

	// These say what the machine must have when Deployed is awaited, and what a retry installs, as for maas.deploy.
	// Without DistroSeries a retry installs nothing.
	DistroSeries string `json:"distro_series"`
	HWEKernel    string `json:"hwe_kernel"`
	UserData     any    `json:"user_data"`
}

// Validate checks the parameters, and leaves Status as MAAS spells it.
func (p *WaitParams) Validate() error {
	given := p.Status
	if len(given) == 0 {
		given = []string{"Ready"}
	}
	p.Status = nil
	// The formula writes several as "Ready|Deployed".
	for text := range strings.SplitSeq(strings.Join(given, "|"), "|") {
		status, ok := ParseStatus(text)
		if !ok {
			return action.BadKey("status", "%.40q is not a MAAS status: %s", text, strings.Join(Statuses, ", "))
		}
		p.Status = append(p.Status, status)
	}
	return validateUserData(p.UserData)
}

// Timeout allows for an installation when Deployed is awaited.
func (p *WaitParams) Timeout() time.Duration {
	if slices.Contains(p.Status, "Deployed") {
		return Deploy.Timeout
	}
	return Wait.Timeout
}

// DeployParams are the parameters of maas.deploy. MAAS chooses what is not set.
type DeployParams struct {
	DistroSeries string `json:"distro_series"`
	HWEKernel    string `json:"hwe_kernel"`
	// UserData is the text that cloud-init gets, or a reference to a secret that holds it.
	UserData any `json:"user_data"`
}

// Validate checks the parameters.
func (p *DeployParams) Validate() error { return validateUserData(p.UserData) }

func validateUserData(userData any) error {
	_, isText := userData.(string)
	if _, isReference := action.AsReference(userData); userData != nil && !isText && !isReference {
		return action.BadKey("user_data", "must be text, as in `user_data: |`, or a reference to a secret")
	}
	return nil
}

// ReleaseParams are the parameters of maas.release.
type ReleaseParams struct {
	// Erase erases the disks first. MAAS can also be set to do so on every release.
	Erase bool `json:"erase"`
	// QuickErase wipes only the ends of each disk, and SecureErase uses the drive's own command. MAAS's settings
	// decide what is not set.
	QuickErase  *bool `json:"quick_erase"`
	SecureErase *bool `json:"secure_erase"`
}

// Validate checks the parameters.
func (p *ReleaseParams) Validate() error {
	switch {
	case p.QuickErase != nil && *p.QuickErase && !p.Erase:
		return action.BadKey("quick_erase", "erases nothing without erase: true")
	case p.SecureErase != nil && *p.SecureErase && !p.Erase:
		return action.BadKey("secure_erase", "erases nothing without erase: true")
	}
	return nil
}

// Query picks the machines that are in any of the zones, in any of the pools, and have all the tags.
// With no key it picks every machine.
type Query struct {
	Zone []string `json:"zone"`
	Pool []string `json:"pool"`
	Tags []string `json:"tags"`
}

// Validate refuses a key that is empty, which MAAS would take as no condition.
func (q *Query) Validate() error {
	blank := func(name string) bool { return strings.Trim(name, ", \t") == "" }
	for i, names := range [][]string{q.Zone, q.Pool, q.Tags} {
		if names != nil && len(names) == 0 || slices.ContainsFunc(names, blank) {
			return action.BadKey([]string{"zone", "pool", "tags"}[i], "is empty; leave it out if any will do")
		}
	}
	return nil
}
