// Package virtlab runs a private libvirtd, whose guests are emulated in software. It needs root.
//
// The daemon runs in its own namespaces, so it cannot see or change this machine's libvirt or networks. It has a
// storage pool, a bridge br0, and a network "default" on that bridge. The bridge has no route to the outside.
package virtlab

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

const (
	waitTimeout  = time.Minute
	pollInterval = 50 * time.Millisecond
)

//go:embed daemon.sh
var daemonScript string

// Lab is one hypervisor. It is shut down when the test ends.
type Lab struct {
	// URI is the libvirt URI of the daemon's Unix socket. It has no {host} placeholder, so a plan may use any name for the
	// hypervisor, provided that all its VMs have the same parent.
	URI  string
	Pool string
	// ImageURL is an HTTP URL of Image.
	ImageURL string
	// Image is the path of a bootable qcow2 file. The guest needs 128MiB of memory, and answers on SSH a few seconds after
	// it starts. It obeys the ACPI power button, and asks for a DHCP lease.
	Image string
	// CloudImage is like Image, but includes Debian's cloud-init and QEMU's guest agent. The guest needs 256MiB, and boots
	// with BIOS or UEFI. CloudImageURL is an HTTP URL of CloudImage.
	CloudImageURL, CloudImage string

	t               testing.TB
	dir             string
	pid             int
	daemon          *labtest.Process
	restartRequests io.Writer
	restartAcks     io.Reader
}

// Start starts a libvirtd, and waits until it is ready to define domains.
func Start(t testing.TB) *Lab {
	t.Helper()
	libvirtd := labtest.Program(t, "libvirtd")
	l := &Lab{t: t, Pool: "default", Image: installedFile(t, "guest.qcow2"), CloudImage: installedFile(t, "cloud.qcow2")}
	if os.Geteuid() != 0 {
		labtest.Missing(t, "root permission (for libvirtd's namespaces)")
	}
	var err error
	l.dir, err = os.MkdirTemp("", "virtlab") // t.TempDir can be too long for a socket's path
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(l.dir)) })
	t.Cleanup(l.showConsoles)
	l.URI = "qemu:///system?socket=" + l.Socket()
	l.configure()
	l.launch(libvirtd)
	l.awaitDaemon()

	images := httptest.NewServer(http.FileServer(http.Dir(filepath.Dir(l.Image))))
	t.Cleanup(images.Close)
	l.ImageURL, l.CloudImageURL = images.URL+"/guest.qcow2", images.URL+"/cloud.qcow2"
	return l
}

// showConsoles logs the end of each guest's console output, if the test has failed.
func (l *Lab) showConsoles() {
	logs, _ := filepath.Glob(l.VolumePath("*.console.log"))
	for _, path := range logs {
		if text, _ := os.ReadFile(path); l.t.Failed() && len(text) > 0 {
			l.t.Logf("the end of %s:\n%s", filepath.Base(path), text[max(0, len(text)-3000):])
		}
	}
}

// installedFile returns the path of a file that install.d/libvirt.sh creates.
func installedFile(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(labtest.Tools(), "libvirt", name)
	if _, err := os.Stat(path); err != nil {
		labtest.Missing(t, path)
	}
	return path
}

// Socket returns the path of the daemon's socket.
func (l *Lab) Socket() string { return filepath.Join(l.dir, "run/libvirt/libvirt-sock") }

// VolumePath returns the path of a volume in the default pool, as seen from outside the daemon's namespaces.
func (l *Lab) VolumePath(volume string) string {
	return filepath.Join(l.dir, "var/lib/libvirt/images", volume)
}

func (l *Lab) write(name, content string) string {
	path := filepath.Join(l.dir, name)
	require.NoError(l.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(l.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (l *Lab) configure() {
	for _, dir := range []string{"dev", "run/lock", "var/lib/libvirt/images", "var/log/libvirt", "var/cache"} {
		require.NoError(l.t, os.MkdirAll(filepath.Join(l.dir, dir), 0o755))
	}
	// Guests run as the user libvirt-qemu, as on a real hypervisor. The lab writes that account itself, because the Debian
	// package that creates it would also start system services.
	l.write("etc/passwd", "root:*:0:0::/:/bin/false\nlibvirt-qemu:*:64055:64055::/:/bin/false\n"+
		"nobody:*:65534:65534::/:/bin/false\n") // for dnsmasq
	l.write("etc/group", "root:*:0:\nlibvirt-qemu:*:64055:\n")
	l.write("etc/libvirt/libvirtd.conf", fmt.Sprintf(`auth_unix_rw = "none"
auth_unix_ro = "none"
listen_addr = "127.0.0.1"
ca_file = "%[1]s/cacert.pem"
cert_file = "%[1]s/servercert.pem"
key_file = "%[1]s/serverkey.pem"
log_filters = "2:qemu.qemu_driver"
log_outputs = "3:stderr 2:file:/var/log/libvirt/libvirtd.log"
`, l.writeCertificates()))
	l.write("etc/libvirt/qemu.conf", `namespaces = []
security_driver = "none"
cgroup_controllers = []
remember_owner = 0
stdio_handler = "file"
`)
	l.write("etc/libvirt/storage/default.xml",
		`<pool type="dir"><name>default</name><target><path>/var/lib/libvirt/images</path></target></pool>`)
	l.write("etc/libvirt/qemu/networks/default.xml",
		`<network><name>default</name><forward mode="bridge"/><bridge name="br0"/></network>`)
	for _, dir := range []string{"storage", "qemu/networks"} {
		autostart := filepath.Join(l.dir, "etc/libvirt", dir, "autostart")
		require.NoError(l.t, os.Mkdir(autostart, 0o755))
		require.NoError(l.t, os.Symlink("../default.xml", filepath.Join(autostart, "default.xml")))
	}
}

func (l *Lab) launch(libvirtd string) {
	cmd := exec.Command("sh", "-c", daemonScript, "virtlab", l.dir, libvirtd)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID}
	restartAcks, acknowledge, err := os.Pipe()
	require.NoError(l.t, err)
	defer acknowledge.Close()
	l.t.Cleanup(func() { restartAcks.Close() })
	l.restartAcks, cmd.ExtraFiles = restartAcks, []*os.File{acknowledge}
	l.restartRequests, err = cmd.StdinPipe()
	require.NoError(l.t, err)
	l.daemon = labtest.Start(l.t, cmd)
	l.pid = cmd.Process.Pid
}

// awaitDaemon waits until libvirtd answers. Asking for the capabilities also makes libvirtd probe QEMU, which would
// otherwise delay the first domain by several seconds.
func (l *Lab) awaitDaemon() {
	require.EventuallyWithT(l.t, func(c *assert.CollectT) {
		assert.NoError(c, l.call(func(rpc *virt.Libvirt) error {
			_, err := rpc.ConnectGetCapabilities()
			return err
		}))
	}, waitTimeout, pollInterval)
}

// call opens a direct connection to libvirtd, bypassing muster's adapter, and passes it to f.
func (l *Lab) call(f func(*virt.Libvirt) error) error {
	rpc := virt.NewWithDialer(dialers.NewLocal(dialers.WithSocket(l.Socket())))
	if err := rpc.Connect(); err != nil {
		return err
	}
	return errors.Join(f(rpc), rpc.Disconnect())
}
