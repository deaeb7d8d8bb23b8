package inventory_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/muster-fleet/muster/internal/app/inventory"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// find writes the files, given as pairs of a name and a text. It loads the first file as an inventory, and returns the
// hosts that match the query.
func find(t *testing.T, query plan.InventoryQuery, files ...string) ([]api.Found, error) {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(files[i+1]), 0o600))
	}
	inv, err := inventory.Load(filepath.Join(dir, files[0]))
	if err != nil {
		return nil, err
	}
	return inv.Find(query, []plan.Stage{{Name: "make", With: action.Params{"disks": nil}}})
}

var vms = plan.InventoryQuery{
	Group: "vms", AddressVar: "ansible_host", ParentVar: "on", LabelVars: []string{"rack", "unset"},
	WithVars: map[string]map[string]any{"make": {
		"cpu": "$cpus", "memory": "${mb}MiB", "disks": []any{map[string]any{"size": "$disk"}}, "note": "$$5",
	}},
}

const ini = `# a site
kvm01 rack=r0

[small]
web[01:02]:2200 on=kvm01 ansible_host=192.0.2.1 # both

[large]
db on=kvm02 cpus=8 disk="20 G"

[vms:children]
small
large

[vms:vars]
cpus = 2
mb=1024
rack='r1'
password={{ lookup('env', 'X') }}
`

const inYAML = `
all:
  hosts: {kvm01: {rack: r0}}
vms:
  vars: {cpus: 2, mb: 1024, rack: r1, password: !vault "$ANSIBLE_VAULT;1.1"}
  children:
    small:
      hosts:
        web[01:02]: {"on": kvm01, ansible_host: 192.0.2.1}
    large:
      hosts:
        db: {<<: {"on": kvm02, cpus: 1}, cpus: 8, disk: 20 G}
`

func TestEveryFormGivesTheSameTargets(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(ini)
	require.NoError(t, err)
	for _, files := range [][]string{
		{"hosts", ini},
		{"hosts.ini", "\uFEFF" + strings.ReplaceAll(ini, "\n", " \r\n\r\n")},
		{"hosts", utf16},
		{"hosts", strings.ReplaceAll(ini, "\n", "\r")},
		{"hosts.YML", inYAML},
		{"hosts", "# no extension\r\n" + strings.ReplaceAll(inYAML, "\n", "\r\n")},
		{"hosts", strings.ReplaceAll(ini, "mb=1024", "mb=1"), "group_vars/all/size.yml", "mb: 1024", "host_vars/nobody", "["},
	} {
		found, err := find(t, vms, files...)
		require.NoError(t, err, files)
		var rows []string
		for _, f := range found {
			rows = append(rows, fmt.Sprint([]any{f.Name, f.Address, f.Parent, f.Labels, f.With}))
		}
		assert.Equal(t, []string{
			"[web01 192.0.2.1 kvm01 map[rack:r1] map[make:map[cpu:2 memory:1024MiB note:$5]]]",
			"[web02 192.0.2.1 kvm01 map[rack:r1] map[make:map[cpu:2 memory:1024MiB note:$5]]]",
			"[db  kvm02 map[rack:r1] map[make:map[cpu:8 disks:[map[size:20 G]] memory:1024MiB note:$5]]]",
		}, rows, files)
	}
}

