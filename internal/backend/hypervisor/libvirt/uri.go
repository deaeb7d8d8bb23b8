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
)

// HostVariable stands for the hypervisor in a URI: its address if that is known, else its name.
const HostVariable = "{host}"

// options are the URI parameters of each transport. Those that switch a check off, such as no_verify, are left out
// on purpose.
var options = map[string][]string{
	"unix": {"socket"},
	"tls":  {"pkipath"},
	"ssh":  {"socket", "keyfile", "known_hosts"},
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// endpoint is the URI of one hypervisor.
type endpoint struct {
	*url.URL
	transport string
	tcp       DialFunc
}

// locate puts a host into a URI. Only a host name or an IP address may go in, since anything else could change
// the user, the port or the options.
func locate(uri string, host hypervisor.Host) (endpoint, error) {
	if !strings.Contains(uri, HostVariable) {
		return parse(uri)
	}
	where := cmp.Or(host.Address, host.Name)
	if ip, err := netip.ParseAddr(where); err == nil && ip.Is6() && ip.Zone() == "" {
		where = "[" + ip.String() + "]"
	} else if !hostName.MatchString(where) {
		return endpoint{}, fmt.Errorf("%.80q is neither a host name nor an IP address", where)
	}
	return parse(strings.ReplaceAll(uri, HostVariable, where))
}

// parse never quotes the URI, in case it holds a password.
func parse(uri string) (endpoint, error) {
	u, err := url.Parse(uri)
	if err != nil || u.Scheme == "" || u.Path == "" {
		return endpoint{}, errors.New("needs a form such as qemu:///system or qemu+ssh://root@{host}/system")
	}
	driver, transport, _ := strings.Cut(u.Scheme, "+")
	if transport == "" {
		if transport = "unix"; u.Host != "" {
			transport = "tls"
		}
	}
	known, supported := options[transport]
	_, hasPassword := u.User.Password()
	switch {
	case driver != "qemu" && driver != "test": // libvirt's own stand-in, which runs nothing
		return endpoint{}, fmt.Errorf("the driver must be qemu, not %s", driver)
	case !supported:
		return endpoint{}, fmt.Errorf("the transport must be unix, ssh or tls, not %s", transport)
	case hasPassword:
		return endpoint{}, errors.New("may not hold a password; use keyfile= or an SSH agent")
	case transport == "unix" && u.Host != "":
		return endpoint{}, errors.New("a local socket takes no host")
	case transport != "unix" && u.Hostname() == "":
		return endpoint{}, fmt.Errorf("%s needs a host, or %s", transport, HostVariable)
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return endpoint{}, fmt.Errorf("its options: %w", err)
	}
	for option := range query {
		if !slices.Contains(known, option) {
			return endpoint{}, fmt.Errorf("%s takes no option %q, only %s", transport, option, strings.Join(known, ", "))
		}
	}
	return endpoint{URL: u, transport: transport}, nil
}
