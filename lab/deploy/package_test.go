// Package deploy_test installs muster as its users do, and checks the files in deploy/.
package deploy_test

import (
	"debug/elf"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestMain(m *testing.M) { os.Exit(labtest.RunIsolated(m)) }

// services returns the name of each service that has its own executable.
func services(t *testing.T) (names []string) {
	dirs, _ := filepath.Glob(filepath.Join(labtest.Root(), "services/*/cmd/muster-*"))
	require.NotEmpty(t, dirs)
	for _, dir := range dirs {
		names = append(names, strings.TrimPrefix(filepath.Base(dir), "muster-"))
	}
	return names
}

func TestThePackage(t *testing.T) {
	t.Parallel()
	dist := t.TempDir()
	// An empty DIST_FLAGS drops -trimpath, so that the build can reuse what `make build` has compiled.
	build := exec.Command("make", "-C", labtest.Root(), "dist", "DIST="+dist, "ARCHES="+runtime.GOARCH, "DIST_FLAGS=",
		"COMPRESSION=none", "NFPM="+labtest.Program(t, "nfpm"))
	run(t, labtest.WithNetwork(t, build))
	debs, _ := filepath.Glob(filepath.Join(dist, "*.deb"))
	require.Len(t, debs, 1)

	t.Run("executables", func(t *testing.T) { checkExecutables(t, dist, debs[0]) })
	for name, test := range map[string]func(*testing.T, *machine){
		"units": checkUnits, "all in one": useAllInOne, "separate services": useSeparateServices,
		"rollout": func(_ *testing.T, m *machine) { m.rollOut("muster") },
	} {
		t.Run(name, func(t *testing.T) {
			m := boot(t)
			m.copy(debs[0])
			m.run("dpkg --install /root/*.deb")
			test(t, m)
		})
	}
}

func checkExecutables(t *testing.T, dist, deb string) {
	sums := exec.Command("sha256sum", "--check", "--strict", "SHA256SUMS")
	sums.Dir = dist
	assert.Equal(t, len(services(t))+2, strings.Count(run(t, sums), ": OK"))

	version := "v" + strings.Replace(run(t, exec.Command("dpkg-deb", "--field", deb, "Version")), "~", "-", 1)
	programs, _ := filepath.Glob(filepath.Join(dist, "linux_*", "*"))
	require.Len(t, programs, len(services(t))+1)
	for _, path := range programs {
		assert.Contains(t, run(t, exec.Command(path, "--version")), filepath.Base(path)+" version "+version+" (go")
		file, err := elf.Open(path)
		require.NoError(t, err)
		assert.Nil(t, file.Section(".interp"), "%s is not static", path)
		require.NoError(t, file.Close())
	}
}

func checkUnits(t *testing.T, m *machine) {
	units := strings.Fields(m.run("ls -d /lib/systemd/system/muster*.service"))
	require.Len(t, units, len(services(t))+1)
	for _, unit := range units {
		unit = strings.Replace(unit, "@", "@east", 1)
		assert.Empty(t, m.run("systemd-analyze verify "+unit))
		m.run("systemd-analyze security --offline=true --threshold=20 " + unit) // allows a risk score of 2.0 out of 10
	}
	assert.Empty(t, m.run("find /etc/systemd/system -name 'muster*'; ss -Hltun"), "installing enables and starts nothing")
	assert.Empty(t, m.run("find /etc/muster -mindepth 1 -perm /o=rwx,g=w"))

	m.run("dpkg --purge muster")
	assert.Empty(t, m.run("find /etc /usr/bin /lib/systemd /usr/share/doc -name 'muster*'; cat /var/lib/dpkg/statoverride"))
}

const doorPlan = `
targets: {hosts: [{name: here, address: 127.0.0.1}]}
stages: [{name: door, action: port.wait, targets: hosts, timeout: %s, with: {port: %d, search_regex: ^SSH-}, via: %s}]
`

// openDoor starts a server on port 2222 that sends an SSH banner.
func (m *machine) openDoor() {
	m.run("systemd-run systemd-socket-activate --listen 127.0.0.1:2222 --accept --inetd /bin/echo SSH-2.0-lab")
}

// knock runs a plan that waits for a port, and returns the report. command is a `muster run` command line without the
// plan.
func (m *machine) knock(command, via string, port int, timeout string) api.Report {
	m.t.Helper()
	cmd := m.command(command + " --json -")
	cmd.Stdin = strings.NewReader(fmt.Sprintf(doorPlan, timeout, port, via))
	var said strings.Builder
	cmd.Stderr = &said
	out, _ := cmd.Output() // the exit code is ignored, because the report has the run's status
	var report api.Report
	require.NoError(m.t, json.Unmarshal(out, &report), &said)
	require.Len(m.t, report.Stages, 1, "%s\n%s", out, &said)
	return report
}

// tryOut runs the commands that a new user would try first.
func (m *machine) tryOut(muster string) {
	assert.Contains(m.t, m.run(muster+" demo"), "degraded")
	m.openDoor()
	assert.EqualValues(m.t, "succeeded", m.knock(muster+" run", "default", 2222, "1m").Status)
	assert.EqualValues(m.t, "failed", m.knock(muster+" run", "default", 2223, "1s").Status)
}

// upgrade reinstalls the package, which dpkg treats as an upgrade. It checks that each unit was restarted.
func (m *machine) upgrade(units ...string) {
	pids := "systemctl show --value --property MainPID " + strings.Join(units, " ")
	before := strings.Fields(m.run(pids))
	m.run("dpkg --install /root/*.deb")
	for i, pid := range strings.Fields(m.run(pids)) {
		assert.NotContains(m.t, []string{"0", before[i]}, pid, units[i])
	}
}

const asOperator = `address=$(muster env --data /var/lib/muster); eval "$address"; `

func useAllInOne(t *testing.T, m *machine) {
	m.tryOut("muster")

	// The settings file must still load with every example uncommented. The test only adds the files that the examples
	// name.
	m.run(`cp -r /etc/muster/server /root/examples; cd /root/examples; sed -i 's/^#\([a-z]\|  \)/\1/' muster.yaml
		echo a:b:c | tee maas-key salt-password; grep -q ^maas: muster.yaml; muster runs`)

	m.run("echo 'metrics: 127.0.0.1:9464' >>/etc/muster/server/muster.yaml; systemctl enable --now muster")
	m.until(asOperator + "muster runs")
	assert.EqualValues(t, "succeeded", m.knock(asOperator+"muster run --id kept", "default", 2222, "1m").Status)
	m.checkConfined("muster", "muster")
	assert.ElementsMatch(t, []string{"127.0.0.1:4222", "127.0.0.1:4280", "127.0.0.1:9464"},
		strings.Fields(m.run(`ss -Hltunp | grep '"muster"' | tr -s ' ' | cut -d' ' -f5`)))
	assert.Equal(t, "700 muster", m.run("stat -c '%a %U' /var/lib/muster"))

	m.upgrade("muster")
	m.until(asOperator + "muster status kept")
	assert.Equal(t, "640 muster", m.run("cd /etc/muster/server; grep -q ^metrics: muster.yaml; stat -c '%a %G' muster.yaml"))

	m.run("echo key >/etc/muster/server/maas-key; dpkg --purge muster")
	assert.Equal(t, "/etc/muster/server/maas-key", m.run("find /etc -path '*muster*' ! -type d"))
	assert.NotContains(t, m.run("ss -Hltunp"), "muster")
	m.run("dpkg --install /root/*.deb; systemctl start muster")
	m.until(asOperator + "muster status kept")
}

// checkConfined checks a unit's sandbox by inspecting its running process, because systemd skips any protection that it
// cannot set up.
func (m *machine) checkConfined(unit, user string) {
	cd := "cd /proc/$(systemctl show --value --property MainPID " + unit + "); "
	assert.Equal(m.t, user, m.run(cd+"stat -c %U ."))
	assert.Regexp(m.t, `(?s)CapBnd:\s0+\n.*NoNewPrivs:\s1\nSeccomp:\s2`, m.run(cd+"cat status"))
	said, _ := m.try(cd + "touch root/etc/muster/new")
	assert.Contains(m.t, said, "Read-only file system", unit)
	assert.Empty(m.t, m.run(cd+"ls root/root"), unit)
}

// Nothing listens at these addresses. Each service must start anyway.
var backends = map[string]string{
	"maas-watcher":    "maas: {url: 'http://127.0.0.1:5240/MAAS', api_key: 'a:b:c'}",
	"kvm-provisioner": "libvirt: {uri: 'qemu+ssh://root@127.0.0.1/system'}",
	"salt-bridge":     "salt: {url: 'http://127.0.0.1:8000', username: muster, password: secret}",
	"reclass":         "model: /srv/model",
	"ssh-runner":      "ssh: {config: /dev/null}",
	"ansible-bridge":  "ansible: {dir: /srv, program: /bin/false}",
	"notifier":        "notify: [{url: 'http://127.0.0.1:8001/hook'}]",
}

const kubeconfig = `{current-context: c, contexts: [{name: c, context: {cluster: c}}],
  clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443"}}]}`

func useSeparateServices(t *testing.T, m *machine) {
	labtest.Program(t, "busybox")
	m.copy(labtest.Program(t, "nats-server"))
	m.run(`cd /root; muster cluster cluster 127.0.0.1 127.0.0.2 127.0.0.3
		for n in 0 1 2; do systemd-run --working-directory /root/cluster/nats /root/nats-server -c nats-$n.conf; done
		install -m 644 cluster/ca.pem /etc/muster/
		install -d -o muster-reclass /srv/model /srv/model/nodes /srv/model/classes
		mkdir /etc/muster/kube-watcher/.kube; echo '` + kubeconfig + `' >/etc/muster/kube-watcher/.kube/config`)
	units := []string{"muster-port-prober@east"}
	for _, name := range services(t) {
		m.run(fmt.Sprintf(`install -m 600 /root/cluster/users/%s.env /etc/muster/users/
			echo "%s" >/etc/muster/%[1]s/muster.yaml`, name, backends[name]))
		unit := "muster-" + name
		if _, err := os.Stat(filepath.Join(labtest.Root(), "deploy/systemd", unit+"@.service")); err == nil {
			unit += "@default"
		}
		units = append(units, unit)
	}
	for i, unit := range units {
		m.run(fmt.Sprintf(`mkdir /etc/systemd/system/%s.service.d; cd /etc/systemd/system/%[1]s.service.d
			printf '[Service]\nEnvironment=MUSTER_METRICS=127.0.0.1:%d\n' >override.conf`, unit, 9464+i))
	}
	m.run("systemctl enable --now " + strings.Join(units, " "))
	for i, unit := range units {
		user, _, _ := strings.Cut(unit, "@")
		m.until("journalctl --unit " + unit + ` | grep -E '"message":"(active|listening)"'`)
		m.until(fmt.Sprintf("busybox wget -q -O /dev/null http://127.0.0.1:%d/readyz", 9464+i)) // as the containers' probes do
		m.checkConfined(unit, user)
		readable := m.run(`for file in /etc/muster/*/muster.yaml /etc/muster/users/*; do
			if setpriv --reuid ` + user + ` --regid ` + user + ` --init-groups test -r $file; then echo $file; fi; done`)
		assert.Equal(t, "/etc/muster/"+strings.TrimPrefix(user, "muster-")+"/muster.yaml", readable)
	}

	const muster = "muster --context /root/cluster/contexts/operator.json "
	m.openDoor()
	m.run(muster + "model node-present cmp01.dc1.example")
	assert.Equal(t, "644 muster-reclass", m.run("find /srv/model -name 'cmp01*' -printf '%m %u'"))
	assert.EqualValues(t, "succeeded", m.knock(muster+"run", "east", 2222, "1m").Status)

	m.run("systemctl stop " + units[0])
	m.upgrade(units[1:]...)
	assert.Equal(t, "inactive", m.run("systemctl show --value --property ActiveState "+units[0]))
	assert.EqualValues(t, "succeeded", m.knock(muster+"run", "default", 2222, "1m").Status)

	m.run("dpkg --remove muster")
	assert.Empty(t, m.run("systemctl list-units --state active --no-legend 'muster*'"))
}
