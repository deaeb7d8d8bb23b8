package allow

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// imageRule compares the parts of a URL and never its text: images.example is no prefix of images.example.net, nor
// /pub of /public.
func imageRule(entry string) (rule, error) {
	prefix, err := url.Parse(entry)
	if err != nil || origin(prefix) == "" || strings.ContainsAny(entry, "*?#") || steps(prefix) == nil {
		// The entry is not quoted, since it may hold a password.
		return nil, errors.New("must list URLs such as https://images.example/noble/, with no user, query, * or .. in them")
	}
	server, directory := origin(prefix), steps(prefix)
	return func(name string) bool {
		u, err := url.Parse(name)
		if err != nil || origin(u) != server {
			return false
		}
		path := steps(u)
		return len(path) >= len(directory) && slices.Equal(path[:len(directory)], directory)
	}, nil
}

// origin returns a URL's scheme, host and port in one spelling, or nothing if it is unclear which server is meant.
// Beyond ASCII, two names can be the same in lower case and yet be different hosts.
func origin(u *url.URL) string {
	host := u.Hostname()
	isPlain := host != "" && !strings.ContainsFunc(host, func(r rune) bool { return r > unicode.MaxASCII })
	if !isPlain || u.User != nil || defaultPorts[u.Scheme] == "" {
		return ""
	}
	return u.Scheme + " " + strings.ToLower(host) + " " + cmp.Or(u.Port(), defaultPorts[u.Scheme])
}

// steps returns the names in a URL's path, or nil if some server might take one for a way up: .. and ..; and
// whatever hides a separator or is encoded twice.
func steps(u *url.URL) []string {
	names := []string{}
	for step := range strings.FieldsFuncSeq(u.EscapedPath(), func(r rune) bool { return r == '/' }) {
		name, err := url.PathUnescape(step)
		if err != nil || strings.HasPrefix(name, "..") || strings.ContainsAny(name, `/\%`) {
			return nil
		}
		names = append(names, name)
	}
	return names
}

// withoutSecrets leaves out a URL's credentials, and its query, which may be a signature.
func withoutSecrets(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "(not a URL)"
	}
	shown := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}
	if u.User != nil {
		shown.User = url.User("USER")
	}
	return shown.String()
}
