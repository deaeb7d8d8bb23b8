package sshclient

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	systemConfig    = "/etc/ssh/ssh_config"
	maxIncludeDepth = 16
)

var (
	// honoured are the directives that muster obeys.
	honoured = []string{
		"hostname", "user", "port", "proxyjump", "addressfamily", "connecttimeout",
		"identityfile", "identitiesonly", "identityagent", "certificatefile",
		"userknownhostsfile", "globalknownhostsfile", "hostkeyalias", "hashknownhosts",
		"kexalgorithms", "ciphers", "macs",
	}
	// unsupported are the directives that change where or as whom ssh connects, or which hosts it trusts, and that muster
	// cannot obey. Each has the value that turns it off. All other directives are ignored.
	unsupported = map[string]string{
		"proxycommand": "none", "canonicalizehostname": "no", "bindaddress": "", "bindinterface": "",
		"knownhostscommand": "none", "revokedhostkeys": "none", "refuseconnection": "no", "pkcs11provider": "none",
	}
	structuring = []string{"host", "match", "include"}
)

func isRelevant(key string) bool {
	_, isUnsupported := unsupported[key]
	return isUnsupported || slices.Contains(honoured, key) || slices.Contains(structuring, key)
}

// misspelt returns the directive that an irrelevant keyword was probably meant to be, or "". ssh refuses any keyword that
// it does not know. muster refuses only those whose loss would change the destination, so that it accepts newer files.
func misspelt(key string) string {
	for _, meant := range []string{"host", "match", "include", "hostname", "user", "username", "port", "proxyjump"} {
		if levenshtein.ComputeDistance(key, meant) <= 2 {
			return strings.Replace(meant, "username", "user", 1)
		}
	}
	return ""
}

// options collects the directives that apply to one destination. As in OpenSSH, the first value of each counts.
type options struct {
	d     *Dialer
	to    Destination
	first map[string]directive
	// all has every directive that applies, for those that may be repeated.
	all []directive
	// wantsFinal is set by `Match final`, which asks for a second pass. final is true in that pass.
	wantsFinal, final bool
}

// optionsFor reads the configuration for a destination.
func (d *Dialer) optionsFor(to Destination) (*options, error) {
	o := &options{d: d, to: to, first: map[string]directive{}}
	err := o.readAll()
	if err == nil && o.wantsFinal {
		o.final = true
		err = o.readAll()
	}
	return o, err
}

func (o *options) readAll() error {
	userDir := filepath.Join(home(), ".ssh")
	if o.d.Config != "" {
		return o.read(o.d.Config, userDir, section{applies: true}, 0)
	}
	if err := o.readIfPresent(filepath.Join(userDir, "config"), userDir, section{applies: true}, 0); err != nil {
		return err
	}
	return o.readIfPresent(systemConfig, filepath.Dir(systemConfig), section{applies: true}, 0)
}

// section says whether the lines after a Host or Match line apply.
type section struct {
	applies bool
	// byNameOnly is true if the section matches the destination's name, but not the address that it also has.
	byNameOnly bool
	// doubt is set if it depends on a criterion that muster cannot evaluate, such as exec.
	doubt error
}

func (o *options) readIfPresent(path, base string, outer section, depth int) error {
	if _, err := o.d.configs.get(path, readConfig); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return o.read(path, base, outer, depth)
}

