// Package secrets_test checks that muster leaks no secret. It gives `muster up` a distinct secret in every place that
// accepts one, makes the backends echo the secrets, and then searches all of muster's output for them.
package secrets_test

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const sitePlan = `
targets:
  new:
    - {name: refused, with: {enlist: {pxe_interface_mac: "52:54:00:00:00:01"}}}
    - {name: broken, with: {enlist: {pxe_interface_mac: "52:54:00:00:00:02"}}}
  ready:
    - {name: by-secret, with: {deploy: {user_data: {secret: maasSecret}}}}
    - {name: by-file, with: {deploy: {user_data: {file: maas.yaml}}}}
    - {name: by-model, with: {deploy: {user_data: {model: "cfg:vault:maasModel"}}}}
  guests:
    - name: guest
      parent: kvm
      with:
        vm:
          cloud_init:
            user_data: {file: guest.yaml}
            network_config: {version: 2, wifis: {wl0: {access-points: {lab: {password: {secret: guestNetwork}}}}}}
    - name: drive
      parent: kvm
      with:
        vm:
          cloud_init: {user_data: {password: {secret: guestUser}}, network_data: {links: {model: "cfg:vault:guestLinks"}}}
          minion: {own_key: true, config: {model: "cfg:vault:guestMinion"}}
  minions: [minion]
  objects: {manifests: secret.yaml}
  kept: [{name: secret/default/kept, with: {apply: {manifest: {secret: manifest}}}}]
  nodes: [node]
  echoes: [short, long]
stages:
  - name: enlist
    action: maas.enlist
    targets: new
    with: {power_parameters: {power_type: ipmi, power_pass: {secret: bmcSecret}, k_g: {model: "cfg:vault:bmcModel"}}}
  - {name: commission, action: maas.wait, targets: new, ignore_errors: true}
  - {name: deploy, action: maas.deploy, targets: ready, after: [], ignore_errors: true}
  - {name: vm, action: vm.present, targets: guests, after: [], with: {memory: 64MiB}}
  - name: state
    action: salt.state
    targets: minions
    after: []
    ignore_errors: true
    with: {states: db, broadcast_secrets: true, pillar: {a: {secret: pillarSecret}, b: [{model: "cfg:vault:pillarModel"}]}}
  - name: echo
    action: echo.repeat
    targets: echoes
    after: []
    with: {a: {secret: echoSecret}, b: {model: "cfg:vault:echoModel"}, c: {file: echo.txt}}
  - {name: apply, action: k8s.apply, targets: [objects, kept], after: [], ignore_errors: true}
  - name: node
    action: reclass.node_present
    targets: nodes
    after: []
    with: {parameters: {login: {secret: nodeParameter}}}
  - {name: meta, action: reclass.cluster_meta_present, targets: nodes, with: {name: login, value: {secret: metaNew}}}
  - {name: unset, action: reclass.cluster_meta_absent, targets: nodes, with: {name: gone}}
  - name: classify
    action: reclass.dynamic_node_present
    targets: nodes
    with:
      name: classified
      node_data: {x: {secret: nodeData}}
      class_mapping: {r: {node_class: {value: [cluster.overrides]}, node_param: {login: {value_template: "<<x>>"}}}}
`

// consolePlan refers to no secret. Its stage times out, and the failure message quotes the guest's console.
const consolePlan = `
targets: {guests: [{name: guest, parent: kvm}]}
stages: [{name: console, action: vm.wait, targets: guests, with: {state: stopped, show_console: true}, timeout: 100ms}]
`

// silentPlan waits in vain for a port of the guest. That saves the guest's console.
const silentPlan = `
targets: {guests: [{name: guest, parent: kvm}]}
stages:
  - {name: vm, action: vm.wait, targets: guests}
  - {name: port, action: port.wait, targets: guests, with: {host: 127.0.0.1, port: %d}, timeout: 100ms}
`

