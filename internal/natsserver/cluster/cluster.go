// Package cluster writes the configuration of a NATS cluster for muster, and the credentials of its users.
//
//	cluster.json           the Spec
//	ca.pem                 what clients trust
//	nats/                  all that any of the servers needs
//	users/<user>.env       NATS_URL and NATS_CA
//	contexts/<user>.json   the same for the nats CLI, for the users who are people
//
// Writing it again keeps the passwords and certificates that it finds.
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

	"github.com/muster-fleet/muster/pkg/action"

	"golang.org/x/crypto/bcrypt"

	"github.com/muster-fleet/muster/deploy"
	"github.com/muster-fleet/muster/internal/natsserver/access"
)

var oldPassword = regexp.MustCompile(`NATS_URL=tls://[^:]+:(\w+)@`)

// Write writes the directory, and returns the users who got a new password.
func Write(dir string, s Spec, workers action.Catalog) (fresh []string, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := s.check(dir); err != nil {
		return nil, err
	}
	files, err := certificates(dir, s.Hosts)
	if err != nil {
		return nil, err
	}
	s.V = specVersion
	files[specFile], _ = json.MarshalIndent(s, "", "  ")
	hashes, ca := map[string]string{}, filepath.Join(dir, "ca.pem")
	for _, user := range append(access.Names(workers), access.System) {
		name := "users/" + user + ".env"
		password, err := passwordIn(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			password, fresh = rand.Text(), append(fresh, user)
		} else if err != nil {
			return nil, err
		}
		// A random password of 130 bits needs no stretching, and each connection pays the cost.
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		servers := strings.Join(s.urls("tls", url.UserPassword(user, password), s.Port), ",")
		hashes[user], files[name] = string(hash), fmt.Appendf(nil, "NATS_URL=%s\nNATS_CA=%s\n", servers, ca)
		if slices.Contains([]string{access.Viewer, access.CI, access.Operator, access.Admin, access.System}, user) {
			files["contexts/"+user+".json"], _ = json.MarshalIndent(map[string]string{
				"description": "muster's " + user, "url": strings.Join(s.urls("tls", nil, s.Port), ","),
				"user": user, "password": password, "ca": ca,
			}, "", "  ")
		}
	}
	files["nats/users.conf"] = []byte("# Written by `muster cluster`, which writes it anew each time.\n" +
		access.Config(workers, func(user string) string { return hashes[user] }))
	for i := range s.Hosts {
		files[fmt.Sprintf("nats/nats-%d.conf", i)] = []byte(s.variables(i) + "\n" + deploy.NATS)
	}
	return fresh, save(dir, files)
}

func passwordIn(path string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	found := oldPassword.FindSubmatch(text)
	if found == nil {
		return "", fmt.Errorf("%s has no NATS_URL with a password; delete it to get a new one", path)
	}
	return string(found[1]), nil
}

func (s Spec) urls(scheme string, user *url.Userinfo, port uint16) (urls []string) {
	for _, host := range s.Hosts {
		urls = append(urls, (&url.URL{Scheme: scheme, User: user, Host: at(host, port)}).String())
	}
	return urls
}

func at(host string, port uint16) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// variables sets what deploy.NATS leaves open. A server that is known by name listens on every address, since the name
// may not resolve until it runs.
func (s Spec) variables(i int) string {
	name, listen, monitor := fmt.Sprint("nats-", i), "0.0.0.0", "127.0.0.1"
	if ip, err := netip.ParseAddr(s.Hosts[i]); err == nil {
		if listen = s.Hosts[i]; ip.IsLoopback() {
			monitor = listen
		}
	} else if strings.EqualFold(s.Hosts[i], "localhost") {
		listen = monitor
	}
	return fmt.Sprintf("NAME: %q\nLISTEN: %q\nMONITOR: %q\nSTORE: %q\nROUTE: %q\nROUTES: [\"%s\"]\n",
		name, at(listen, s.Port), at(monitor, s.MonitorPort), filepath.Join(s.Store, name), at(listen, s.RoutePort),
		strings.Join(s.urls("nats", nil, s.RoutePort), `", "`))
}

// save leaves the authority's certificate for all to read, and the rest for the owner. It writes in place, so a file
// keeps the owner and the mode that it has been given, and only what has changed, so a crash loses no password.
func save(dir string, files map[string][]byte) error {
	err := os.MkdirAll(dir, 0o755)
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(files))) { // users/ first, which marks the directory as ours
		path, mode := filepath.Join(dir, name), fs.FileMode(0o600)
		if name == "ca.pem" {
			mode = 0o644
		}
		if err == nil {
			err = os.MkdirAll(filepath.Dir(path), 0o700)
		}
		if old, _ := os.ReadFile(path); err == nil && !bytes.Equal(old, files[name]) {
			err = os.WriteFile(path, files[name], mode)
		}
	}
	return err
}
