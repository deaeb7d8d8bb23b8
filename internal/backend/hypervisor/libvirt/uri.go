package libvirt

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/sshclient"
)

// HostVariable is the placeholder for the hypervisor in a URI. It is replaced by the hypervisor's address if that is
// known, and otherwise by its name.
const HostVariable = "{host}"

// transportOptions lists the URI parameters that each transport accepts. Parameters that disable a security check, such
// as no_verify, are left out on purpose.
var transportOptions = map[string][]string{
	"unix": {"socket"},
	"tls":  {"pkipath"},
	"ssh":  {"socket", "keyfile", "known_hosts"},
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// endpoint is the parsed URI of one hypervisor.
type endpoint struct {
	*url.URL
	transport string
	// name is the hypervisor's name, if its address stands in the URI in place of HostVariable.
	name string
	tcp  DialFunc
	ssh  *sshclient.Dialer
}

// endpointFor replaces HostVariable in a URI with a host, and parses the result. It accepts only a host name or an IP
// address, because other text could change the URI's user, port or options.
func endpointFor(uri string, host hypervisor.Host) (endpoint, error) {
	if !strings.Contains(uri, HostVariable) {
		return parseURI(uri)
	}
	address := cmp.Or(host.Address, host.Name)
	if ip, err := netip.ParseAddr(address); err == nil && ip.Is6() && ip.Zone() == "" {
		address = "[" + ip.String() + "]"
	} else if !hostName.MatchString(address) {
		return endpoint{}, fmt.Errorf("the hypervisor %.80q is neither a host name nor an IP address", address)
	}
	to, err := parseURI(strings.ReplaceAll(uri, HostVariable, address))
	if err == nil && host.Address != "" && to.Hostname() == strings.Trim(address, "[]") {
		to.name = host.Name
	}
	return to, err
}

// parseURI parses and validates a URI. Its errors never quote the URI, which might contain a password.
func parseURI(uri string) (endpoint, error) {
	u, err := url.Parse(uri)
	if err != nil || u.Scheme == "" || u.Path == "" {
		return endpoint{}, errors.New("expected a URI such as qemu:///system or qemu+ssh://root@{host}/system")
	}
	driver, transport, _ := strings.Cut(u.Scheme, "+")
	if transport == "" {
		transport = "unix"
		if u.Host != "" {
			transport = "tls"
		}
	}
	known, supported := transportOptions[transport]
	_, hasPassword := u.User.Password()
	switch {
	case driver != "qemu" && driver != "test": // "test" is libvirt's mock driver, which runs no guests
		return endpoint{}, fmt.Errorf("the driver must be qemu, not %s", driver)
	case !supported:
		return endpoint{}, fmt.Errorf("the transport must be unix, ssh or tls, not %s", transport)
	case hasPassword:
		return endpoint{}, errors.New("a password is not allowed; use keyfile= or an SSH agent")
	case transport == "unix" && u.Host != "":
		return endpoint{}, errors.New("the unix transport takes no host; remove the host, or use ssh or tls")
	case transport != "unix" && u.Hostname() == "":
		return endpoint{}, fmt.Errorf("the %s transport needs a host name or %s", transport, HostVariable)
	}
	values, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return endpoint{}, fmt.Errorf("the options after the URI's question mark are not valid: %w", err)
	}
	for option := range values {
		if !slices.Contains(known, option) {
			return endpoint{}, fmt.Errorf("the %s transport has no option %q; it accepts only %s",
				transport, option, strings.Join(known, ", "))
		}
	}
	return endpoint{URL: u, transport: transport}, nil
}
