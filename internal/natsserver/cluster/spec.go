package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

const (
	specFile    = "cluster.json"
	specVersion = 1
)

// Spec describes a cluster.
type Spec struct {
	// V is the version of the format of cluster.json.
	V int `json:"v"`
	// Hosts lists each server's name or IP address. Both the clients and the other servers connect to that address.
	Hosts       []string `json:"hosts"`
	Port        uint16   `json:"port"`
	RoutePort   uint16   `json:"route_port"`
	MonitorPort uint16   `json:"monitor_port"`
	// Store is the directory under which each server keeps its streams.
	Store string `json:"store"`
}

// Saved returns the Spec that Write stored in dir.
func Saved(dir string) (s Spec, err error) {
	path := filepath.Join(dir, specFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return s, err
	}
	if json.Unmarshal(data, &s) != nil || s.V != specVersion {
		return s, fmt.Errorf("%s is damaged, or a newer muster wrote it", path)
	}
	return s, nil
}

var (
	hostName = regexp.MustCompile(`^(?i)[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`)
	// plainPath matches an absolute path that needs no quoting. systemd, Docker, kubectl and shells all treat quotes
	// differently.
	plainPath = regexp.MustCompile(`^/[\w./+-]*$`)
)

func (s Spec) check(dir string) error {
	if len(s.Hosts) != 3 && len(s.Hosts) != 5 {
		return fmt.Errorf("a cluster has three or five hosts, not %d", len(s.Hosts))
	}
	for i, host := range s.Hosts {
		ip, err := netip.ParseAddr(host)
		if (err != nil && !hostName.MatchString(host)) || ip.IsUnspecified() || ip.Zone() != "" {
			return fmt.Errorf("%q is not a host name or an IP address; ports go in --port and --route-port", host)
		}
		if slices.ContainsFunc(s.Hosts[:i], func(other string) bool { return strings.EqualFold(other, host) }) {
			return fmt.Errorf("%s is given twice; on one machine, use 127.0.0.1, 127.0.0.2 and 127.0.0.3", host)
		}
	}
	ports := []uint16{s.Port, s.RoutePort, s.MonitorPort}
	if slices.Contains(ports, 0) || s.Port == s.RoutePort || s.Port == s.MonitorPort || s.RoutePort == s.MonitorPort {
		return errors.New("--port, --route-port and --monitor-port must be three different ports")
	}
	for _, path := range []string{dir, s.Store} {
		if !plainPath.MatchString(path) {
			return fmt.Errorf("%q must be an absolute path of letters, digits and . _ + -", path)
		}
	}
	return s.checkDir(dir)
}

// checkDir returns an error if dir contains unrelated files, or was written for a different Spec. Changing the Spec is
// dangerous, because a server whose name or store directory changes starts with no data.
func (s Spec) checkDir(dir string) error {
	entries, _ := os.ReadDir(dir)
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "users" }) {
		return fmt.Errorf("%s holds other files; name a new directory", dir)
	}
	saved, err := Saved(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	s.V = saved.V
	if err == nil && !reflect.DeepEqual(s, saved) {
		return fmt.Errorf("%s was written with other hosts or flags; omit the hosts and flags to keep the saved ones, "+
			"or delete %s there to change them", dir, specFile)
	}
	return err
}
