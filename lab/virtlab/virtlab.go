// Package virtlab runs a private libvirtd, whose guests are emulated in software. It needs root.
//
// The daemon has namespaces of its own, so it neither sees nor touches this machine's libvirt or networks. It has
// a storage pool, a bridge br0, and a network "default" on that bridge, which leads nowhere.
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
	patience = time.Minute
	poll     = 50 * time.Millisecond
)

//go:embed daemon.sh
var daemonScript string

// Lab is one hypervisor, which lasts as long as its test.
type Lab struct {
	// URI reaches the daemon through its socket. It has no {host}, so it serves one parent of any name.
	URI  string
	Pool string
	// ImageURL serves Image, which needs 128MiB of memory and answers on SSH some seconds after it starts.
	ImageURL string
	// Image is the path of a bootable qcow2 file.
	Image string
	// CloudImageURL serves CloudImage, which is Image with Debian's cloud-init. It needs 256MiB, and boots by BIOS or UEFI.
	CloudImageURL, CloudImage string

	t         testing.TB
	dir       string
	pid       int
	daemon    *labtest.Process
	restart   io.Writer
	restarted io.Reader
}

// Start returns once the daemon is ready for its first domain.
func Start(t testing.TB) *Lab {
	t.Helper()
	libvirtd := labtest.Program(t, "libvirtd")
	l := &Lab{t: t, Pool: "default", Image: tool(t, "guest.qcow2"), CloudImage: tool(t, "cloud.qcow2")}
	if os.Geteuid() != 0 {
		labtest.Missing(t, "root, which libvirtd's namespaces need,")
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

// showConsoles adds what the guests said to the output of a test that has failed.
func (l *Lab) showConsoles() {
	logs, _ := filepath.Glob(l.VolumePath("*.console.log"))
	for _, path := range logs {
		if text, _ := os.ReadFile(path); l.t.Failed() && len(text) > 0 {
			l.t.Logf("%s ends:\n%s", filepath.Base(path), text[max(0, len(text)-3000):])
		}
	}
}

// tool returns the path of a file that install.d/libvirt.sh makes.
func tool(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(labtest.Tools(), "libvirt", name)
	if _, err := os.Stat(path); err != nil {
		labtest.Missing(t, path)
	}
	return path
}

// Socket returns the path of the daemon's socket.
func (l *Lab) Socket() string { return filepath.Join(l.dir, "run/libvirt/libvirt-sock") }

// VolumePath returns where a volume of the pool can be read from outside the daemon's namespaces.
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
	// Guests run as libvirt-qemu, as on a real hypervisor. Only the packages that start services make that account.
	l.write("etc/passwd", "root:*:0:0::/:/bin/false\nlibvirt-qemu:*:64055:64055::/:/bin/false\n")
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
	restarted, acknowledge, err := os.Pipe()
	require.NoError(l.t, err)
	defer acknowledge.Close()
	l.t.Cleanup(func() { restarted.Close() })
	l.restarted, cmd.ExtraFiles = restarted, []*os.File{acknowledge}
	l.restart, err = cmd.StdinPipe()
	require.NoError(l.t, err)
	l.daemon = labtest.Start(l.t, cmd)
	l.pid = cmd.Process.Pid
}

// awaitDaemon also has it probe QEMU, which takes seconds that would otherwise fall to the first domain.
func (l *Lab) awaitDaemon() {
	require.EventuallyWithT(l.t, func(c *assert.CollectT) {
		assert.NoError(c, l.call(func(rpc *virt.Libvirt) error {
			_, err := rpc.ConnectGetCapabilities()
			return err
		}))
	}, patience, poll)
}

// call goes to the daemon without muster's adapter.
func (l *Lab) call(calls func(*virt.Libvirt) error) error {
	rpc := virt.NewWithDialer(dialers.NewLocal(dialers.WithSocket(l.Socket())))
	if err := rpc.Connect(); err != nil {
		return err
	}
	return errors.Join(calls(rpc), rpc.Disconnect())
}