func TestFaultsNameTheirLineAndQuoteNoValue(t *testing.T) {
	bomb := "vms: &g0 {hosts: {a: }}\n"
	for i := range 30 {
		bomb += fmt.Sprintf("g%d: &g%d {children: {a%[1]d: *g%[1]d, b%[1]d: *g%[1]d}}\n", i, i+1)
	}
	for _, c := range [][3]string{
		{"hosts", "[vms]\na on='{{ hunter2 }}'", "hosts:2: on is a Jinja template, which the inventory source does not"},
		{"hosts", "[vms]\na on={{ hunter2 }}", "hosts:2: a value without quotes is a Jinja template"},
		{"h.yml", "vms:\n  hosts:\n    a:\n      cpus: {{ hunter2 }}", "h.yml:4: cpus is a Jinja template"},
		{"h.yml", "vms:\n  hosts:\n    a: {rack: !vault hunter2}", "h.yml:3: rack is encrypted"},
		{"h.yml", "vms:\n  host:\n    a:", `h.yml:2: unknown key "host" in group vms; did you mean "hosts"?`},
		{"h.yml", "vms:\n  hosts:\n    a: {rack: [r1]}", "rack of a must be a single value"},
		{"h.yml", "plugin: aws_ec2", "h.yml:1: this configures a plugin"},
		{"h.yml", bomb, "the inventory is too large"},
		{"hosts", "#!/bin/sh", "hosts:1: this is a script"},
		{"hosts", "[vms]\na pass='hunter2", "hosts:2: a quote is not closed"},
		{"hosts", "[vms]\na pass=x hunter2", "hosts:2: what follows a host's name must be KEY=VALUE"},
		{"hosts", "[vms]\na\n[vm:vars]\nx=1", "hosts:3: group vm is used but never defined"},
		{"hosts", "[vms:children]\nweb", "hosts:2: group web is used but never defined"},
		{"hosts", "[vms:children]\nb\n[b:children]\nvms", "is its own child"},
		{"hosts", "[my vms]\na", "hosts:1: a section's name must not contain a space"},
		{"hosts", "[vms]\na[1:999999]", "hosts:2: a[1:999999]: a range may expand to at most 100000 targets"},
		{"hosts", "[vms]\n../a", "hosts:2: invalid host name"},
		{"hosts", "[vms]\na cpus=1", "a has no variable mb, and stage make has no memory to fall back on"},
		{"hosts", "[vm]\na", `in the inventory, no target or group is named "vms"; did you mean "vm"?`},
	} {
		_, err := find(t, vms, c[0], c[1])
		require.ErrorContains(t, err, c[2], c[1])
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestOnlyPlaceholdersAreFilled(t *testing.T) {
	for template, want := range map[string]any{
		"$n": int64(5), "${n}": int64(5), "$n$n": "55", "$$": "$", "$$n": "$n", "${inventory_hostname}.yaml": "a.yaml",
		"$(id) ${n:-1} ${n $? 5$": "$(id) ${n:-1} ${n $? 5$",
	} {
		query := plan.InventoryQuery{Group: "all", WithVars: map[string]map[string]any{"make": {"key": template}}}
		found, err := find(t, query, "hosts", "a n=5")
		require.NoError(t, err)
		assert.Equal(t, want, found[0].With["make"]["key"], template)
	}
}

func TestAVariableThatNoHostHasIsAWarning(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	require.NoError(t, os.WriteFile(path, []byte("a rack=r1\nb"), 0o600))
	inv, err := inventory.Load(path)
	require.NoError(t, err)
	_, err = inv.Find(plan.InventoryQuery{Group: "all", AddressVar: "ansible_host", LabelVars: []string{"rack", "rol"}}, nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"no host of all has the variable rol"}, inv.Warnings)
}

func TestAGroupMayBeAPattern(t *testing.T) {
	for pattern, count := range map[string]int{"vms:!small": 1, "all": 4, "web*": 2, "small:&large": 0} {
		found, err := find(t, plan.InventoryQuery{Group: pattern}, "hosts", ini)
		require.NoError(t, err)
		assert.Len(t, found, count, pattern)
	}
}

func TestAnEncryptedFileIsRefusedWhereItCouldChangeAValueThatIsUsed(t *testing.T) {
	const vault = "$ANSIBLE_VAULT;1.1;AES256\n3133\n"
	const hosts = "[vms]\na ansible_host=192.0.2.1\n[vms:vars]\nrack=r1\n[other]\nb\n"
	address := plan.InventoryQuery{Group: "vms"}
	rack := plan.InventoryQuery{Group: "vms", LabelVars: []string{"rack"}}
	unset := plan.InventoryQuery{Group: "other"}
	for _, c := range []struct {
		query plan.InventoryQuery
		files []string
		could string
	}{
		{address, []string{"host_vars/a", vault}, "ansible_host for a"},
		{address, []string{"group_vars/all/vault.yml", vault}, ""},
		{rack, []string{"group_vars/all/vault.yml", vault}, "rack for a"},
		{rack, []string{"group_vars/all/vault.yml", vault, "group_vars/vms.yml", "rack: r1"}, ""},
		{rack, []string{"group_vars/vms/vault.yml", vault, "group_vars/vms/vars.yml", "rack: r1"}, "rack for a"},
		{rack, []string{"group_vars/vms/secrets.yml", vault, "group_vars/vms/vars.yml", "rack: r1"}, ""},
		{rack, []string{"group_vars/other", vault, "host_vars/b", vault}, ""},
		{unset, []string{"group_vars/all", vault}, "ansible_host for b"},
		{plan.InventoryQuery{Group: "other", AddressVar: "inventory_hostname"}, []string{"group_vars/all", vault}, ""},
	} {
		found, err := find(t, c.query, append([]string{"hosts", hosts}, c.files...)...)
		if c.could != "" {
			assert.ErrorContains(t, err, c.files[0]+":1: this file is encrypted, and could set "+c.could)
		} else if assert.NoError(t, err, c.files) {
			assert.NotEmpty(t, found[0].Address)
		}
	}
}

func TestTheOlderNameOfTheAddressCountsUnlessThePlanNamesAnother(t *testing.T) {
	for _, c := range []struct{ vars, addressVar, want string }{
		{"ansible_ssh_host: 192.0.2.1", "", "192.0.2.1"},
		{"ansible_ssh_host: 192.0.2.1, ansible_host: 192.0.2.2", "", "192.0.2.1"},
		{"ansible_ssh_host: 192.0.2.1, ansible_host: 192.0.2.2", "ansible_host", "192.0.2.2"},
		{"ansible_ssh_host: null, ansible_host: 192.0.2.2", "", "192.0.2.2"},
	} {
		query := plan.InventoryQuery{Group: "all", AddressVar: c.addressVar}
		found, err := find(t, query, "hosts.yml", "all: {hosts: {a: {"+c.vars+"}}}")
		require.NoError(t, err)
		assert.Equal(t, c.want, found[0].Address, c)
	}
}

func TestAssumingThatAVaultLacksTheOlderNameIsAWarning(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{
		"hosts": {Data: []byte("n[1:3] ansible_host=192.0.2.1")}, "group_vars/all": {Data: []byte("$ANSIBLE_VAULT;1.1\n")},
	}))
	for addressVar, warnings := range map[string]int{"": 1, "ansible_host": 0} {
		inv, err := inventory.Load(filepath.Join(dir, "hosts"))
		require.NoError(t, err)
		_, err = inv.Find(plan.InventoryQuery{Group: "all", AddressVar: addressVar}, nil)
		require.NoError(t, err)
		assert.Len(t, inv.Warnings, warnings)
	}
}
