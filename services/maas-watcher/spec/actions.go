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

// Enlist adds a machine to MAAS, or corrects its power settings. MAAS starts commissioning a machine that is added.
//
// What it does depends on what MAAS already has:
//   - If MAAS has neither the name nor a MAC address, muster creates the machine. If MAAS lacks the name's domain, the
//     machine goes into the domain `maas`, provided that is the default domain.
//   - If MAAS has the name with those MAC addresses, muster corrects the power settings and the architecture. A Deploying
//     or Deployed machine that differs fails with `mismatch`.
//   - If an unowned New machine has the MAC address, muster gives it the name and the settings. A retry of `maas.wait`
//     commissions it.
//   - If the name has other MAC addresses, or any other machine has the MAC address, the target fails with `mismatch`.
var Enlist = action.Spec[EnlistParams]{
	Name: "maas.enlist", Service: service, Effect: action.Changes, Timeout: 5 * time.Minute,
	Outputs: outputs,
}

// Wait waits for a machine to reach a status. Each retry takes one step to recover the machine, such as commissioning it
// again.
//
// The first try only reads. It fails at once if the machine cannot reach the status by itself, as from New to Ready. A
// retry first lets a running operation end, or reach MAAS's `node_timeout` (30 minutes by default).
//
// In a wait for Ready, a retry commissions a machine that is New or in Failed commissioning. That resets the machine's
// storage and network settings. It releases a machine that is in Failed deployment or Releasing failed.
//
// In a wait for Deployed that does not also list Ready, a retry acts only if `distro_series` is set. It releases a failed
// machine in the same way, and deploys a Ready or Allocated machine. It cannot repeat the failed installation, because MAAS
// does not return the user data.
var Wait = action.Spec[WaitParams]{
	Name: "maas.wait", Service: service, Effect: action.Remedies, Timeout: 15 * time.Minute,
	Outputs: outputs,
}

// Deploy installs an operating system on a machine, and waits until it is Deployed.
//
// The machine must be Ready or Allocated. A retry first releases a failed installation, and keeps the end of the
// installer's log in the report.
//
// A machine that is already Deployed succeeds if it belongs to the API key's user and has the plan's release and kernel.
// Otherwise it fails with `mismatch`. MAAS does not show user data, so release the machine first to apply new user data.
var Deploy = action.Spec[DeployParams]{
	Name: "maas.deploy", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
	Outputs: outputs,
}

// Release returns a machine to MAAS, even if the machine is Deployed, and waits until it is Ready.
//
// It refuses a machine that is locked, Broken or another user's. A machine in Failed disk erasing is erased again, even
// without `erase`.
//
// With `erase`, success means that MAAS's log shows an erasure of any kind after the last installation. A Ready machine
// without one is allocated and released, since MAAS erases only on a release. If muster asked for an erasure and the log
// does not show it, the machine fails with `outcome_unknown`. Only `muster retry` then erases it again.
//
// From 3.5 on, a MAAS that erases on every release always uses the method in its own settings. If the plan asks for
// another method, the machine fails with `refused` and is not released.
//
// A retry spares a machine that has been installed again since the first try, and fails with `mismatch`.
var Release = action.Spec[ReleaseParams]{
	Name: "maas.release", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
	Outputs: outputs, Destroys: action.Destruction{Verb: "release", Noun: "machine"},
}

// The output of every action.
const (
	// AddressOutput is a Deployed machine's address on the network that it boots from, also through a bond or a bridge.
	// Without a link there, it is the address of the default route, or else the machine's only address. If none of these
	// applies, the output is missing, and the target needs an `address`.
	AddressOutput = "address"
)

var outputs = []string{AddressOutput}

// Source lists machines from MAAS as targets.
//
// `{maas: {}}` gives every machine that the API key can see. A zone, pool or tag that MAAS lacks is an error. Each target
// has MAAS's full name, the labels `zone` and `pool`, and an address if it is Deployed.
var Source = action.SourceSpec[Query]{Name: "maas", Service: service}

