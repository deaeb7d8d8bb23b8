package spec

import (
	"math"
	"net/netip"
	"regexp"

	"github.com/muster-fleet/muster/pkg/action"
)

// Login says where and as whom an action acts. Each field is the parameter of the same name.
type Login struct {
	Host, User string
	Port       int
	Become     bool
}

// A host and a user may stand in the paths of the SSH configuration, as %h and %r. So neither may have a slash.
var (
	hostName = regexp.MustCompile(`^\w[\w.-]{0,252}$`)
	userName = regexp.MustCompile(`^\w[\w.@\\$+-]{0,63}$`)
)

// IsUser tells whether a text can be the name of a user.
func IsUser(name string) bool { return userName.MatchString(name) }

func (l Login) validate() error {
	ip, err := netip.ParseAddr(l.Host)
	switch {
	case l.Host != "" && !hostName.MatchString(l.Host) && (err != nil || ip.Zone() != ""):
		return action.BadKey("host", "must be a host name or an IP address, with no user or port")
	case l.User != "" && !IsUser(l.User):
		return action.BadKey("user", "%.80q is not a user's name", l.User)
	case l.Port > math.MaxUint16:
		return action.BadKey("port", "must be from 1 to 65535")
	}
	return nil
}

func (l Login) needs() map[string][]string {
	var users []string
	if l.User != "" {
		users = append(users, l.User)
	}
	if l.Become {
		users = append(users, "root")
	}
	return map[string][]string{"users": users}
}
