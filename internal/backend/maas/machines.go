package maas

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
)

// Machine is the part of MAAS's record that muster reads.
type Machine struct {
	SystemID string `json:"system_id"`
	// Hostname is the short name. It is unique across domains.
	Hostname string `json:"hostname"`
	FQDN     string `json:"fqdn"`
	Domain   Domain `json:"domain"`
	Status   Status `json:"status"`
	// StatusMessage is the newest event at INFO or above. It can be older than Status.
	StatusMessage string      `json:"status_message"`
	Owner         string      `json:"owner"`
	Locked        bool        `json:"locked"`
	Architecture  string      `json:"architecture"`
	PowerType     string      `json:"power_type"`
	OS            string      `json:"osystem"`
	DistroSeries  string      `json:"distro_series"`
	HWEKernel     string      `json:"hwe_kernel"`
	Addresses     []string    `json:"ip_addresses"`
	BootInterface Interface   `json:"boot_interface"`
	Interfaces    []Interface `json:"interface_set"`
	// Gateways has the keys ipv4 and ipv6.
	Gateways map[string]Gateway `json:"default_gateways"`
	BootDisk Disk               `json:"boot_disk"`
	Disks    []Disk             `json:"blockdevice_set"`
	Zone     Group              `json:"zone"`
	Pool     Group              `json:"pool"`
	Tags     []string           `json:"tag_names"`
	// VMHost is set if the machine is a VM on one of MAAS's VM hosts.
	VMHost Group `json:"pod,omitzero"`
}

// StockDomain is the domain that a new MAAS has. Machines end up in it when nobody sets up another.
const StockDomain = "maas"

// Domain is a DNS domain of MAAS's.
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

// Description is what can be set on a machine. Empty fields are not sent.
type Description struct {
	// Hostname is a short name, or a full one in a domain that MAAS has.
	Hostname     string
	Architecture string
	MACs         []string
	PowerType    string
	Power        map[string]any
	// SkipBMCConfig is for the commissioning that Create starts. See Commission.
	SkipBMCConfig bool
}

func (d Description) form() url.Values {
	form := filled(map[string]string{"hostname": d.Hostname, "architecture": d.Architecture, "power_type": d.PowerType})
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

// Update changes what is set in d, whatever the machine's status.
func (c *Client) Update(ctx context.Context, systemID string, d Description) error {
	return c.write(ctx, request{method: http.MethodPut, path: machinePath(systemID), form: d.form()})
}

// Deploy starts an installation on a machine that is Ready or Allocated, be it to another user.
func (c *Client) Deploy(ctx context.Context, systemID string, image Image) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("deploy"), form: filled(map[string]string{
		"distro_series": image.DistroSeries,
		"hwe_kernel":    image.HWEKernel,
		"user_data":     base64.StdEncoding.EncodeToString([]byte(image.UserData)),
	})})
}

// Commission starts commissioning, which resets the machine's storage and network settings. Unless that is skipped,
// it also makes an account on the BMC, and stores it in place of the one in the power settings.
func (c *Client) Commission(ctx context.Context, systemID string, skipBMCConfig bool) error {
	form := Description{SkipBMCConfig: skipBMCConfig}.form()
	return c.write(ctx, request{path: machinePath(systemID), query: op("commission"), form: form})
}

// Allocate takes a Ready machine for the key's user.
func (c *Client) Allocate(ctx context.Context, systemID string) error {
	return c.write(ctx, request{path: "machines/", query: op("allocate"), form: url.Values{"system_id": {systemID}}})
}

// Release gives a machine back, be it Deployed, and discards its installer's log.
func (c *Client) Release(ctx context.Context, systemID string) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("release")})
}

// OverrideFailedTesting accepts a machine whose hardware tests failed.
func (c *Client) OverrideFailedTesting(ctx context.Context, systemID string) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("override_failed_testing")})
}

// User is whom an API key belongs to.
type User struct {
	Name  string `json:"username"`
	Admin bool   `json:"is_superuser"`
}

// WhoAmI returns the key's user. It is the cheapest proof that the URL and the key are right.
func (c *Client) WhoAmI(ctx context.Context) (User, error) {
	var user User
	_, err := c.inTurn(ctx, request{path: "users/", query: op("whoami")}, &user)
	return user, err
}

// Describe proves the URL, the key and the clock, and says which MAAS this is and whose key.
func (c *Client) Describe(ctx context.Context) (string, error) {
	var user User
	// Not in turn: a busy run's reads would hold the answer up. The version alone needs no key.
	if _, err := c.send(ctx, request{path: "users/", query: op("whoami")}, &user); err != nil {
		return "", err
	}
	version, err := c.version(ctx)
	if err != nil {
		return "", err
	}
	found := fmt.Sprintf("MAAS %s at %s, as %s", version, c.root.Host, user.Name)
	if !user.Admin {
		found += ", who is no administrator and so cannot enlist, commission or configure"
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

func filled(fields map[string]string) url.Values {
	form := url.Values{}
	for key, value := range fields {
		if value != "" {
			form.Set(key, value)
		}
	}
	return form
}
