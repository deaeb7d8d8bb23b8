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

// imageRule allows the URLs on the entry's server that are at or below the entry's path. It compares the parts of a URL,
// not its text: images.example must not match images.example.net, and /pub must not match /public.
func imageRule(entry string) (rule, error) {
	prefix, err := url.Parse(entry)
	if err != nil || origin(prefix) == "" || strings.ContainsAny(entry, "*?#") || pathSegments(prefix) == nil {
		// Do not quote the entry, which may contain a password.
		return nil, errors.New("must list URLs such as https://images.example/noble/, with no user, query, * or .. in them")
	}
	server, directory := origin(prefix), pathSegments(prefix)
	return func(name string) bool {
		u, err := url.Parse(name)
		if err != nil || origin(u) != server {
			return false
		}
		path := pathSegments(u)
		return len(path) >= len(directory) && slices.Equal(path[:len(directory)], directory)
	}, nil
}

// origin returns a URL's scheme, host and port in a canonical form, or "" if it is unclear which server the URL means. It
// returns "" for a host name that is not ASCII, because converting to lower case could make two different names equal.
func origin(u *url.URL) string {
	host := u.Hostname()
	isPlain := host != "" && !strings.ContainsFunc(host, func(r rune) bool { return r > unicode.MaxASCII })
	if !isPlain || u.User != nil || defaultPorts[u.Scheme] == "" {
		return ""
	}
	return u.Scheme + " " + strings.ToLower(host) + " " + cmp.Or(u.Port(), defaultPorts[u.Scheme])
}

// pathSegments returns the decoded segments of a URL's path. It returns nil if a server might let the path escape its
// directory: if a segment starts with "..", hides a slash or a backslash, or is encoded twice.
func pathSegments(u *url.URL) []string {
	names := []string{}
	for segment := range strings.FieldsFuncSeq(u.EscapedPath(), func(r rune) bool { return r == '/' }) {
		name, err := url.PathUnescape(segment)
		if err != nil || strings.HasPrefix(name, "..") || strings.ContainsAny(name, `/\%`) {
			return nil
		}
		names = append(names, name)
	}
	return names
}

// withoutSecrets removes a URL's credentials. It also removes the query, which may hold a signature.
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
