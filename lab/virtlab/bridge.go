package virtlab

import (
	"fmt"
	"os/exec"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

// AddNetwork creates another libvirt network on the bridge br0.
func (l *Lab) AddNetwork(name string) {
	require.NoError(l.t, l.call(func(rpc *virt.Libvirt) error {
		_, err := rpc.NetworkCreateXML(`<network><name>` + name + `</name><forward mode="bridge"/><bridge name="br0"/></network>`)
		return err
	}))
}

// JoinBridge connects the test to br0, so that it reaches the guests at their own addresses. The package's TestMain must
// call labtest.RunIsolated, and only one lab of a package may do this at a time.
func (l *Lab) JoinBridge() {
	labtest.RequireIsolation(l.t)
	run := func(cmd *exec.Cmd, commands ...string) {
		cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
		out, err := cmd.CombinedOutput()
		require.NoError(l.t, err, "%s", out)
	}
	ip, daemon := labtest.Program(l.t, "ip"), fmt.Sprint(l.pid)
	run(exec.Command(ip, "-batch", "-"),
		"link add guests type veth peer name test netns "+daemon, "address add 10.0.0.2/8 dev guests", "link set guests up")
	run(exec.Command(labtest.Program(l.t, "nsenter"), "--target", daemon, "--net", ip, "-batch", "-"),
		"link set test master br0 up")
}
