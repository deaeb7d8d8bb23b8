package sshclient

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	defaultTimeout = 20 * time.Second
	maxJumps       = 8
)

// route is a destination with the configuration applied. It has all that is needed to connect.
type route struct {
	to         Destination
	host, user string
	port       int
	network    string
	timeout    time.Duration
	algorithms ssh.Config
	// via is the jump host, or nil.
	via *route

	identityFiles, certificateFiles []string
	identitiesOnly                  bool
	agent                           string // the path of its socket

	// knownHosts lists the user's files, and systemKnownHosts the system's.
	knownHosts, systemKnownHosts []string
	hostKeyAlias                 string
	hashKnownHosts               bool
}

func (r *route) address() string { return net.JoinHostPort(r.host, strconv.Itoa(r.port)) }

// String returns USER@HOST:PORT, followed by the jump hosts.
func (r *route) String() string {
	if r.via != nil {
		return fmt.Sprintf("%s@%s via %s", r.user, r.address(), r.via)
	}
	return r.user + "@" + r.address()
}

// resolve applies the configuration to a destination. jumps, if not empty, replaces the destination's own ProxyJump.
func (d *Dialer) resolve(to Destination, jumps []Destination, depth int) (*route, error) {
	o, err := d.optionsFor(to)
	if err != nil {
		return nil, err
	}
	r, err := o.route()
	if err == nil && len(jumps) == 0 {
		jumps, err = o.jumps()
	}
	if err != nil || len(jumps) == 0 {
		return r, err
	}
	if depth == maxJumps {
		return nil, failure(ErrConfig, "ProxyJump leads through more than %d hosts; does the section that sets it also match "+
			"the jump host %s?", maxJumps, to.Name)
	}
	last := len(jumps) - 1
	r.via, err = d.resolve(jumps[last], jumps[:last], depth+1)
	return r, err
}

// value returns a directive's first argument, or "" if the directive is not set.
func (o *options) value(key string) string {
	if d, isSet := o.first[key]; isSet {
		return d.args[0]
	}
	return ""
}

func (o *options) isYes(key string) bool {
	return strings.EqualFold(o.value(key), "yes") || strings.EqualFold(o.value(key), "true")
}

func (o *options) hostName() string {
	name := strings.NewReplacer("%h", o.to.host(), "%%", "%").Replace(cmp.Or(o.value("hostname"), "%h"))
	if strings.Contains(name, ":") { // an IPv6 address, whose zone keeps its letter case
		return name
	}
	return strings.ToLower(name)
}

func (o *options) user() string { return cmp.Or(o.to.User, o.value("user"), localUser()) }

func (o *options) port() string {
	if o.to.Port != 0 {
		return strconv.Itoa(o.to.Port)
	}
	return cmp.Or(o.value("port"), "22")
}

func (o *options) route() (*route, error) {
	r := &route{
		to: o.to, host: o.hostName(), user: o.user(), timeout: defaultTimeout,
		network:        "tcp" + map[string]string{"inet": "4", "inet6": "6"}[strings.ToLower(o.value("addressfamily"))],
		identitiesOnly: o.isYes("identitiesonly"),
		hostKeyAlias:   strings.ToLower(o.value("hostkeyalias")), hashKnownHosts: o.isYes("hashknownhosts"),
	}
	if r.user == "" {
		return nil, failure(ErrConfig, "this process's user has no name; set User in the SSH configuration")
	}
	port, err := strconv.ParseUint(o.port(), 10, 16)
	if err != nil || port == 0 {
		return nil, o.first["port"].errorf("must be a number from 1 to 65535")
	}
	r.port = int(port)
	if text := o.value("connecttimeout"); text != "" && text != "0" && text != "none" {
		if r.timeout, err = time.ParseDuration(bareNumber.ReplaceAllString(text, "${0}s")); err != nil || r.timeout <= 0 {
			return nil, o.first["connecttimeout"].errorf("must be a number of seconds")
		}
	}
	var defaults ssh.Config
	defaults.SetDefaults()
	r.algorithms = ssh.Config{
		KeyExchanges: algorithms(o.value("kexalgorithms"), defaults.KeyExchanges),
		Ciphers:      algorithms(o.value("ciphers"), defaults.Ciphers),
		MACs:         algorithms(o.value("macs"), defaults.MACs),
	}
	return r, o.addFiles(r)
}

var bareNumber = regexp.MustCompile(`^\d+$`)

// algorithms applies a list such as "a,b", "+a", "-a*" or "^a" to the default algorithms.
func algorithms(list string, defaults []string) []string {
	if list == "" {
		return defaults
	}
	names := strings.Split(strings.TrimLeft(list, "+-^"), ",")
	switch list[0] {
	case '+':
		return slices.Concat(defaults, names)
	case '^':
		return slices.Concat(names, defaults)
	case '-':
		return slices.DeleteFunc(defaults, func(name string) bool { return matches(names, name) })
	}
	return names
}

