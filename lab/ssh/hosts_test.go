package ssh_test

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/sshlab"
)

// The other tests run commands as root on the lab's hosts, so this one checks how those hosts are confined. It only reads.
func TestRootOnAHostHasNoPowerOverThisMachine(t *testing.T) {
	t.Parallel()
	lab := sshlab.New(t)
	lab.AddHost("web")
	asRoot := func(command string) string {
		out, err := exec.Command(labtest.Program(t, "ssh"), "-F", lab.Config, "web", "sudo -n "+command).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return strings.TrimSpace(string(out))
	}
	assert.Equal(t, "0", asRoot("id -u"))

	capabilities, err := strconv.ParseUint(asRoot(`awk '/^CapBnd/ { print $2 }' /proc/self/status`), 16, 64)
	require.NoError(t, err)
	assert.Zero(t, capabilities&(1<<unix.CAP_SYS_BOOT|1<<unix.CAP_SYS_ADMIN|1<<unix.CAP_SYS_MODULE|1<<unix.CAP_SYS_TIME|
		1<<unix.CAP_SYS_RAWIO|1<<unix.CAP_NET_ADMIN|1<<unix.CAP_MKNOD|1<<unix.CAP_DAC_READ_SEARCH))
	assert.Equal(t, "/\n/usr/local", asRoot(`awk '$6 ~ /^rw/ { print $5 }' /proc/self/mountinfo`), "the writable mounts")
	for _, kind := range []string{"pid", "mnt", "net", "uts", "ipc"} {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		require.NoError(t, err)
		assert.NotEqual(t, ours, asRoot("readlink /proc/self/ns/"+kind))
	}
}
