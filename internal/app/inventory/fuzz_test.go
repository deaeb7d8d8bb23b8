package inventory_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/inventory"
	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
	"github.com/muster-fleet/muster/pkg/api"
)

// listing renders an inventory as `ansible-inventory --list` would: each group with all its hosts, and a few of the hosts'
// variables.
func listing(t *testing.T, inv *inventory.Inventory, path, text string) string {
	groups, hostvars := inv.Groups(), map[string]map[string]any{}
	for _, host := range groups["all"] {
		require.NoError(t, api.CheckName(host))
		hostvars[host] = map[string]any{}
		for _, name := range []string{"x", "on", "rack", "cpus", "ansible_port"} {
			if value, err := inv.Var(host, name); err != nil {
				fuzztest.NamesALine(t, err, path, text)
			} else if value != nil {
				hostvars[host][name] = value
			}
		}
	}
	whole := map[string]any{}
	for name, hosts := range groups {
		slices.Sort(hosts)
		require.Len(t, slices.Compact(slices.Clone(hosts)), len(hosts), "a host is in a group once")
		require.False(t, slices.ContainsFunc(hosts, func(host string) bool { return hostvars[host] == nil }), "and in all")
		whole[name] = map[string]any{"hosts": hosts}
	}
	delete(whole, "ungrouped") // this group is derived from the others
	if whole["_meta"] != nil {
		t.Skip("a listing cannot hold this group")
	}
	whole["_meta"] = map[string]any{"hostvars": hostvars}
	data, err := json.Marshal(whole)
	require.NoError(t, err, "a variable is a JSON value")
	return string(data)
}

func FuzzLoad(f *testing.F) {
	f.Add(ini)
	f.Add(inYAML)
	f.Add("[2001:db8::1]:22 x=\"[1, {'a': None}]\"\n[b]\nr[a:c]\n" +
		"[b:vars]\nansible_group_priority=2\nx=0x1f\n[all:vars]\nx=1.5")
	f.Add("a: &a\n  hosts: [b, c]\n  vars:\n    x: |\n      1\n    rack: !unsafe '{{'\nd: {<<: *a, children: a}\n")
	f.Add(`{"_meta": {"hostvars": {"a": {"x": [1e3, null], "on": {"__ansible_vault": ""}}}},
		"all": {"children": ["ungrouped", "g"]}, "g": {"hosts": ["a"]}}`)
	f.Add("a: {hosts: b, vars: {x: .nan}}")
	f.Add("[a:children]\nb\n[b:children]\na")
	path := filepath.Join(f.TempDir(), "hosts")
	f.Fuzz(func(t *testing.T, text string) {
		list := func(text string) (string, error) {
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
			var inv *inventory.Inventory
			var err error
			if fuzztest.Quickly(t, func() { inv, err = inventory.Load(path) }); err != nil {
				fuzztest.NamesALine(t, err, path, text)
				return "", err
			}
			if len(inv.Groups()["all"]) > 1000 {
				t.Skip("more hosts take longer, and show no more")
			}
			return listing(t, inv, path, text), nil
		}
		listed, err := list(text)
		saved, savedErr := list(fuzztest.AsWindowsSaves(text))
		require.Equal(t, listed, saved, "%v, but as Windows saves it: %v", err, savedErr)

		// Loading the `ansible-inventory --list` output must reproduce that output. Skip output that contains a template, a
		// port or a very large number, because such text changes its meaning when it is loaded again.
		if err == nil && utf8.ValidString(text) && !ambiguous.MatchString(listed) {
			again, err := list(listed)
			require.NoError(t, err, listed)
			require.Equal(t, listed, again)
		}
	})
}

var ambiguous = regexp.MustCompile(`\{[{%]|:\d+"|\de[-+]|\d{19}|-0\b|__ansible`)
