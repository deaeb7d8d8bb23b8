// Package cluster_test runs muster on the NATS cluster that `muster cluster` configures. Each service connects as its
// own NATS user.
package cluster_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// site is a NATS cluster, and a shell that can run programs as any of the cluster's users.
type site struct {
	*musterlab.NATS
	t  *testing.T
	sh *musterlab.Shell
}

func newSite(t *testing.T, env ...string) *site {
	return &site{musterlab.StartNATS(t, 3), t, musterlab.NewShell(t, env...)}
}

func (s *site) as(user string) *musterlab.Shell { return s.sh.With(s.As(user)...) }

func (s *site) start(service string) *labtest.Process {
	return s.as(service).Start("muster-" + service)
}

// must runs a program as a NATS user, requires it to succeed, and returns its output.
func (s *site) must(user, program string, args ...string) string {
	s.t.Helper()
	ended := s.as(user).Run(program, args...)
	require.Zero(s.t, ended.Code, "%s%s", ended.Out, ended.Err)
	return ended.Out
}

// signal publishes the event that an event.wait stage waits for. It retries while the events stream has no leader.
func (s *site) signal(event, target string) {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		return s.as("ci").Run("nats", "pub", "-J", api.EventSubject(api.NounCustom, event, target), "{}").Code == 0
	}, 2*time.Minute, 100*time.Millisecond)
}

func get(url string) string {
	answer, err := http.Get(url)
	if err != nil {
		return ""
	}
	defer answer.Body.Close()
	body, _ := io.ReadAll(answer.Body)
	return string(body)
}

const everyService = `
max_fail_percentage: 0
targets:
  metal: [kvm1.lab]
  known: {salt: "*"}
  guests: [{name: vm1.lab, parent: kvm1.lab}]
  objects: {manifests: %q}
stages:
  - name: enlist
    action: maas.enlist
    targets: metal
    with:
      pxe_interface_mac: "52:54:00:00:00:01"
      power_parameters: {power_type: ipmi, power_address: 192.0.2.1, power_password: {model: "mas01:bmc_password"}}
  - {name: ready, action: maas.wait, targets: metal}
  - {name: struck, action: event.wait, targets: metal, with: {event: struck}}
  - {name: deploy, action: maas.deploy, targets: metal}
  - {name: registered, action: salt.registered, targets: [metal, known]}
  - {name: node, action: reclass.node_present, targets: guests}
  - {name: vm, action: vm.present, targets: guests, with: {memory: 16MiB, nics: []}}
  - {name: closed, action: port.wait, targets: guests, with: {host: 127.0.0.1, port: 1, state: stopped}}
  - {name: apply, action: k8s.apply, targets: objects}
`

