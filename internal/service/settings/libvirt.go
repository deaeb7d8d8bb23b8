package settings

import (
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/muster-fleet/muster/pkg/api"
)

// Libvirt says how to reach hypervisors.
type Libvirt struct {
	URI, Pool string
	// Hypervisors are watched even when no run names them.
	Hypervisors []string
	// SingleHost lets one daemon stand for every parent, where the URI has no {host}.
	SingleHost bool
}

func (l *Libvirt) settings() []setting {
	return []setting{
		{key: "libvirt.uri", set: text(&l.URI), neededBy: "kvm-provisioner"},
		{key: "libvirt.pool", set: text(&l.Pool)},
		{key: "libvirt.hypervisors", set: names(&l.Hypervisors), isList: true},
		{key: "libvirt.single_host", set: flag(&l.SingleHost)},
	}
}

func names(into *[]string) func(string) error {
	return func(value string) error {
		for _, name := range strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
			if api.CheckName(name) != nil || strings.ContainsAny(name, "/@") {
				return errors.New("must list host names or addresses, with no ranges or URIs")
			}
			if !slices.Contains(*into, name) {
				*into = append(*into, name)
			}
		}
		return nil
	}
}
