// Package kubelab runs a real Kubernetes control plane on loopback: etcd, kube-apiserver and, optionally, the
// controllers, the scheduler and nodes with real kubelets. A test that starts no nodes writes the statuses of pods and
// nodes itself.
package kubelab

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

// waitTimeout is the timeout of every wait and every request in this package.
const waitTimeout = 3 * time.Minute

// certificateLifetime is long enough for the soak test.
const certificateLifetime = 24 * time.Hour

// auditPolicy logs every request that a Tenant's user makes, without the request's body.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: [tenants]}]
`

// Cluster is a control plane. It is shut down when the test ends.
type Cluster struct {
	URL string

	t         testing.TB
	dir       string
	authority *authority
	admin     *http.Client
	arguments []string
	server    *labtest.Process
	tenants   atomic.Int32
	nodes     int
}

// Start starts etcd and the API server, and waits until the API server is ready.
func Start(t testing.TB) *Cluster {
	t.Helper()
	// The server gets its own loopback address, so that no outgoing connection can take its port while it restarts.
	host, port := fmt.Sprintf("127.%d.%d.1", 1+rand.IntN(250), rand.IntN(250)), labtest.FreePort(t)
	c := &Cluster{t: t, dir: t.TempDir(), URL: fmt.Sprintf("https://%s:%d", host, port), authority: newAuthority(t)}
	etcd := fmt.Sprintf("http://%s:%d", host, port+1)
	labtest.Start(t, exec.Command(labtest.Program(t, "etcd"), "--data-dir", filepath.Join(c.dir, "etcd"),
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", fmt.Sprintf("http://%s:%d", host, port+2)))

	serving := c.authority.issue(t, host, "", certificateLifetime)
	key := c.save("server.key", serving.key)
	c.arguments = []string{
		"--etcd-servers", etcd, "--bind-address", host, "--advertise-address", host, "--secure-port", fmt.Sprint(port),
		"--tls-cert-file", c.save("server.crt", serving.certificate), "--tls-private-key-file", key,
		"--client-ca-file", c.save("ca.crt", c.authority.pem), "--authorization-mode", "RBAC",
		"--service-account-issuer", c.URL, "--service-account-key-file", key, "--service-account-signing-key-file", key,
		"--service-cluster-ip-range", "192.0.2.0/24", "--endpoint-reconciler-type", "none",
		"--disable-admission-plugins", "ServiceAccount,TaintNodesByCondition",
		"--audit-policy-file", c.save("audit.yaml", []byte(auditPolicy)), "--audit-log-path", filepath.Join(c.dir, "audit.log"),
	}
	admin := c.authority.issue(t, "admin", "system:masters", certificateLifetime)
	pair, err := tls.X509KeyPair(admin.certificate, admin.key)
	require.NoError(t, err)
	c.admin = &http.Client{Timeout: waitTimeout, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: c.authority.pool(), Certificates: []tls.Certificate{pair}}, ForceAttemptHTTP2: true,
	}}
	c.StartServer()
	return c
}

// KillServer kills the API server with SIGKILL. etcd keeps running.
func (c *Cluster) KillServer() {
	c.server.Kill()
	c.admin.CloseIdleConnections()
}

// StartServer starts the API server, and returns once it is ready.
func (c *Cluster) StartServer() {
	c.t.Helper()
	c.server = labtest.Start(c.t, exec.Command(labtest.Program(c.t, "kube-apiserver"), c.arguments...))
	Until(c.t, "the API server is ready", func() bool {
		code, _, _ := c.request(http.MethodGet, "/readyz", "", "")
		return code == http.StatusOK
	})
}

// StartControllers runs the workload controllers until t ends. They overwrite any status that a test has written. more
// names further controllers to run.
func (c *Cluster) StartControllers(t testing.TB, more ...string) {
	controllers := append([]string{"deployment,replicaset,daemonset,statefulset,job,garbagecollector"}, more...)
	labtest.Start(t, exec.Command(labtest.Program(t, "kube-controller-manager"),
		"--kubeconfig", c.Kubeconfig(t, "controllers", "system:masters", "default", certificateLifetime),
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=200",
		"--node-monitor-grace-period=1h", // a node that is down stays Ready, however slowly a test runs
		"--controllers="+strings.Join(controllers, ",")))
}

// StartScheduler runs the scheduler until t ends.
func (c *Cluster) StartScheduler(t testing.TB) {
	labtest.Start(t, exec.Command(labtest.Program(t, "kube-scheduler"), "--leader-elect=false", "--secure-port=0",
		"--kubeconfig", c.Kubeconfig(t, "scheduler", "system:masters", "default", certificateLifetime)))
}

// Kubeconfig writes a kubeconfig for a user, and returns its path. The user's certificate is valid for lifetime from
// now. A negative lifetime gives a certificate that has expired.
func (c *Cluster) Kubeconfig(t testing.TB, user, group, namespace string, lifetime time.Duration) string {
	issued := c.authority.issue(t, user, group, lifetime)
	return c.save(user+".kubeconfig", fmt.Appendf(nil, `
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab, namespace: %s}}]
clusters: [{name: lab, cluster: {server: %q, certificate-authority: ca.crt}}]
users: [{name: lab, user: {client-certificate: %q, client-key: %q}}]
`, namespace, c.URL, c.save(user+".crt", issued.certificate), c.save(user+".key", issued.key)))
}

func (c *Cluster) save(name string, data []byte) string {
	path := filepath.Join(c.dir, name)
	require.NoError(c.t, os.WriteFile(path, data, 0o600))
	return path
}

// Until polls until condition is true, and fails the test after waitTimeout. what describes the condition for the
// failure message. Unlike require.Eventually, Until calls condition on the caller's goroutine.
func Until(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for end := time.Now().Add(waitTimeout); !condition(); time.Sleep(50 * time.Millisecond) {
		require.True(t, time.Now().Before(end), "timed out waiting until %s", what)
	}
}