// EnlistParams are the parameters of maas.enlist. They describe a machine with the keys of salt-formula-maas.
type EnlistParams struct {
	// PXEInterfaceMAC is the address of the network card that the machine boots from. It can be a list.
	PXEInterfaceMAC []string `json:"pxe_interface_mac"`
	// Interface is salt-formula-maas's older way to give the MAC address. It overrides PXEInterfaceMAC. Only its `mac`
	// may be set here.
	Interface Interface `json:"interface"`
	// PowerParameters holds `power_type` and the settings of that power driver, under MAAS's or salt-formula-maas's names.
	// `workaround_flags` can be a list. By default, a new machine gets the power type manual.
	PowerParameters map[string]any `json:"power_parameters"`
	// Architecture defaults to amd64/generic for a new machine.
	Architecture string `json:"architecture"`
	// IgnoreDeployedMachines makes the rest of the run skip a machine that is already Deployed, and its children. The
	// machine is `ignored`, with the reason `already_deployed`.
	IgnoreDeployedMachines bool `json:"ignore_deployed_machines"`
	// SkipBMCConfig makes MAAS use the BMC account in PowerParameters, in place of any other. By default, commissioning
	// creates a new account. A later maas.enlist keeps that account, and so leaves `power_user`, `power_pass`, `k_g`,
	// `cipher_suite_id` and `privilege_level` alone.
	SkipBMCConfig bool `json:"skip_bmc_config"`

	// Interfaces is refused here. Move it to a maas.configure stage.
	Interfaces any `json:"interfaces"`
	// DiskLayout is refused here. Move it to a maas.configure stage.
	DiskLayout any `json:"disk_layout"`
	// DistroSeries is refused here. Move it to a maas.deploy stage.
	DistroSeries any `json:"distro_series"`
	// HWEKernel is refused here. Move it to a maas.deploy stage.
	HWEKernel any `json:"hwe_kernel"`
}

