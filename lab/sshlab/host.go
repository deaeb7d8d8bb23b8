package sshlab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

// Every Host has these accounts, with homes under /home, and root.
const (
	User      = "ops" // may use sudo without a password; Lab.Config logs in as this user
	PlainUser = "app" // needs a password for sudo, and has none
)

var userIDs = map[string]int{User: 64101, PlainUser: 64102}

// sshdConfig leaves MaxStartups and MaxSessions at their defaults.
const sshdConfig = `HostKey /etc/ssh/ssh_host_ed25519_key
PasswordAuthentication no
KbdInteractiveAuthentication no
PidFile none
Subsystem sftp internal-sftp
`

// sudoers has Debian's defaults, and a log file.
const sudoers = `Defaults env_reset, use_pty, logfile=/var/log/sudo.log
Defaults secure_path="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
root ALL=(ALL:ALL) ALL
` + User + ` ALL=(ALL:ALL) NOPASSWD: ALL
` + PlainUser + ` ALL=(ALL:ALL) ALL
`

// powerLoop boots a host again whenever its init has exited. The host is down for half a second in between.
const powerLoop = `while unshare --mount --pid --ipc --uts --fork "$@"; do sleep 0.5; done`

// Host has its own address, processes, boot id, host key and files. Its /usr is this machine's, read-only. A reboot ends
// its processes, empties /tmp and /run, and keeps its other files.
type Host struct {
	Name, Address string
	// Addresses are all the addresses at which sshd answers. The first is Address.
	Addresses []string
	// HostKey is the public ed25519 key, as a line of authorized_keys.
	HostKey string

	lab  *Lab
	root string
}

// AddHost starts a host, and waits until its sshd answers on port 22.
func (l *Lab) AddHost(name string) *Host {
	l.t.Helper()
	return l.addHost(name, 1, sshdConfig)
}

// AddFleet starts one host that stands in for many, by answering at up to 250 addresses. Its sshd accepts any number of
// logins at once. The third word of $SSH_CONNECTION tells a command which address was dialled.
func (l *Lab) AddFleet(name string, addresses int) *Host {
	l.t.Helper()
	require.LessOrEqual(l.t, addresses, 250)
	return l.addHost(name, addresses, "MaxStartups 1000\n"+sshdConfig)
}

func (l *Lab) addHost(name string, addresses int, config string) *Host {
	namespace, dir := l.network.AddHost(), l.t.TempDir()
	h := &Host{Name: name, Address: namespace.Address, Addresses: []string{namespace.Address}}
	h.lab, h.root = l, filepath.Join(dir, "root")
	var commands []string
	for i := range addresses - 1 {
		address := inSubnet(h.Address, 3+i)
		h.Addresses, commands = append(h.Addresses, address), append(commands, "address add "+address+"/24 dev eth0")
	}
	namespace.IP(commands...)

	h.writeFiles(config)
	l.introduce(name, User, h.HostKey, h.Addresses...)
	l.install("host-boot", dir, "boot")
	cmd := exec.Command("unshare", "--pid", "--kill-child", "sh", "-c", powerLoop, "sh",
		filepath.Join(dir, "boot"), name, h.root, filepath.Join(l.tools, "usr"))
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	l.t.Cleanup(h.awaitPowerOff)
	labtest.Start(l.t, namespace.Enter(cmd))
	l.awaitSSH(h.Address)
	return h
}

func (h *Host) writeFiles(config string) {
	l := h.lab
	l.furnish(h.root, "opt/bin", h.Address)
	l.install("host-init", h.root, "opt/bin/host-init")
	l.install("reboot", h.root, "opt/bin/reboot")
	h.HostKey = WriteKey(l.t, h.Path("/etc/ssh/ssh_host_ed25519_key"))

	passwd, group := "root:*:0:0::/root:/bin/sh\nsshd:*:64100:64100::/run/sshd:/bin/false\n", "root:*:0:\n"
	for user, id := range userIDs {
		passwd += fmt.Sprintf("%s:*:%d:%[2]d::/home/%[1]s:/bin/sh\n", user, id)
		group += fmt.Sprintf("%s:*:%d:\n", user, id)
		h.Write("/home/"+user+"/.ssh/authorized_keys", l.authorizedKey)
		require.NoError(l.t, os.Chown(h.Path("/home/"+user), id, id))
	}
	h.Write("/etc/passwd", passwd)
	h.Write("/etc/group", group)
	h.Write("/etc/hosts", "127.0.0.1 localhost "+h.Name+"\n")
	h.Write("/etc/ssh/sshd_config", config)
	h.Write("/etc/sudoers", sudoers)
	h.Write("/etc/pam.d/other", "auth required pam_deny.so\naccount required pam_permit.so\nsession required pam_permit.so\n")
	h.Write("/var/log/sshd.log", "")
	require.NoError(l.t, os.Mkdir(h.Path("/mnt"), 0o755))
}

// awaitPowerOff waits until the kernel has ended the host's processes, so that none writes while its files are removed.
func (h *Host) awaitPowerOff() {
	require.Eventually(h.lab.t, func() bool { return len(h.Processes()) == 0 }, waitTimeout, pollInterval)
	if log := h.Log(); h.lab.t.Failed() {
		h.lab.t.Logf("the end of sshd's log on %s:\n%s", h.Name, log[max(0, len(log)-1500):])
	}
}

// Path returns the path at which the test sees one of the host's files.
func (h *Host) Path(path string) string { return filepath.Join(h.root, path) }

// Write writes a file on the host. It belongs to root, and everyone may read it.
func (h *Host) Write(path, text string) { write(h.lab.t, h.Path(path), text, 0o644) }

// Read returns the text of a file on the host.
func (h *Host) Read(path string) string {
	h.lab.t.Helper()
	text, err := os.ReadFile(h.Path(path))
	require.NoError(h.lab.t, err)
	return string(text)
}

// Log returns what sshd has logged, in all boots.
func (h *Host) Log() string { return h.Read("/var/log/sshd.log") }

// Configure puts lines at the top of sshd_config, and reboots the host. Port 22 must stay open.
func (h *Host) Configure(lines ...string) {
	h.Write("/etc/ssh/sshd_config", strings.Join(lines, "\n")+"\n"+h.Read("/etc/ssh/sshd_config"))
	h.Reboot()
}

// Reboot reboots the host, and waits until sshd answers again.
func (h *Host) Reboot() {
	boots := h.lab.Count(h.Name, Boot)
	h.Write("/run/reboot", "\n")
	h.lab.Await(h.Name, Boot, boots+1)
	h.lab.awaitSSH(h.Address)
}

// Processes returns the command line of each of the host's processes, with spaces between the arguments. The keys are
// PIDs as the test sees them.
func (h *Host) Processes() map[int]string {
	processes := map[int]string{}
	root, _ := os.Stat(h.root)
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if processRoot, err := os.Stat(dir + "/root"); err == nil && os.SameFile(root, processRoot) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			line, _ := os.ReadFile(dir + "/cmdline") // empty if the process has just exited
			processes[pid] = strings.TrimSpace(strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return processes
}

// DropConnections kills the sshd processes that serve User's connections, and returns how many it killed.
func (h *Host) DropConnections() (killed int) {
	for pid, line := range h.Processes() {
		if strings.HasPrefix(line, "sshd: "+User) && syscall.Kill(pid, syscall.SIGKILL) == nil {
			killed++
		}
	}
	return killed
}
