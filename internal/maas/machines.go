package maas

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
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

// Address returns where a Deployed machine is to be found. Any other has none: what it shows is a lease left over
// from commissioning, which another machine may hold by now.
func (m Machine) Address() string {
	if m.Status != Deployed {
		return ""
	}
	for _, link := range m.BootInterface.Links {
		if link.Address != "" {
			return link.Address
		}
	}
	if len(m.Addresses) > 0 { // the boot interface is part of a bond or a bridge, or uses DHCP
		return m.Addresses[0]
	}
	return ""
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

// PowerParameters returns a machine's power settings, passwords included.
func (c *Client) PowerParameters(ctx context.Context, systemID string) (map[string]any, error) {
	var settings map[string]any
	_, err := c.inTurn(ctx, request{path: machinePath(systemID), query: op("power_parameters")}, &settings)
	return settings, err
}

// Description is what can be set on a machine. Empty fields are not sent.
type Description struct {
	// Hostname is a short name, or a full one in a domain that MAAS has.
	Hostname     string
	Architecture string
	MACs         []string
	PowerType    string
	Power        map[string]any
}

func (d Description) form() url.Values {
	form := filled(map[string]string{"hostname": d.Hostname, "architecture": d.Architecture, "power_type": d.PowerType})
	form["mac_addresses"] = d.MACs
	for key, value := range d.Power {
		form.Set("power_parameters_"+key, FormValue(value))
	}
	return form
}

// FormValue spells a decoded JSON value as it is sent to MAAS.
func FormValue(value any) string {
	if number, ok := value.(float64); ok {
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return fmt.Sprint(value)
}

// Create adds a machine. With an administrator's key, MAAS starts commissioning it.
func (c *Client) Create(ctx context.Context, d Description) error {
	return c.write(ctx, request{path: "machines/", form: d.form()})
}

// Update changes what is set in d, whatever the machine's status.
func (c *Client) Update(ctx context.Context, systemID string, d Description) error {
	return c.write(ctx, request{method: http.MethodPut, path: machinePath(systemID), form: d.form()})
}

// Image is what to install. MAAS chooses what is empty.
type Image struct {
	DistroSeries string
	HWEKernel    string
	UserData     string
}

// Deploy starts an installation on a machine that is Ready or Allocated, be it to another user.
func (c *Client) Deploy(ctx context.Context, systemID string, image Image) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("deploy"), form: filled(map[string]string{
		"distro_series": image.DistroSeries,
		"hwe_kernel":    image.HWEKernel,
		"user_data":     base64.StdEncoding.EncodeToString([]byte(image.UserData)),
	})})
}

// Commission starts commissioning, which resets the machine's storage and network settings.
func (c *Client) Commission(ctx context.Context, systemID string) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("commission")})
}

// Release gives a machine back, be it Deployed, and discards its installer's log.
func (c *Client) Release(ctx context.Context, systemID string) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("release")})
}

// Erasure says how disks are erased.
type Erasure struct{ Quick, Secure bool }

// Erasure takes what is nil from MAAS's settings. From 3.5 on, a release itself takes what is left out as false.
func (c *Client) Erasure(ctx context.Context, quick, secure *bool) (how Erasure, err error) {
	setting := func(name string, given *bool) (on bool, err error) {
		if given != nil {
			return *given, nil
		}
		_, err = c.inTurn(ctx, request{path: "maas/", query: url.Values{"op": {"get_config"}, "name": {name}}}, &on)
		return on, err
	}
	if how.Quick, err = setting("disk_erase_with_quick_erase", quick); err == nil {
		how.Secure, err = setting("disk_erase_with_secure_erase", secure)
	}
	return how, err
}

// Erase is Release that erases the disks first.
func (c *Client) Erase(ctx context.Context, systemID string, how Erasure) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("release"), form: url.Values{
		"erase": {"true"}, "quick_erase": {strconv.FormatBool(how.Quick)}, "secure_erase": {strconv.FormatBool(how.Secure)},
	}})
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
	var region struct {
		Version string `json:"version"`
	}
	// Not in turn: a busy run's reads would hold the answer up. The version alone needs no key.
	if _, err := c.send(ctx, request{path: "users/", query: op("whoami")}, &user); err != nil {
		return "", err
	}
	if _, err := c.send(ctx, request{path: "version/"}, &region); err != nil {
		return "", err
	}
	found := fmt.Sprintf("MAAS %s at %s, as %s", region.Version, c.root.Host, user.Name)
	if !user.Admin {
		found += ", who is no administrator and so cannot enlist, commission or configure"
	}
	return found, nil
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
