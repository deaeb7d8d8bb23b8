// Package cluster writes a directory with the configuration of a NATS cluster for muster, and the credentials of the
// cluster's users:
//
//	cluster.json           the Spec
//	users.json             the named users; see package roster
//	ca.pem                 the CA certificate for clients
//	nats/                  the configuration and certificates for all servers
//	users/<user>.env       the user's NATS_URL and NATS_CA
//	contexts/<user>.json   a nats CLI context, for each user that is not a service
//
// Writing to the same directory again keeps the existing passwords and certificates.
package cluster

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/bcrypt"

	"github.com/muster-fleet/muster/deploy"
	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/roster"
	"github.com/muster-fleet/muster/pkg/action"
)

var passwordPattern = regexp.MustCompile(`NATS_URL=tls://[^:]+:(\w+)@`)

// Write writes the cluster's files into dir, and returns the names of the users that got a new password.
func Write(dir string, s Spec, workers action.Catalog) (newUsers []string, err error) {
	dir, err = filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := s.check(dir); err != nil {
		return nil, err
	}
	// Spec.checkDir recognises a cluster's directory by users/, even after a crash, so that comes first.
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.MkdirAll(filepath.Join(dir, "users"), 0o700)); err != nil {
		return nil, err
	}
	r, err := roster.Lock(dir)
	if err != nil {
		return nil, err
	}
	defer r.Unlock()
	return s.write(dir, workers, r.Users)
}

// write writes every file but users.json. The caller holds the roster's lock, and dir is absolute.
func (s Spec) write(dir string, workers action.Catalog, named []access.Named) (newUsers []string, err error) {
	if err := access.Check(workers, named); err != nil {
		return nil, err
	}
	files, err := certificates(dir, s.Hosts)
	if err != nil {
		return nil, err
	}
	s.V = specVersion
	files[specFile], _ = json.MarshalIndent(s, "", "  ")
	hashes, ca := map[string]string{}, filepath.Join(dir, "ca.pem")
	people := []string{access.Viewer, access.CI, access.Operator, access.Admin, access.System}
	for _, n := range named {
		people = append(people, n.Name)
	}
	for _, user := range append(access.Names(workers, named...), access.System) {
		name := EnvFile(user)
		password, err := readPassword(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			password, newUsers = rand.Text(), append(newUsers, user)
		} else if err != nil {
			return nil, err
		}
		// Use the lowest cost. A random password of 130 bits cannot be brute-forced anyway, and a higher cost would slow down
		// every connection.
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		servers := strings.Join(s.urls("tls", url.UserPassword(user, password), s.Port), ",")
		hashes[user] = string(hash)
		files[name] = fmt.Appendf(nil, "NATS_URL=%s\nNATS_CA=%s\n", servers, ca)
		if slices.Contains(people, user) {
			files[ContextFile(user)], _ = json.MarshalIndent(map[string]string{
				"description": "muster's " + user, "url": strings.Join(s.urls("tls", nil, s.Port), ","),
				"user": user, "password": password, "ca": ca,
			}, "", "  ")
		}
	}
	files["nats/users.conf"] = []byte("# Written by `muster cluster`, which writes it anew each time.\n" +
		access.Config(workers, func(user string) string { return hashes[user] }, named...))
	for i := range s.Hosts {
		files[fmt.Sprintf("nats/nats-%d.conf", i)] = []byte(s.variables(i) + "\n" + deploy.NATS)
	}
	return newUsers, save(dir, files)
}

// EnvFile returns the name, within a cluster's directory, of the file with a user's NATS_URL and NATS_CA.
func EnvFile(user string) string { return "users/" + user + ".env" }

// ContextFile returns the name, within a cluster's directory, of a user's context for the nats CLI.
func ContextFile(user string) string { return "contexts/" + user + ".json" }

func readPassword(path string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	found := passwordPattern.FindSubmatch(text)
	if found == nil {
		return "", fmt.Errorf("%s has no NATS_URL with a password; delete that file to get a new password", path)
	}
	return string(found[1]), nil
}

func (s Spec) urls(scheme string, user *url.Userinfo, port uint16) (urls []string) {
	for _, host := range s.Hosts {
		urls = append(urls, (&url.URL{Scheme: scheme, User: user, Host: hostPort(host, port)}).String())
	}
	return urls
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// variables returns the values of the variables in deploy.NATS for server i. A server that is given by host name
// listens on all addresses, because the name may not resolve until the server is running.
func (s Spec) variables(i int) string {
	name, listen, monitor := fmt.Sprint("nats-", i), "0.0.0.0", "127.0.0.1"
	if ip, err := netip.ParseAddr(s.Hosts[i]); err == nil {
		listen = s.Hosts[i]
		if ip.IsLoopback() {
			monitor = listen
		}
	} else if strings.EqualFold(s.Hosts[i], "localhost") {
		listen = monitor
	}
	return fmt.Sprintf("NAME: %q\nLISTEN: %q\nMONITOR: %q\nSTORE: %q\nROUTE: %q\nROUTES: [\"%s\"]\n",
		name, hostPort(listen, s.Port), hostPort(monitor, s.MonitorPort), filepath.Join(s.Store, name),
		hostPort(listen, s.RoutePort), strings.Join(s.urls("nats", nil, s.RoutePort), `", "`))
}

// save writes the files into dir. Everyone may read ca.pem; only the owner may read the other files.
//
// Files are overwritten in place, so they keep any owner and mode that an administrator has set. Unchanged files are not
// written at all, so a crash cannot destroy an existing password.
func save(dir string, files map[string][]byte) error {
	// Reverse order writes users/ first, so that a password is on disk before anything that depends on it.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(files))) {
		path, mode := filepath.Join(dir, name), fs.FileMode(0o600)
		if name == "ca.pem" {
			mode = 0o644
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if old, _ := os.ReadFile(path); bytes.Equal(old, files[name]) {
			continue
		}
		if err := os.WriteFile(path, files[name], mode); err != nil {
			return err
		}
	}
	return nil
}