// writeSite writes the plans, the secrets and the model.
func writeSite(t *testing.T, m *marks, kubeconfig string) (dir string) {
	const secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: %s}\nstringData: {a: %q}\ndata: {b: %q}\n"
	inBase64 := func(place string) string { return base64.StdEncoding.EncodeToString([]byte(m.at(place))) }
	files := map[string]string{
		"site.yaml": sitePlan, "console.yaml": consolePlan, "kubeconfig": kubeconfig,
		"maas.yaml":        "#cloud-config\npassword: " + m.at("maasFile") + "\n",
		"guest.yaml":       "#cloud-config\npassword: " + m.at("guestFile") + "\n",
		"echo.txt":         m.at("echoFile"),
		"secret.yaml":      fmt.Sprintf(secret, "uploaded", m.at("kubeString"), inBase64("kubeData")),
		"secrets/manifest": fmt.Sprintf(secret, "kept", m.at("keptString"), inBase64("keptData")),
		"model/nodes/cfg.yml": fmt.Sprintf(
			"parameters: {vault: {bmcModel: %q, maasModel: %q, pillarModel: %q, guestLinks: [{id: %q}], guestMinion: {a: %q}, "+
				"echoModel: %q}}",
			m.at("bmcModel"), m.at("maasModel"), m.at("pillarModel"), m.at("guestLinks"), m.at("guestMinion"),
			m.at("echoModel")),
		"model/classes/cluster/overrides.yml": fmt.Sprintf(
			"parameters:\n  _param:\n    login: %q\n    gone: %q\n", m.at("metaOld"), m.at("metaGone")),
	}
	for _, place := range []string{
		"bmcSecret", "maasSecret", "guestNetwork", "guestUser", "pillarSecret", "nodeParameter", "metaNew", "nodeData",
		"echoSecret",
	} {
		files["secrets/"+place] = m.at(place) + "\n"
	}
	dir = t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// buildEcho builds the outside worker in the directory echo, and returns the program's path.
func buildEcho(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "muster-echo")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./echo").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

// readAll returns the concatenated contents of the files that match the glob patterns.
func readAll(t *testing.T, patterns ...string) (text string) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		require.NotEmpty(t, paths, pattern)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			text += string(data)
		}
	}
	return text
}

