package kubelab

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

// Image is the one image that nodes have. Its command sleeps until it gets SIGTERM.
const Image = "lab.example/sleep:1"

//go:embed node.sh
var nodeScript string

const containerdConfig = `
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = %q, conf_dir = %q}
`

const networkConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods%[1]d",
	"isGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.%[1]d.0/24"}}]}`

// kubeletConfig makes the kubelet renew its Lease every second. As by default, it repeats an unchanged status only every
// five minutes.
const kubeletConfig = `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
protectKernelDefaults: true
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
oomScoreAdj: 0
failSwapOn: false
resolvConf: ""
healthzPort: 0
address: 127.0.0.1
port: %d
volumePluginDir: /var/lib/volume-plugins
evictionHard: {memory.available: 0%%, nodefs.available: 0%%, nodefs.inodesFree: 0%%, imagefs.available: 0%%}
imageGCHighThresholdPercent: 100
nodeLeaseDurationSeconds: 4
nodeStatusUpdateFrequency: 2s
nodeStatusReportFrequency: 5m
`

// Node is a real kubelet with its own containerd. node.sh says how it is kept from changing the machine.
type Node struct {
	Name string
	// BootID is the boot id that the node has had since it was last started.
	BootID string

	t                        testing.TB
	dir, address, kubeconfig string
	cgroups                  []string
	first                    *labtest.Process
}

// AddNode starts a node, and returns without waiting for it to join. The node is stopped when t ends. The package's
// TestMain must call labtest.RunIsolated.
func (c *Cluster) AddNode(t testing.TB, name string) *Node {
	t.Helper()
	labtest.RequireIsolation(t)
	if _, err := os.Stat(runtimePath("image.tar")); err != nil {
		labtest.Missing(t, "the container runtime in "+runtimePath(""))
	}
	if c.nodes++; c.nodes == 1 {
		ip(t, "link add nodes type bridge")
		ip(t, "link set nodes up")
	}
	n := &Node{
		Name: name, t: t, dir: t.TempDir(), address: fmt.Sprint("10.243.0.", c.nodes),
		kubeconfig: c.Kubeconfig(t, name, "system:masters", "default", certificateLifetime),
	}
	ip(t, "address add "+n.address+"/24 dev nodes")
	for file, text := range map[string]string{
		"containerd.toml": fmt.Sprintf(containerdConfig, Image, runtimePath("usr/lib/cni"), n.dir),
		"pods.conflist":   fmt.Sprintf(networkConfig, c.nodes),
		"kubelet.yaml":    fmt.Sprintf(kubeletConfig, labtest.FreePort(t)),
		"node.sh":         nodeScript,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(n.dir, file), []byte(text), 0o600))
	}
	n.cgroups = newCgroups(t, fmt.Sprintf("muster-lab-%d-%s", os.Getpid(), name))
	n.Start()
	return n
}

// Start boots the node, with a new boot id.
func (n *Node) Start() {
	const enter = `for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done
		exec unshare --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc bash node.sh`
	n.BootID = uuid.NewString()
	cmd := exec.Command("sh", append([]string{"-ec", enter, "sh"}, n.cgroups...)...)
	cmd.Dir, cmd.SysProcAttr = n.dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	path := []string{
		runtimePath("usr/bin"), runtimePath("usr/sbin"), filepath.Dir(labtest.Program(n.t, "kubelet")), "/usr/sbin:/usr/bin",
	}
	cmd.Env = []string{
		"PATH=" + strings.Join(path, ":"), "NAME=" + n.Name, "ADDRESS=" + n.address, "BOOT_ID=" + n.BootID,
		"CONTROLLERS=" + strings.Join(controllers, " "), "KUBECONFIG=" + n.kubeconfig, "IMAGE=" + runtimePath("image.tar"),
	}
	n.first = labtest.Start(n.t, cmd)
}

// Stop ends every process of the node at once, as a power cut would. The node's last status stays in the cluster.
func (n *Node) Stop() {
	n.first.Kill()
	Until(n.t, "the processes of "+n.Name+" have ended", func() bool {
		left, err := os.ReadFile(filepath.Join(n.cgroups[0], "cgroup.procs"))
		return err == nil && len(left) == 0
	})
}

// Running reports whether the node's kubelet and containerd are still running.
func (n *Node) Running() bool { return !n.first.Ended() }

func runtimePath(path string) string { return filepath.Join(labtest.Tools(), "containers", path) }

func ip(t testing.TB, command string) {
	out, err := exec.Command(labtest.Program(t, "ip"), strings.Fields(command)...).CombinedOutput()
	require.NoError(t, err, "ip %s: %s", command, out)
}
