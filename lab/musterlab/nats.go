package musterlab

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/pkg/bus"
)

const plainConfig = `
listen: %q
http: %q
jetstream {store_dir: nats-0, sync_interval: always, max_file_store: 8GB}
`

// NATS is either a single plain server, such as a site might already run, or the cluster that `muster cluster`
// configures. Both use JetStream and sync every write. Only the cluster has TLS and users.
type NATS struct {
	// URL is the address of the single server. It is empty for a cluster.
	URL   string
	Nodes []*Node
	// Dir is the directory that `muster cluster` wrote. It is empty for a single server.
	Dir string

	t testing.TB
	// pooled is true while the servers have the released configuration, with several connections between each pair.
	pooled bool
}

// Node is one nats-server.
type Node struct {
	*labtest.Process
	Name string
	// Host and Disk are nil unless the node was started with StartNATSOn.
	Host *labtest.Host
	Disk *labtest.Disk

	t            testing.TB
	dir, monitor string
}

// StartNATS starts a single server if nodes is 1, or a cluster if it is 3. It waits until every node is healthy.
func StartNATS(t testing.TB, nodes int) *NATS {
	t.Helper()
	return StartNATSOn(t, nil, nodes)
}

// StartNATSOn is like StartNATS, but gives each node its own disk and its own host in network. If network is nil, the
// nodes listen on loopback and use an ordinary directory.
func StartNATSOn(t testing.TB, network *labtest.Network, nodes int) *NATS {
	t.Helper()
	return startNATS(t, network, nodes, false)
}

func startNATS(t testing.TB, network *labtest.Network, nodes int, released bool) *NATS {
	t.Helper()
	n, store := &NATS{t: t, pooled: released}, t.TempDir()
	port, monitor := fmt.Sprint(labtest.FreePort(t)), fmt.Sprint(labtest.FreePort(t))
	if network != nil {
		monitor = "8222" // the port that the health probes in deploy/ use
	}
	var addresses []string
	for i := range nodes {
		address := fmt.Sprint("127.0.0.", i+1)
		node := &Node{Name: fmt.Sprint("nats-", i), t: t, dir: store, monitor: address + ":" + monitor}
		if network != nil {
			node.Host, node.Disk = network.AddHost(), labtest.MountDisk(t, filepath.Join(store, node.Name))
			address, node.monitor = node.Host.Address, "127.0.0.1:"+monitor
		}
		addresses = append(addresses, address)
		n.Nodes = append(n.Nodes, node)
	}
	if nodes == 1 {
		config := fmt.Appendf(nil, plainConfig, addresses[0]+":"+port, n.Nodes[0].monitor)
		require.NoError(t, os.WriteFile(filepath.Join(store, "nats-0.conf"), config, 0o600))
		n.URL = "nats://" + addresses[0] + ":" + port
	} else {
		n.Dir = t.TempDir()
		for _, node := range n.Nodes {
			node.dir = filepath.Join(n.Dir, "nats")
		}
		newShell := NewShell
		if released {
			newShell = NewReleasedShell
		}
		written := newShell(t).Run("muster", append([]string{
			"cluster", n.Dir, "--store", store,
			"--port", port, "--monitor-port", monitor, "--route-port", fmt.Sprint(labtest.FreePort(t)),
		}, addresses...)...)
		require.Zero(t, written.Code, written.Err)
	}
	for _, node := range n.Nodes {
		node.Start()
	}
	n.AwaitHealth()
	return n
}

// As returns the environment variables that make a program connect as the given NATS user.
func (n *NATS) As(user string) []string {
	if n.Dir == "" {
		return []string{"NATS_URL=" + n.URL}
	}
	text, err := os.ReadFile(filepath.Join(n.Dir, "users", user+".env"))
	require.NoError(n.t, err)
	return strings.Fields(string(text))
}

// Connect connects as the given NATS user. The connection is closed when the test ends.
func (n *NATS) Connect(user string) *nats.Conn {
	var options []nats.Option
	if n.Dir != "" {
		options = append(options, nats.RootCAs(filepath.Join(n.Dir, "ca.pem")))
	}
	conn, err := bus.Connect(strings.TrimPrefix(n.As(user)[0], "NATS_URL="), "test", options...)
	require.NoError(n.t, err)
	n.t.Cleanup(conn.Close)
	return conn
}

// Start starts or restarts the node. The node keeps any data that it stored earlier.
func (n *Node) Start() {
	cmd := exec.Command(labtest.Program(n.t, "nats-server"), "-c", n.Name+".conf")
	cmd.Dir = n.dir
	n.Process = labtest.Start(n.t, n.Host.Enter(cmd))
}

// Reload sends each server SIGHUP twice, as docs/reference/cluster.md says.
func (n *NATS) Reload() {
	n.t.Helper()
	n.ReloadOnce()
	n.ReloadOnce()
}

// ReloadOnce sends each server SIGHUP, and waits until the server has reloaded.
func (n *NATS) ReloadOnce() {
	n.t.Helper()
	n.pooled = false
	for _, node := range n.Nodes {
		reloads := func() int { return strings.Count(node.Output(), "Reloaded server configuration") }
		before := reloads()
		node.Signal(syscall.SIGHUP)
		require.Eventually(n.t, func() bool { return reloads() > before }, 2*time.Minute, 10*time.Millisecond)
	}
}

// AwaitHealth waits until Healthy is true.
func (n *NATS) AwaitHealth() {
	n.t.Helper()
	require.Eventually(n.t, n.Healthy, 2*time.Minute, 50*time.Millisecond, "NATS did not become healthy")
}

// Healthy reports whether every node is running, has caught up on every stream, and is connected to all other nodes.
func (n *NATS) Healthy() bool {
	for _, node := range n.Nodes {
		var page struct {
			Routes []struct {
				Peer string `json:"remote_id"`
			}
		}
		if !node.readMonitor("/healthz", new(any)) || !node.readMonitor("/routez", &page) {
			return false
		}
		peers := map[string]bool{}
		for _, route := range page.Routes {
			peers[route.Peer] = true
		}
		if len(peers) != len(n.Nodes)-1 || (len(page.Routes) != len(peers) && !n.pooled) {
			return false
		}
	}
	return true
}

// readMonitor decodes a JSON page of the node's monitoring endpoint. It returns false unless the status is 200 and the
// JSON is valid.
func (n *Node) readMonitor(path string, into any) bool {
	status, body := n.Host.Get("http://"+n.monitor+path, time.Second)
	return status == http.StatusOK && json.Unmarshal([]byte(body), into) == nil
}

// Health returns the body of the node's /healthz page.
func (n *Node) Health() string {
	_, body := n.Host.Get("http://"+n.monitor+"/healthz", time.Second)
	return body
}

// HasClient reports whether any client on host is connected to the node.
func (n *Node) HasClient(host *labtest.Host) bool {
	type client struct{ IP string }
	var page struct{ Connections []client }
	return n.readMonitor("/connz", &page) && slices.Contains(page.Connections, client{host.Address})
}

// Failed reports whether the node's health check shows a write error, or shows that JetStream has stopped.
func (n *Node) Failed() bool {
	health := n.Health()
	return strings.Contains(health, "write error") || strings.Contains(health, "not enabled")
}