// read applies one file. base is the directory of relative Includes, and outer is the section that included the file.
func (o *options) read(path, base string, outer section, depth int) error {
	directives, err := o.d.configs.get(path, readConfig)
	if err != nil {
		return unreadable(err)
	}
	current := outer
	for _, d := range directives {
		switch {
		case d.key == "host":
			current = o.hostSection(d)
			current.doubt = outer.doubt
		case d.key == "match":
			current = o.matchSection(d)
			current.doubt = cmp.Or(current.doubt, outer.doubt)
		case !current.applies:
		case d.key == "include":
			err = o.include(d, base, current, depth+1)
		default:
			err = o.set(d, current)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *options) include(d directive, base string, in section, depth int) error {
	if depth > maxIncludeDepth {
		return d.errorf("is nested more than %d deep", maxIncludeDepth)
	}
	for _, pattern := range d.args {
		pattern, err := o.expandPath(d, pattern)
		if err != nil {
			return err
		}
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(base, pattern)
		}
		paths, err := filepath.Glob(pattern)
		if err != nil {
			return d.errorf("has a bad pattern: %v", err)
		}
		for _, path := range paths {
			if err := o.readIfPresent(path, base, in, depth); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *options) set(d directive, in section) error {
	if !isRelevant(d.key) {
		if meant := misspelt(d.key); meant != "" {
			return d.errorf("is not a directive; did you mean %q?", meant)
		}
		return nil
	}
	slot := d.key
	if slot == "proxycommand" { // of the two ways to name a proxy, the first counts
		slot = "proxyjump"
	}
	_, isSet := o.first[slot]
	off, isUnsupported := unsupported[d.key]
	switch {
	case isSet && d.key != "identityfile" && d.key != "certificatefile":
		return nil
	case d.key == "hostname" && (in.byNameOnly || o.final): // the destination's address wins, and so does the first pass
		return nil
	case in.doubt != nil:
		return in.doubt
	case d.key == "proxycommand" && !strings.EqualFold(d.args[0], off):
		return d.errorf("is not supported, because muster runs no other program to connect; use ProxyJump")
	case isUnsupported && !strings.EqualFold(d.args[0], off):
		return d.errorf("is not supported; give muster a configuration without it")
	}
	if !isSet {
		o.first[slot] = d
	}
	o.all = append(o.all, d)
	return nil
}

func (o *options) hostSection(d directive) section {
	if o.final {
		return section{applies: matches(d.args, o.hostName())}
	}
	return o.sectionFor(d.args, o.to.host())
}

// sectionFor matches patterns against a host and against the destination's name.
func (o *options) sectionFor(patterns []string, host string) section {
	return section{applies: matches(patterns, host, o.to.Name), byNameOnly: !matches(patterns, host)}
}

func (o *options) matchSection(d directive) section {
	all := section{applies: true}
	for args := d.args; len(args) > 0; {
		word, value, hasValue := strings.Cut(args[0], "=")
		criterion, negated := strings.CutPrefix(strings.ToLower(word), "!")
		args = args[1:]
		if !hasValue && len(args) > 0 && !slices.Contains([]string{"all", "final", "canonical"}, criterion) {
			value, args = args[0], args[1:]
		}
		patterns, one := strings.Split(value, ","), section{}
		switch criterion {
		case "all":
			one.applies = true
		case "final", "canonical":
			one.applies, o.wantsFinal = o.final, o.wantsFinal || criterion == "final"
		case "host":
			patterns = strings.Split(strings.ToLower(value), ",")
			one.applies = matches(patterns, o.hostName())
			if o.to.Address != "" {
				one = o.sectionFor(patterns, o.hostName())
			}
		case "originalhost":
			patterns, host := strings.Split(strings.ToLower(value), ","), strings.ToLower(o.to.host())
			one = section{applies: matches(patterns, host, strings.ToLower(o.to.Name)), byNameOnly: !matches(patterns, host)}
		case "user":
			one.applies = matches(patterns, o.user())
		case "localuser":
			one.applies = matches(patterns, localUser())
		default:
			all.doubt = d.errorf("%s is not supported, and its section would change how muster connects", criterion)
			continue
		}
		all.applies = all.applies && one.applies != negated
		all.byNameOnly = all.byNameOnly || (one.byNameOnly && !negated)
	}
	return all
}

// matches tells whether a pattern matches one of the names, while no pattern that starts with "!" does.
func matches(patterns []string, names ...string) (found bool) {
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if slices.ContainsFunc(names, func(name string) bool { return glob(pattern, name) }) {
			if negated {
				return false
			}
			found = true
		}
	}
	return found
}

var globEscaper = strings.NewReplacer(`\`, `\\`, "[", `\[`)

// glob matches a name against a pattern in which only * and ? are special.
func glob(pattern, name string) bool {
	if !strings.ContainsAny(pattern, "*?") {
		return pattern == name
	}
	matched, _ := filepath.Match(globEscaper.Replace(pattern), name) // an escaped pattern is always valid
	return matched
}
