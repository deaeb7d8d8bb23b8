package saltlab

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

// powerLoop boots the host again whenever it goes down.
const powerLoop = `while unshare --mount --pid --fork --kill-child --mount-proc sh "$HOST_DIR/bin/init" "$@"; do :; done`

// initScript is the first process of a boot. It ends, and takes all of the host's processes with it, when a line is
// written to the FIFO `power`.
//
// Even a real shutdown or reboot would have no power over the machine. The sockets of the machine's init system are hidden
// with /run, its process is outside the PID namespace, and the minion lacks the capability to reboot.
const initScript = `set -eu
cd "$HOST_DIR"
rm -f boot_id due ../run/pid
cat /proc/sys/kernel/random/uuid >boot_id
mount --bind boot_id /proc/sys/kernel/random/boot_id
mount -t tmpfs tmpfs /run
PATH=$HOST_DIR/bin:$PATH
[ "$(command -v shutdown)" = "$HOST_DIR/bin/shutdown" ]
echo "boot $(cat /proc/sys/kernel/random/boot_id)" >>journal
setpriv --bounding-set -sys_boot --inh-caps -sys_boot "$@" &
read -r _ <power
`

const shutdownScript = `#!/bin/sh
cd "$HOST_DIR" || exit
echo "shutdown $*" >>journal
case "$*" in
"-r now") echo >power; sleep 600 ;;
"-r +"*) (until [ -e due ]; do sleep 0.1; done; echo >power) </dev/null >/dev/null 2>&1 & ;;
*) echo "Failed to parse time specification: $2" >&2; exit 1 ;;
esac
`

// StartHost starts a minion that can be rebooted. It has mount and PID namespaces of its own, a new boot id at each boot,
// and a stand-in for shutdown. `shutdown -r now` ends all its processes at once. `shutdown -r +N` returns, and ends them
// once the file `due` exists.
//
// That file belongs in the scratch directory. There, the file `journal` gets the line "boot ID" at each boot, and the line
// "shutdown ARGS" for each call of shutdown.
func (m *Master) StartHost(id string) *Minion {
	m.t.Helper()
	if os.Geteuid() != 0 {
		labtest.Missing(m.t, "root permission (for a host's namespaces)")
	}
	minion, scratch := m.prepareMinion(defaultRelease(), id)
	require.NoError(m.t, os.Mkdir(filepath.Join(scratch, "bin"), 0o700))
	require.NoError(m.t, syscall.Mkfifo(filepath.Join(scratch, "power"), 0o600))
	for name, script := range map[string]string{"init": initScript, "shutdown": shutdownScript} {
		require.NoError(m.t, os.WriteFile(filepath.Join(scratch, "bin", name), []byte(script), 0o700))
	}
	cmd := exec.Command("sh", append([]string{"-c", powerLoop, "sh"}, minion.Args...)...)
	cmd.Dir, cmd.Env = minion.Dir, append(minion.Environ(), "HOST_DIR="+scratch)
	return &Minion{Process: labtest.Start(m.t, cmd), Scratch: scratch}
}
