package ansible_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

func TestTheSourceRendersTemplatesVaultsAndPlugins(t *testing.T) {
	port, vault := labtest.FreePort(t), filepath.Join(labtest.Tools(), "ansible", "bin", "ansible-vault")
	forEachVersion(t, map[string]string{
		"ansible.cfg": "[defaults]\nvault_password_file = vault-key\n", "vault-key": "lab",
		"hosts":     "[web]\nweb1 rack=r1\nweb2 rack=r2\n",
		"racks.yml": "{plugin: ansible.builtin.constructed, keyed_groups: [{key: rack, prefix: rack}]}",
		// These lie beside the playbooks.
		"group_vars/web/plain.yml": `{ansible_host: "{{ '1.0.0.721' | backwards }}", listen: "{{ vaulted }}",
  odd: "{{ absent }}"}`,
		"group_vars/web/vault.yml": fmt.Sprint("vaulted: ", port),
		"filter_plugins/own.py":    "class FilterModule:\n  def filters(self): return {'backwards': lambda text: text[::-1]}\n",
	}, func(t *testing.T, s site) {
		encrypt := exec.Command(vault, "encrypt", "group_vars/web/vault.yml")
		encrypt.Dir, encrypt.Env = s.dir, s.Env
		require.NoError(t, encrypt.Run())
		s.Shell = s.With("MUSTER_ANSIBLE_INVENTORY=hosts,racks.yml")
		plan := func(pattern, variable string) string {
			return s.File(fmt.Sprintf("targets: {web: {ansible: %q, with_vars: {closed: {port: $%s}}}}\n"+
				"stages: [{name: closed, targets: web, action: port.wait, with: {state: stopped}}]", pattern, variable))
		}
		report, code := s.Report("run", plan("web", "listen"), "--limit", "rack_r2")
		require.Zero(t, code, "%+v", report)
		require.Len(t, musterlab.Rows(report), 1)
		row := musterlab.Rows(report)["closed web2"]
		assert.Contains(t, row.Message, fmt.Sprint("127.0.0.1:", port))

		for want, plan := range map[string]string{
			"odd of web1 cannot be rendered: ": plan("web", "odd"), "pattern: wbe": plan("web:!wbe", "listen"),
		} {
			ended := s.Run("muster", "validate", plan)
			assert.Equal(t, 2, ended.Code)
			assert.Contains(t, ended.Err, want)
		}
	})
}