func TestNoSecretShowsEvenIfTheBackendsRepeatThem(t *testing.T) {
	m := &marks{byPlace: map[string]string{}}
	maas, salt, kube, guest := newEchoer(m), newEchoer(m), newEchoer(m), newEchoer(m)
	var maasIsDown atomic.Bool
	libvirt, dir := virtlab.Start(t), writeSite(t, m, startKubernetes(t, kube))
	in := func(name string) string { return filepath.Join(dir, name) }
	models := []string{in("model/nodes/*.yml"), in("model/nodes/_generated/*.yml"), in("model/classes/cluster/*")}
	modelled := m.in(readAll(t, models[2]))
	web, metrics := fmt.Sprint("127.0.0.1:", labtest.FreePort(t)), fmt.Sprint("127.0.0.1:", labtest.FreePort(t))
	webPassword, workers := m.at("dashboard"), "MUSTER_WORKERS="+buildEcho(t)
	server := musterlab.NewShell(t, slices.Concat(startMAAS(t, maas, &maasIsDown), startSalt(t, salt), []string{
		"KUBECONFIG=" + in("kubeconfig"), "MUSTER_LIBVIRT_URI=" + libvirt.URI, "MUSTER_MODEL=" + in("model"),
		"MUSTER_SECRETS=" + in("secrets"), "MUSTER_ALLOW_SECRETS=*", "MUSTER_ALLOW_MODEL=*", workers,
		"MUSTER_LOG_LEVEL=debug", "MUSTER_METRICS=" + metrics, "MUSTER_DASHBOARD_PASSWORD=" + webPassword,
		"MUSTER_NOTIFY_URL=http://127.0.0.1:1/" + url.PathEscape(m.at("webhook")),
	})...)
	up := server.Start("muster", "up", "--listen", "127.0.0.1:0", "--http", web)
	up.Await(t, "muster is up")
	s := watch(t, m, server)
	s.env = workers

	s.run("ci", 3, "run", in("site.yaml"), "--id", "site", "--junit", in("report.xml"), "--markdown", in("report.md"))
	guest.hear(readAll(t, libvirt.VolumePath("*.iso")))
	console, err := filepath.Glob(libvirt.VolumePath("*.guest.console.log"))
	require.NoError(t, err)
	require.Len(t, console, 1)
	require.NoError(t, os.WriteFile(console[0], []byte(guest.repeatAll()+"\n"), 0o600))
	s.run("ci", 1, "run", in("console.yaml"), "--id", "console")
	s.run("ci", 1, "run", server.File(fmt.Sprintf(silentPlan, labtest.FreePort(t))), "--id", "silent")
	for _, of := range [][]string{
		{"site", "minion"}, {"site", "broken"}, {"site", "short"}, {"site", "long"}, {"console", "guest"}, {"silent", "guest"},
	} {
		assert.Contains(t, s.run("ci", 0, "logs", of[0], of[1]), scrubbed, of)
		assert.Contains(t, s.run("operator", 0, "logs", of[0], of[1], "--json"), scrubbed, of)
		assert.NotContains(t, s.run("viewer", 2, "logs", of[0], of[1]), scrubbed, of)
	}
	maasIsDown.Store(true)
	for _, source := range []string{"maas: {}", "k8s: {kind: Secret}"} {
		plan := server.File("targets: {all: {" + source + "}}\nstages: [{name: s, action: salt.reachable, targets: all}]")
		assert.Contains(t, s.run("ci", 2, "run", plan), scrubbed, source)
	}
	assert.Contains(t, s.run("ci", 1, "doctor"), scrubbed)
	up.Await(t, "trying again")
	up.Await(t, "cannot deliver")

	s.keep("the reports", readAll(t, in("report.xml"), in("report.md")))
	s.keep("the metrics", get(t, "http://"+metrics+"/metrics", ""))
	s.run("viewer", 0, "runs", "--json")
	s.run("viewer", 0, "hosts", "--json")
	rows := s.readRun("site", "http://"+web, webPassword)
	maps.Copy(rows, s.readRun("console", "http://"+web, webPassword))
	s.readBus()
	s.keep("the log", up.Output())

	t.Log("every secret reached its backend, and what the backends said reached the report, the bus, the page and the log")
	maps.Copy(modelled, m.in(readAll(t, models...)))
	reached := slices.Concat(maas.places(), salt.places(), kube.places(), guest.places(), slices.Collect(maps.Keys(modelled)))
	for place, output := range map[string]string{"echoSecret": "a", "echoModel": "b", "echoFile": "c"} {
		assert.Equal(t, scrubbed, rows["echo short"].Outputs[output], place)
		reached = append(reached, place)
	}
	assert.Contains(t, s.shown["muster logs"], "The start of this text was cut")
	assert.Subset(t, append(reached, append(s.logins, "dashboard", "webhook")...), slices.Collect(maps.Keys(m.byPlace)))
	for _, work := range []string{
		"enlist refused", "commission broken", "deploy by-secret", "deploy by-file", "deploy by-model", "console guest",
	} {
		assert.Equal(t, api.Failed, rows[work].Status, work)
		assert.Contains(t, rows[work].Message, scrubbed, work)
	}
	assert.Regexp(t, `^1 of 1 state failed: db \(pkg.installed\) \(job \d+\)$`, rows["state minion"].Message)
	for _, work := range []string{"apply secret/uploaded", "apply secret/default/kept"} {
		assert.Contains(t, rows[work].Message, "the Secret was refused", work)
	}
	assert.Contains(t, s.shown["the log"], "the API server warns: "+scrubbed)
	for _, what := range []string{
		"the reports", "the log", "the dashboard", api.StreamLog, api.StreamEvents, api.StreamText, "the facts",
	} {
		assert.True(t, strings.Contains(s.shown[what], scrubbed), "no echo is in %s", what)
	}

	t.Log("and none of them shows")
	for what, text := range s.shown {
		assert.Empty(t, slices.Sorted(maps.Keys(m.in(text))), "secrets are in %s", what)
	}
	t.Logf("%d secrets, sought in %d places", len(m.byPlace), len(s.shown))
}
