package maas

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
)

// Machine is a machine's record in MAAS. It has only the fields that muster reads.
type Machine struct {
	SystemID string `json:"system_id"`
	// Hostname is the short name. It is unique across domains.
	Hostname string `json:"hostname"`
	FQDN     string `json:"fqdn"`
	Domain   Domain `json:"domain"`
	Status   Status `json:"status"`
	// StatusMessage is the text of the newest event at level INFO or above. It may describe an earlier status than
	// Status.
	StatusMessage string      `json:"status_message"`
	Owner         string      `json:"owner"`
	Locked        bool        `json:"locked"`
	Architecture  string      `json:"architecture"`
	BootMethod    string      `json:"bios_boot_method"`
	PowerType     string      `json:"power_type"`
	OS            string      `json:"osystem"`
	DistroSeries  string      `json:"distro_series"`
	HWEKernel     string      `json:"hwe_kernel"`
	Addresses     []string    `json:"ip_addresses"`
	BootInterface Interface   `json:"boot_interface"`
	Interfaces    []Interface `json:"interface_set"`
	// Gateways holds the default routes, under the keys "ipv4" and "ipv6".
	Gateways map[string]Gateway `json:"default_gateways"`
	BootDisk Disk               `json:"boot_disk"`
	Disks    []Disk             `json:"blockdevice_set"`
	Zone     Group              `json:"zone"`
	Pool     Group              `json:"pool"`
	Tags     []string           `json:"tag_names"`
	// VMHost is set if the machine is a VM on one of MAAS's VM hosts.
	VMHost Group `json:"pod,omitzero"`
}

// BuiltinDomain is the DNS domain that every new MAAS has. Machines go into this domain unless the site sets up
// another.
const BuiltinDomain = "maas"

// Domain is a DNS domain that MAAS manages.
type Domain struct {
	Name    string `json:"name"`
	Default bool   `json:"is_default"`
}

// Group is a zone, a resource pool or a VM host.
type Group struct {
	Name string `json:"name"`
}

// MACs returns the machine's MAC addresses, sorted.
func (m Machine) MACs() []string {
	var macs []string
	for _, nic := range m.Interfaces {
		if nic.MAC != "" {
			macs = append(macs, nic.MAC)
		}
	}
	slices.Sort(macs)
	return slices.Compact(macs)
}

// Description holds the fields with which a machine is created or updated. Empty fields are not sent.
type Description struct {
	// Hostname is a short name, or a full name in a domain that MAAS has.
	Hostname     string
	Architecture string
	MACs         []string
	PowerType    string
	Power        map[string]any
	// SkipBMCConfig stops MAAS from creating a BMC account when it commissions the new machine. See Client.Commission.
	SkipBMCConfig bool
}

func (d Description) form() url.Values {
	form := nonEmptyFields(map[string]string{
		"hostname": d.Hostname, "architecture": d.Architecture, "power_type": d.PowerType,
	})
	form["mac_addresses"] = d.MACs
	if d.SkipBMCConfig {
		form.Set("skip_bmc_config", "1")
	}
	for key, value := range d.Power {
		form["power_parameters_"+key] = formValues(value)
	}
	return form
}

// Create adds a machine. With an administrator's key, MAAS starts commissioning it.
func (c *Client) Create(ctx context.Context, d Description) error {
	return c.write(ctx, request{path: "machines/", form: d.form()})
}

// Update sets the non-empty fields of d on a machine. MAAS allows this in any status.
func (c *Client) Update(ctx context.Context, systemID string, d Description) error {
	return c.write(ctx, request{method: http.MethodPut, path: machinePath(systemID), form: d.form()})
}

// Deploy starts an installation on a machine that is Ready or Allocated. MAAS lets an administrator deploy a machine
// that is allocated to another user, so check the owner first.
func (c *Client) Deploy(ctx context.Context, systemID string, image Image) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("deploy"), form: nonEmptyFields(map[string]string{
		"distro_series": image.DistroSeries,
		"hwe_kernel":    image.HWEKernel,
		"user_data":     base64.StdEncoding.EncodeToString([]byte(image.UserData)),
	})})
}

// Commission starts commissioning, which resets the machine's storage and network settings. Unless skipBMCConfig is
// set, commissioning also creates an account on the BMC, and MAAS stores the new account in the machine's power
// settings in place of the old account.
func (c *Client) Commission(ctx context.Context, systemID string, skipBMCConfig bool) error {
	form := Description{SkipBMCConfig: skipBMCConfig}.form()
	return c.write(ctx, request{path: machinePath(systemID), query: op("commission"), form: form})
}

// Allocate reserves a Ready machine for the API key's user.
func (c *Client) Allocate(ctx context.Context, systemID string) error {
	return c.write(ctx, request{path: "machines/", query: op("allocate"), form: url.Values{"system_id": {systemID}}})
}

// Release returns a machine to MAAS's pool, even if the machine is Deployed. MAAS then discards the installer's log.
func (c *Client) Release(ctx context.Context, systemID string) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("release")})
}

// OverrideFailedTesting accepts a machine whose hardware tests failed.
func (c *Client) OverrideFailedTesting(ctx context.Context, systemID string) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("override_failed_testing")})
}

// User is the owner of an API key.
type User struct {
	Name  string `json:"username"`
	Admin bool   `json:"is_superuser"`
}

// WhoAmI returns the API key's user. It is the cheapest way to check that the URL and the key are right.
func (c *Client) WhoAmI(ctx context.Context) (User, error) {
	var user User
	_, err := c.sendThrottled(ctx, request{path: "users/", query: op("whoami")}, &user)
	return user, err
}

// Describe checks that MAAS accepts our URL, API key and clock. It returns a line with MAAS's version and the key's
// user.
func (c *Client) Describe(ctx context.Context) (string, error) {
	var user User
	// Check the key with whoami, because the version request succeeds even without a valid key. Use send and not
	// sendThrottled, so that the check does not queue behind the reads of a busy run.
	if _, err := c.send(ctx, request{path: "users/", query: op("whoami")}, &user); err != nil {
		return "", err
	}
	version, err := c.version(ctx)
	if err != nil {
		return "", err
	}
	found := fmt.Sprintf("MAAS %s at %s, as %s", version, c.root.Host, user.Name)
	if !user.Admin {
		found += ", who is not an administrator and so cannot enlist, commission or configure"
	}
	return found, nil
}

func (c *Client) version(ctx context.Context) (string, error) {
	var region struct {
		Version string `json:"version"`
	}
	_, err := c.send(ctx, request{path: "version/"}, &region)
	return region.Version, err
}

func machinePath(systemID string) string { return "machines/" + url.PathEscape(systemID) + "/" }

func op(name string) url.Values { return url.Values{"op": {name}} }

// nonEmptyFields returns a form with the fields that have a value.
func nonEmptyFields(fields map[string]string) url.Values {
	form := url.Values{}
	for key, value := range fields {
		if value != "" {
			form.Set(key, value)
		}
	}
	return form
}
