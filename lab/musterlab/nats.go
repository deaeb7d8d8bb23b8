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

// NATS is one plain server, as a site might have already, or the cluster that `muster cluster` describes.
// Both have JetStream and synced writes. Only the cluster has TLS and users.
type NATS struct {
	// URL is that of the plain server.
	URL   string
	Nodes []*Node
	// Dir is what `muster cluster` wrote.
	Dir string

	t testing.TB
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

// StartNATS starts one node or three, and returns once they are healthy.
func StartNATS(t testing.TB, nodes int) *NATS {
	t.Helper()
	return StartNATSOn(t, nil, nodes)
}

// StartNATSOn is StartNATS with a host of the network and a disk for each node. Without a network, they are on loopback.
func StartNATSOn(t testing.TB, network *labtest.Network, nodes int) *NATS {
	t.Helper()
	n, store := &NATS{t: t}, t.TempDir()
	port, monitor := fmt.Sprint(labtest.FreePort(t)), fmt.Sprint(labtest.FreePort(t))
	if network != nil {
		monitor = "8222" // where the containers' probes look
	}
	var addresses []string
	for i := range nodes {
		address := fmt.Sprint("127.0.0.", i+1)
		node := &Node{Name: fmt.Sprint("nats-", i), t: t, dir: store, monitor: address + ":" + monitor}
		if network != nil {
			node.Host, node.Disk = network.AddHost(), labtest.MountDisk(t, filepath.Join(store, node.Name))
			address, node.monitor = node.Host.Address, "127.0.0.1:"+monitor
		}
		addresses, n.Nodes = append(addresses, address), append(n.Nodes, node)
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
		written := NewShell(t).Run("muster", append([]string{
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

// As returns the variables with which a program connects as a user.
func (n *NATS) As(user string) []string {
	if n.Dir == "" {
		return []string{"NATS_URL=" + n.URL}
	}
	text, err := os.ReadFile(filepath.Join(n.Dir, "users", user+".env"))
	require.NoError(n.t, err)
	return strings.Fields(string(text))
}

// Connect returns a user's connection, which lasts as long as the test.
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

// Start starts the node on what it has stored.
func (n *Node) Start() {
	cmd := exec.Command(labtest.Program(n.t, "nats-server"), "-c", n.Name+".conf")
	cmd.Dir = n.dir
	n.Process = labtest.Start(n.t, n.Host.Enter(cmd))
}

// AwaitHealth returns once the nodes are Healthy.
func (n *NATS) AwaitHealth() {
	n.t.Helper()
	require.Eventually(n.t, n.Healthy, 2*time.Minute, 50*time.Millisecond, "NATS does not come up")
}

// Healthy tells whether every node is up, current with every stream, and connected to each of the others.
func (n *NATS) Healthy() bool {
	for _, node := range n.Nodes {
		var routes struct {
			Count int `json:"num_routes"`
		}
		if !node.ask("/healthz", new(any)) || !node.ask("/routez", &routes) || routes.Count != len(n.Nodes)-1 {
			return false
		}
	}
	return true
}

// ask reads a page of the node's monitor, and tells whether it answered with 200.
func (n *Node) ask(path string, into any) bool {
	status, body := n.Host.Get("http://"+n.monitor+path, time.Second)
	return status == http.StatusOK && json.Unmarshal([]byte(body), into) == nil
}

// Health returns what the node's own health check says.
func (n *Node) Health() string {
	_, body := n.Host.Get("http://"+n.monitor+"/healthz", time.Second)
	return body
}

// HasClient tells whether a client on a host is connected to the node.
func (n *Node) HasClient(host *labtest.Host) bool {
	type client struct{ IP string }
	var page struct{ Connections []client }
	return n.ask("/connz", &page) && slices.Contains(page.Connections, client{host.Address})
}

// Failed tells whether the node says that it has had a write error, or that its JetStream has stopped.
func (n *Node) Failed() bool {
	health := n.Health()
	return strings.Contains(health, "write error") || strings.Contains(health, "not enabled")
}
