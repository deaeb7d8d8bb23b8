package sshlab

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/lab/labtest"
)

// AddGuest boots a QEMU guest, emulated in software, and returns its address once its SSH server answers. The guest really
// reboots. Its only account is root, it has no sudo, and a reboot loses all changes to its files.
func (l *Lab) AddGuest(name string) (address string) {
	l.t.Helper()
	qemu, namespace := labtest.Program(l.t, "qemu-system-x86_64"), l.network.AddHost()
	address = namespace.Address
	// The guest takes over the namespace's address, behind a bridge.
	namespace.IP("address flush dev eth0", "link add br0 up type bridge forward_delay 0", "tuntap add tap0 mode tap",
		"link set tap0 up master br0", "link set eth0 master br0")

	const options = "console=ttyS0 quiet mitigations=off cryptomgr.notests no_timer_check name=%s address=%s gateway=%s"
	cmd := exec.Command(qemu, "-accel", "tcg", "-m", "128", "-nodefaults", "-display", "none", "-serial", "stdio",
		"-kernel", filepath.Join(l.tools, "vmlinuz"), "-initrd", l.buildInitrd(name, address),
		"-append", fmt.Sprintf(options, name, address, gateway(address)),
		"-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=net,romfile=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	labtest.Start(l.t, namespace.Enter(cmd))
	l.awaitSSH(address)
	return address
}

// buildInitrd appends the guest's own files to the installed initrd, and returns the new file's path.
func (l *Lab) buildInitrd(name, address string) string {
	dir := l.t.TempDir()
	root, initrd := filepath.Join(dir, "root"), filepath.Join(dir, "initrd")
	l.furnish(root, "bin", address)
	l.install("guest-init", root, "init")
	write(l.t, filepath.Join(root, "etc/passwd"), "root:*:0:0::/root:/bin/sh\n", 0o644)

	private, public := newKey(l.t)
	inDropbearFormat := ssh.Marshal(struct{ Type, Key string }{ssh.KeyAlgoED25519, string(private)})
	write(l.t, filepath.Join(root, "etc/dropbear/dropbear_ed25519_host_key"), string(inDropbearFormat), 0o600)
	l.introduce(name, "root", public, address)

	const pack = `mkdir -m 1777 tmp && { cat "$0" && find . | cpio --quiet -o -H newc | gzip -1; } >"$1"`
	cmd := exec.Command("sh", "-c", pack, filepath.Join(l.tools, "initrd"), initrd)
	cmd.Dir = root
	out, err := cmd.CombinedOutput()
	require.NoError(l.t, err, "%s", out)
	return initrd
}