// addFiles fills in the paths of a route's keys, agent and known hosts.
func (o *options) addFiles(r *route) (err error) {
	paths := func(directives []directive, defaults ...string) (list []string) {
		if len(directives) == 0 {
			directives = []directive{{args: defaults}}
		}
		for _, d := range directives {
			for _, arg := range d.args {
				path, pathErr := o.expandPath(d, arg)
				err = cmp.Or(err, pathErr)
				if !strings.EqualFold(arg, "none") && !slices.Contains(list, path) {
					list = append(list, path)
				}
			}
		}
		return list
	}
	r.identityFiles = paths(o.each("identityfile"), "~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519")
	r.certificateFiles = paths(o.each("certificatefile"))
	r.knownHosts = paths(o.each("userknownhostsfile"), "~/.ssh/known_hosts", "~/.ssh/known_hosts2")
	r.systemKnownHosts = paths(o.each("globalknownhostsfile"), "/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")
	switch agent := cmp.Or(o.value("identityagent"), "SSH_AUTH_SOCK"); {
	case agent == "SSH_AUTH_SOCK" || (strings.HasPrefix(agent, "$") && !strings.HasPrefix(agent, "${")):
		r.agent = os.Getenv(strings.TrimPrefix(agent, "$"))
	default:
		r.agent = strings.Join(paths(o.each("identityagent")), "")
	}
	if o.to.IdentityFile != "" {
		r.identityFiles, r.identitiesOnly = []string{o.to.IdentityFile}, true
	}
	if o.to.KnownHosts != "" {
		r.knownHosts, r.systemKnownHosts = []string{o.to.KnownHosts}, nil
	}
	return err
}

func (o *options) each(key string) []directive {
	return slices.DeleteFunc(slices.Clone(o.all), func(d directive) bool { return d.key != key })
}

var token = regexp.MustCompile(`^~[^/]*/|%.?|\$\{\w+}`)

// expandPath replaces ~, tokens such as %h, and ${VARIABLE} in a directive's argument.
func (o *options) expandPath(d directive, path string) (_ string, err error) {
	return token.ReplaceAllStringFunc(path, func(found string) string {
		value, known := o.tokenValue(found)
		if !known {
			err = d.errorf("has %s, for which muster has no value", found)
		}
		return value
	}), err
}

func (o *options) tokenValue(token string) (value string, known bool) {
	switch token {
	case "~/":
		return home() + "/", true
	case "%l", "%L":
		name, err := os.Hostname()
		if token == "%L" {
			name, _, _ = strings.Cut(name, ".")
		}
		return name, err == nil
	case "%%":
		return "%", true
	}
	if name, isHome := strings.CutPrefix(token, "~"); isHome {
		other, err := user.Lookup(strings.TrimSuffix(name, "/"))
		if err != nil {
			return "", false
		}
		return other.HomeDir + "/", true
	}
	if variable, isVariable := strings.CutPrefix(token, "${"); isVariable {
		return os.LookupEnv(strings.TrimSuffix(variable, "}"))
	}
	value, known = map[string]string{
		"%d": home(), "%u": localUser(), "%i": strconv.Itoa(os.Getuid()), "%h": o.hostName(), "%n": o.to.Name,
		"%k": cmp.Or(o.value("hostkeyalias"), o.to.Name), "%p": o.port(), "%r": o.user(),
	}[token]
	return value, known
}

// jumps returns the hosts of ProxyJump, the first hop first.
func (o *options) jumps() (hops []Destination, err error) {
	list := o.value("proxyjump")
	if list == "" || strings.EqualFold(list, "none") {
		return nil, nil
	}
	d := o.first["proxyjump"]
	if list, err = o.expandPath(d, list); err != nil {
		return nil, err
	}
	for hop := range strings.SplitSeq(list, ",") {
		u, err := url.Parse("ssh://" + strings.TrimPrefix(hop, "ssh://"))
		if err != nil || u.Hostname() == "" {
			return nil, d.errorf("must list hosts as [USER@]HOST[:PORT]")
		}
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if u.Port() != "" && (err != nil || port == 0) {
			return nil, d.errorf("must have ports from 1 to 65535")
		}
		hops = append(hops, Destination{Name: u.Hostname(), User: u.User.Username(), Port: int(port)})
	}
	return hops, nil
}

var account = sync.OnceValue(func() *user.User {
	if me, err := user.Current(); err == nil {
		return me
	}
	return &user.User{}
})

func localUser() string { return account().Username }

func home() string { return filepath.Clean(cmp.Or(os.Getenv("HOME"), account().HomeDir, "/")) }