// libvirtd and Kubernetes' API server are real. MAAS and Salt are simulated.
func TestEveryServiceFinishesARunWhileAServerIsKilled(t *testing.T) {
	t.Parallel()
	libvirt, tenant, model := virtlab.Start(t), kubelab.Start(t).Tenant(t, "*"), t.TempDir()
	salt, err := saltsim.New(saltsim.Config{AutoAccept: true, Register: time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(salt.Close)
	salt.Boot("cfg01.lab")
	maas, err := maassim.New(maassim.Config{Commission: time.Second, Deploy: time.Second, OnDeployed: salt.Boot})
	require.NoError(t, err)
	t.Cleanup(maas.Close)
	require.NoError(t, os.CopyFS(model, fstest.MapFS{
		"classes/empty.yml": {}, "nodes/mas01.yml": {Data: []byte("parameters: {bmc_password: calvin-and-hobbes}\n")},
	}))
	page := fmt.Sprint("127.0.0.1:", labtest.FreePort(t))
	s := newSite(t, "MUSTER_MODEL="+model, "MUSTER_ALLOW_MODEL=mas01:bmc_password", "MUSTER_DASHBOARD_LISTEN="+page,
		"MUSTER_DASHBOARD_PASSWORD=sesame",
		"MUSTER_MAAS_URL="+maas.URL, "MUSTER_MAAS_API_KEY="+maas.APIKey, "KUBECONFIG="+tenant.Kubeconfig,
		"MUSTER_LIBVIRT_URI="+libvirt.URI, "MUSTER_LIBVIRT_POOL="+libvirt.Pool, "MUSTER_SALT_EAUTH="+salt.EAuth,
		"MUSTER_SALT_URL="+salt.URL, "MUSTER_SALT_USERNAME="+salt.Username, "MUSTER_SALT_PASSWORD="+salt.Password)
	metrics := fmt.Sprint("127.0.0.1:", labtest.FreePort(t))
	services := []*labtest.Process{s.as("coordinator").With("MUSTER_METRICS=" + metrics).Start("muster-coordinator")}
	for _, name := range []string{"maas-watcher", "kvm-provisioner", "salt-bridge", "reclass", "kube-watcher", "port-prober"} {
		services = append(services, s.start(name))
	}
	for _, service := range services {
		service.Await(t, `"active"`)
	}
	services = append(services, s.start("dashboard"))
	assert.Contains(t, s.must("ci", "muster", "doctor"), "kube-watcher")

	manifest := s.sh.File("{apiVersion: v1, kind: ConfigMap, metadata: {name: motd, namespace: " + tenant.Name + "}}")
	plan := s.sh.File(fmt.Sprintf(everyService, manifest))
	job := s.as("ci").Start("muster", "run", plan, "--id", "job")
	job.Await(t, "kvm1.lab succeeded (Ready")
	viewer := s.as("viewer").Start("muster", "watch", "job")
	viewer.Await(t, "kvm1.lab succeeded (Ready")

	js, _ := jetstream.New(s.Connect("viewer"))
	log, err := js.Stream(t.Context(), api.StreamLog)
	require.NoError(t, err)
	require.Equal(t, 3, log.CachedInfo().Config.Replicas)
	assert.Contains(t, get("http://"+metrics+"/metrics"), "muster_scrape_complete 1")
	s.tryTheNATSCLI(plan)
	leader := log.CachedInfo().Cluster.Leader
	s.Nodes[slices.IndexFunc(s.Nodes, func(n *musterlab.Node) bool { return n.Name == leader })].Kill()
	s.signal("struck", "kvm1.lab")
	for _, follower := range []*labtest.Process{job, viewer} {
		follower.Await(t, "succeeded after")
		assert.Zero(t, follower.Wait())
	}

	assert.Equal(t, maassim.Writes{Enlisted: 1, Deployed: 1}, maas.Counts("kvm1.lab").Writes)
	assert.Equal(t, virtlab.Count{Defined: 1, Started: 1}, libvirt.Counts()["vm1.lab"])
	assert.Equal(t, "motd", tenant.Get("configmaps/motd").GetName())
	assert.Eventually(t, func() bool {
		return strings.Contains(get("http://anyone:sesame@"+page+"/data/run?run=job"), "vm1.lab") &&
			strings.Contains(get("http://anyone:sesame@"+page+"/data/history?run=job&host=vm1.lab"), "closed")
	}, time.Minute, 100*time.Millisecond)
	for _, service := range services {
		assert.NotContains(t, service.Output(), "Permissions Violation")
	}
}

// tryTheNATSCLI checks what each role can do with the nats CLI, using either a context file or environment variables.
func (s *site) tryTheNATSCLI(plan string) {
	t, value := s.t, []string{"request", "--raw", "--timeout", "1m", api.SubjectModelValue, `{"ref": "mas01:bmc_password"}`}
	assert.Contains(t, s.must("operator", "nats", value...), "calvin-and-hobbes")
	value[3] = "500ms"
	assert.NotContains(t, s.as("ci").Run("nats", value...).Out, "calvin-and-hobbes")
	assert.Contains(t, s.must("operator", "nats", "micro", "ls"), "salt-bridge")
	assert.Contains(t, s.must("system", "nats", "server", "list", "3"), "nats-2")

	context := filepath.Join(s.Dir, "contexts", "viewer.json")
	first := s.sh.Run("nats", "--context", context, "sub", "--all", "--raw", "--count=1", "--wait=1m", "muster.run.job.>")
	assert.Contains(t, first.Out, `"kind":"started"`, first.Err)
	assert.Contains(t, s.sh.Run("muster", "--context", context, "runs").Out, "job")
	for _, args := range [][]string{{"run", plan}, {"cancel", "job"}} {
		refused := s.as("viewer").Run("muster", args...)
		assert.Equal(t, 2, refused.Code)
		assert.Contains(t, refused.Err, "this NATS user may not")
	}
}
