package musterlab

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

const nodeConfig = `
server_name: %s
listen: %q
http: %q
jetstream {store_dir: %q, sync_interval: always, max_file_store: 8GB}
`

// NATS is one server or a cluster, with JetStream and synced writes.
type NATS struct {
	// URL lists every node.
	URL   string
	Nodes []*Node
}

// Node is one nats-server.
type Node struct {
	*labtest.Process
	Name string

	t               testing.TB
	config, monitor string
}

// StartNATS returns once every node is healthy.
func StartNATS(t testing.TB, nodes int) *NATS {
	t.Helper()
	var urls, routes []string
	for range nodes {
		urls = append(urls, fmt.Sprint("nats://127.0.0.1:", labtest.FreePort(t)))
		routes = append(routes, fmt.Sprint("nats://127.0.0.1:", labtest.FreePort(t)))
	}
	n := &NATS{URL: strings.Join(urls, ",")}
	for i := range nodes {
		dir := t.TempDir()
		node := &Node{Name: fmt.Sprint("n", i), t: t, config: filepath.Join(dir, "nats.conf")}
		node.monitor = fmt.Sprint("127.0.0.1:", labtest.FreePort(t))
		config := fmt.Sprintf(nodeConfig, node.Name, strings.TrimPrefix(urls[i], "nats://"), node.monitor, dir)
		if nodes > 1 {
			config += fmt.Sprintf("cluster {name: lab, listen: %q, routes: [%s]}\n",
				strings.TrimPrefix(routes[i], "nats://"), strings.Join(routes, ", "))
		}
		require.NoError(t, os.WriteFile(node.config, []byte(config), 0o600))
		node.Start()
		n.Nodes = append(n.Nodes, node)
	}
	require.Eventually(t, n.Healthy, time.Minute, 50*time.Millisecond, "NATS does not come up")
	return n
}

// Start starts the node on what it has stored.
func (n *Node) Start() {
	n.Process = labtest.Start(n.t, exec.Command(labtest.Program(n.t, "nats-server"), "-c", n.config))
}

// Healthy tells whether every node is up, and current with every stream.
func (n *NATS) Healthy() bool {
	for _, node := range n.Nodes {
		answer, err := (&http.Client{Timeout: time.Second}).Get("http://" + node.monitor + "/healthz")
		if err != nil {
			return false
		}
		if answer.Body.Close(); answer.StatusCode != http.StatusOK {
			return false
		}
	}
	return true
}
