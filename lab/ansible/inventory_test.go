// Package ansible_test checks that muster reads inventories and --limit patterns the same way as Ansible.
package ansible_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/inventory"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/plan"
)

func ansible(t *testing.T, program string, args ...string) (string, error) {
	cmd := exec.Command(labtest.Program(t, program), args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "LC_ALL=C.UTF-8", "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=true"}
	out, err := cmd.Output()
	return string(out), err
}

type listedGroup struct {
	Hosts, Children []string
	Hostvars        map[string]map[string]any // set only in the entry _meta
}

func members(listing map[string]listedGroup, group string, into map[string]bool) map[string]bool {
	for _, host := range listing[group].Hosts {
		into[host] = true
	}
	for _, child := range listing[group].Children {
		members(listing, child, into)
	}
	return into
}

// agree checks that muster finds the same groups and variables as ansible-inventory. muster reads the inventory itself,
// and also the output of `ansible-inventory --list` with and without --export.
func agree(t *testing.T, path string) {
	listed, err := ansible(t, "ansible-inventory", "-i", path, "--list")
	require.NoError(t, err)
	exported, err := ansible(t, "ansible-inventory", "-i", path, "--list", "--export")
	require.NoError(t, err)
	var listing map[string]listedGroup
	require.NoError(t, json.Unmarshal([]byte(listed), &listing))
	require.NotEmpty(t, listing["_meta"].Hostvars)

	paths := []string{path, save(t, "listed.json", listed)}
	if !strings.Contains(path, "layered") { // --export loses the precedence of group_vars
		paths = append(paths, save(t, "exported", exported))
	}
	for _, path := range paths {
		inv, err := inventory.Load(path)
		require.NoError(t, err)
		groups := inv.Groups()
		for name := range listing {
			assert.True(t, name == "_meta" || groups[name] != nil, "%s: no group %s", path, name)
		}
		for name, hosts := range groups {
			want := members(listing, name, map[string]bool{})
			assert.Len(t, hosts, len(want), "%s: group %s", path, name)
			for _, host := range hosts {
				assert.True(t, want[host], "%s: %s in group %s", path, host, name)
			}
		}
		for host, vars := range listing["_meta"].Hostvars {
			for _, name := range append(randomVars, "ansible_port") {
				vars[name] = vars[name] //nolint:staticcheck // a variable that Ansible does not give must be nil
			}
			for name, want := range vars {
				got, err := inv.Var(host, name)
				require.NoError(t, err)
				wantJSON, _ := json.Marshal(want)
				gotJSON, _ := json.Marshal(got)
				assert.JSONEq(t, string(wantJSON), string(gotJSON), "%s: %s of %s", path, name, host)
			}
		}
	}
}

func save(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestInventoriesAgreeWithAnsible(t *testing.T) {
	paths, err := filepath.Glob("testdata/*")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			agree(t, path)
		})
	}
}

var randomVars = []string{"a", "b", "c"}

// randomSite returns an INI inventory whose groups nest and overlap, and set the same variables at every level.
func randomSite(r *rand.Rand, prefix string) string {
	var text strings.Builder
	assignment := func() string { return fmt.Sprintf("%s=%d", randomVars[r.IntN(3)], r.IntN(1000)) }
	const groups = 8
	for _, g := range r.Perm(groups) {
		fmt.Fprintf(&text, "[%sg%d]\n", prefix, g)
		for range r.IntN(3) {
			first := r.IntN(8)
			fmt.Fprintf(&text, "%sh[%d:%d] %s\n", prefix, first, first+r.IntN(3), strings.Repeat(assignment(), r.IntN(4)/3))
		}
		fmt.Fprintf(&text, "[%sg%d:children]\n", prefix, g)
		for child := g + 1; child < groups; child++ {
			if r.IntN(4) == 0 {
				fmt.Fprintf(&text, "%sg%d\n", prefix, child)
			}
		}
		fmt.Fprintf(&text, "[%sg%d:vars]\n%s\nansible_group_priority=%d\n", prefix, g, assignment(), r.IntN(3))
	}
	return text.String()
}

func TestRandomInventoriesAgreeWithAnsible(t *testing.T) {
	t.Parallel()
	r, sites := rand.New(rand.NewPCG(1, 2)), ""
	for i := range 100 { // all go in one file, because Ansible takes a second to start
		sites += randomSite(r, fmt.Sprintf("s%d_", i))
	}
	agree(t, save(t, "hosts", sites))
}

func TestLimitsAgreeWithAnsible(t *testing.T) {
	hosts, err := filepath.Abs("testdata/site.ini")
	require.NoError(t, err)
	names := save(t, "names", "ctl01\ncmp3\n")
	for _, limit := range []string{
		"ctl", "ctl,db", "ctl:db", "cloud:&rack_a", "!compute", "&rack_a", "!ctl01,ctl", "cloud:!db:&rack_a", "all:!cloud",
		"c*", "*0[12]", "rack*", "ctl0?", "~(ctl|db).*1", "~l0", "ctl[0]", "ctl[-1]", "ctl[1:]", "ctl[0:1]", "ctl[01:02]",
		"compute[1:2]:ctl[0]", "ungrouped", "ctl,nobody", "nobody", "empty", "ctl:&db", "192.0.2.*", "@" + names, " ctl , db ",
	} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			listed, ansibleErr := ansible(t, "ansible", "-i", hosts, "all", "--list-hosts", "--limit", limit)
			sh := musterlab.NewShell(t)
			plan := sh.File(fmt.Sprintf("targets: {site: {inventory: %q}}\n"+
				"stages: [{name: s, action: port.wait, targets: site, with: {port: 22}}]", hosts))
			report, code := sh.Report("rehearse", plan, "--limit", limit)
			_, want, _ := strings.Cut(listed, ":")
			if len(strings.Fields(want)) == 0 {
				assert.Equal(t, 2, code, "Ansible picks nobody, and ends with %v", ansibleErr)
				return
			}
			require.Equal(t, 0, code)
			var got []string
			for _, target := range report.Stages[0].Targets {
				got = append(got, target.Name)
			}
			assert.ElementsMatch(t, strings.Fields(want), got)
		})
	}
}

// Ansible runs /bin/true instead of ssh, so it connects to nothing. Its -vvv output shows the address that it would
// use.
func TestAddressesAreThoseThatAnsibleConnectsTo(t *testing.T) {
	t.Parallel()
	hosts := save(t, "hosts", `
newer ansible_host=127.0.1.1
older ansible_ssh_host=127.0.1.2
both ansible_host=127.0.1.3 ansible_ssh_host=127.0.1.4
[old]
inherits ansible_host=127.0.1.5
[old:vars]
ansible_ssh_host=127.0.1.6
`)
	inv, err := inventory.Load(hosts)
	require.NoError(t, err)
	found, err := inv.Find(plan.InventoryQuery{Group: "all"}, nil)
	require.NoError(t, err)
	require.Len(t, found, 4)
	out, err := ansible(t, "ansible", "-i", hosts, "all", "-vvv", "-m", "raw", "-a", "echo {{ inventory_hostname }}",
		"-e", "ansible_ssh_executable=/bin/true")
	require.NoError(t, err, out)
	for _, host := range found {
		assert.Regexp(t, `SSH: EXEC /bin/true .* `+regexp.QuoteMeta(host.Address)+` .echo `+host.Name, out)
	}
}