// Validate checks the parameters. It rewrites PXEInterfaceMAC and the keys of PowerParameters in MAAS's spelling.
func (p *EnlistParams) Validate() error {
	switch {
	case p.Interface.setsMoreThanMAC():
		return action.BadKey("interface", "maas.enlist takes only mac; move the other keys to a maas.configure stage")
	case p.Interfaces != nil:
		return action.BadKey("interfaces", "is not used by maas.enlist; move it to a maas.configure stage")
	case p.DiskLayout != nil:
		return action.BadKey("disk_layout", "is not used by maas.enlist; move it to a maas.configure stage")
	case p.DistroSeries != nil:
		return action.BadKey("distro_series", "is not used by maas.enlist; move it to a maas.deploy stage")
	case p.HWEKernel != nil:
		return action.BadKey("hwe_kernel", "is not used by maas.enlist; move it to a maas.deploy stage")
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
		return action.BadKey(key, "is needed: MAAS identifies a machine by the MAC address that it boots from")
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

// parseMAC returns a MAC address in lower case with colons, the only spelling that MAAS's filter matches.
func parseMAC(text string) (string, error) {
	mac, err := net.ParseMAC(strings.TrimSpace(text))
	if err != nil || len(mac) != 6 {
		return "", fmt.Errorf("%.40q is not a MAC address such as 52:54:00:12:34:56", text)
	}
	return mac.String(), nil
}

// powerAliases maps salt-formula-maas's names for power settings to MAAS's names.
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
	if _, isReference := action.AsReference(p.PowerParameters); isReference || len(p.PowerParameters) == 0 {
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
		maasName, isAlias := powerAliases[name]
		if !isAlias {
			maasName = name
		} else if p.PowerParameters[maasName] != nil {
			return action.BadKey(key, "%s and %s are the same setting; keep one", name, maasName)
		}
		power[maasName] = value
	}
	if kind := power["power_type"]; len(power) > 0 && (kind == nil || kind == "") {
		return action.BadKey(key, "needs a power_type, such as ipmi; without a type MAAS ignores the other power settings")
	}
	p.PowerParameters = power
	return nil
}

// WaitParams are the parameters of maas.wait.
type WaitParams struct {
	// Status lists the statuses to wait for, in any letter case. Reaching any one of them is a success. The default is
	// Ready. If Deployed is listed, the default timeout is 30m.
	Status []string `json:"status"`
	// IgnoreDeployedMachines makes the rest of the run skip a machine that is already Deployed when this stage first sees
	// it. In a wait for Ready, a Deploying machine is skipped once it is Deployed.
	IgnoreDeployedMachines bool `json:"ignore_deployed_machines"`
	// OverrideFailedTesting lets a retry accept a machine whose hardware tests failed, if no system is installed on it.
	OverrideFailedTesting bool `json:"override_failed_testing"`
	// SkipBMCConfig stops a retry from creating a BMC account when it commissions the machine. Setting skip_bmc_config in
	// the target's maas.enlist stage has the same effect.
	SkipBMCConfig bool `json:"skip_bmc_config"`

	// DistroSeries is the OS release that the machine must have, if the stage waits for Deployed. A retry installs this
	// release. If it is not set, a retry installs nothing.
	DistroSeries string `json:"distro_series"`
	// HWEKernel is the kernel that the machine must have, if the stage waits for Deployed. A retry installs this kernel.
	HWEKernel string `json:"hwe_kernel"`
	// UserData is passed to cloud-init when a retry installs the machine, as in maas.deploy.
	UserData any `json:"user_data" script:"true"`
}

// Validate checks the parameters, and rewrites Status in MAAS's spelling.
func (p *WaitParams) Validate() error {
	given := p.Status
	if len(given) == 0 {
		given = []string{"Ready"}
	}
	p.Status = nil
	// salt-formula-maas writes a list of statuses as "Ready|Deployed".
	for text := range strings.SplitSeq(strings.Join(given, "|"), "|") {
		status, ok := ParseStatus(text)
		if !ok {
			return action.BadKey("status", "%.40q is not a MAAS status; use one of: %s", text, strings.Join(Statuses, ", "))
		}
		p.Status = append(p.Status, status)
	}
	return validateUserData(p.UserData)
}

// Timeout returns the default timeout. A wait for Deployed gets as long as an installation does.
func (p *WaitParams) Timeout() time.Duration {
	if slices.Contains(p.Status, "Deployed") {
		return Deploy.Timeout
	}
	return Wait.Timeout
}

// DeployParams are the parameters of maas.deploy. MAAS uses its defaults for keys that are not set.
type DeployParams struct {
	// DistroSeries is the OS release, such as jammy. By default, MAAS chooses.
	DistroSeries string `json:"distro_series"`
	// HWEKernel is the kernel. By default, MAAS chooses.
	HWEKernel string `json:"hwe_kernel"`
	// UserData is the text for cloud-init, or a `{file: PATH}` or `{secret: NAME}` that holds it. A byte-order mark is
	// dropped, and CRLF becomes LF.
	UserData any `json:"user_data" script:"true"`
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
	// Erase erases the disks before the release. That can take hours, so raise the stage's `timeout`. MAAS can also be
	// configured to erase on every release.
	Erase bool `json:"erase"`
	// QuickErase wipes only the start and the end of each disk. The default comes from MAAS's settings.
	QuickErase *bool `json:"quick_erase"`
	// SecureErase uses the drive's own erase command. The default comes from MAAS's settings.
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

// Query selects the machines that are in any of the zones, are in any of the pools, and have all of the tags. An empty
// query selects every machine.
type Query struct {
	// Zone selects the machines that are in any of these zones.
	Zone []string `json:"zone"`
	// Pool selects the machines that are in any of these pools.
	Pool []string `json:"pool"`
	// Tags selects the machines that have all of these tags.
	Tags []string `json:"tags"`
}

// Validate refuses a key with an empty value, because MAAS would treat it as matching every machine.
func (q *Query) Validate() error {
	blank := func(name string) bool { return strings.Trim(name, ", \t") == "" }
	keys := []string{"zone", "pool", "tags"}
	for i, names := range [][]string{q.Zone, q.Pool, q.Tags} {
		if names != nil && len(names) == 0 || slices.ContainsFunc(names, blank) {
			return action.BadKey(keys[i], "is empty; give a name, or remove the key to match every machine")
		}
	}
	return nil
}
