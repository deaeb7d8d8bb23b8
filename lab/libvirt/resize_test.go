package libvirt_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
)

const guestPlan = `
targets: {guests: [{name: db, parent: kvm01, address: 127.0.0.1}]}
stages:
  - name: vms
    action: vm.present
    targets: guests
    with:
      image: %q
      host_key: true
      cloud_init: {user_data: {ssh_authorized_keys: [%q]}}
      %s
  - {name: ssh, action: ssh.wait, targets: guests}
`

const strangerPlan = `
targets: {guests: [{name: db, address: 127.0.0.1}]}
stages: [{name: ssh, action: ssh.run, targets: guests, with: {command: [uptime]}}]`

// assertNowhere fails if a file under dir has the line of a private key that holds its secret.
func assertNowhere(t *testing.T, dir, privateKey string) {
	lines, found := strings.Split(privateKey, "\n"), 0
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path)
			found += bytes.Count(content, []byte("ssh-ed25519 AAAA"))
			assert.False(t, bytes.Contains(content, []byte(lines[4])), path)
		}
		return err
	}))
	assert.Positive(t, found, "the public key is in the stores, so they can be searched")
}

// ssh.wait starts with an empty known_hosts, so only the seeded key can let it in.
func TestAGuestShutsDownAndComesBackLarger(t *testing.T) {
	t.Parallel()
	lab := virtlab.Start(t)
	dir, port := t.TempDir(), lab.SSHPort("db")
	sh := shell(t, lab).With("MUSTER_SSH_CONFIG="+dir+"/config", "MUSTER_DATA="+dir+"/data")
	_, private, _ := ed25519.GenerateKey(nil)
	key, err := ssh.NewSignerFromKey(private)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	writeIn(t, dir, "key", string(pem.EncodeToMemory(block)))
	writeIn(t, dir, "known_hosts", "")
	writeIn(t, dir, "config",
		fmt.Sprintf("User root\nPort %d\nIdentityFile %s/key\nUserKnownHostsFile %[2]s/known_hosts\n", port, dir))
	plan := func(size ...string) string {
		authorized := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key.PublicKey())))
		return sh.File(fmt.Sprintf(guestPlan, lab.CloudImageURL, authorized, strings.Join(size, "\n      ")))
	}
	small := plan("memory: 256MiB", "disks: [{size: 1GiB}, {name: data, size: 1GiB, format: raw}]")
	large := plan("resize: true", "cpu: 2", "memory: 384MiB", "disks: [{size: 2GiB}, {name: data, size: 3GB, format: raw}]")
	hostKey := run(t, sh, small)["vms db"].Outputs["host_key"]
	logIn(t, port, key, hostKey)("echo precious >/kept") // with no sync, so that a power cut would lose it
	stranger, _ := sh.Report("run", sh.File(strangerPlan))
	assert.Equal(t, "host_key", musterlab.Rows(stranger)["ssh db"].Reason, "a run without vm.present does not know the key")

	lab.Define(strings.Replace(lab.XML("db"), "</uuid>", "</uuid><description>by hand</description>", 1))
	before := lab.XML("db")
	check, code := sh.Report("run", "--check", large)
	require.Zero(t, code)
	assert.Empty(t, lab.Stops("db"))

	resized := run(t, sh, large)["vms db"]
	assert.Equal(t, musterlab.Rows(check)["vms db"].Changes, resized.Changes)
	assert.Equal(t, hostKey, resized.Outputs["host_key"])
	assert.Equal(t, []string{"shutdown"}, lab.Stops("db"))
	assert.Equal(t, strings.NewReplacer(">262144<", ">393216<", ">1</vcpu>", ">2</vcpu>").Replace(before), lab.XML("db"))
	guest := logIn(t, port, key, hostKey)
	assert.Equal(t, "precious\n2\n4194304\n5859375", guest("cat /kept; nproc; cat /sys/block/vd[ab]/size"))
	kib, err := strconv.Atoi(guest(`awk '/MemTotal/ { print $2 }' /proc/meminfo`))
	require.NoError(t, err)
	assert.Greater(t, kib, 300<<10)
	assert.False(t, run(t, sh, large)["vms db"].Changed)
	assertNowhere(t, dir+"/data", guest("cat /etc/ssh/ssh_host_ed25519_key"))
}

const deafPlan = `
targets: {guests: [{name: deaf, parent: kvm01}]}
stages: [{name: vms, action: vm.present, targets: guests, timeout: %s, with: {memory: %s, resize: true}}]`

// This VM has only its BIOS, which ignores the power button. The test stops it, as a slow guest would stop at last.
func TestAVMThatMusterShutDownIsStartedAgain(t *testing.T) {
	t.Parallel()
	lab := virtlab.Start(t)
	sh := shell(t, lab)
	assertRunsWith := func(kib uint, starts int) {
		t.Helper()
		domain, err := lab.Definition("deaf")
		require.NoError(t, err)
		assert.Equal(t, kib, domain.Memory.Value)
		assert.Equal(t, starts, lab.Counts()["deaf"].Started)
		assert.Len(t, lab.Stops("deaf"), starts-1)
	}
	awaitStatus := func(text string) {
		require.Eventually(t, func() bool {
			return strings.Contains(sh.Run("muster", "status", "--json", "halfway").Out, text)
		}, waitTimeout, 5*poll)
	}
	run(t, sh, sh.File(fmt.Sprintf(deafPlan, "5m", "16MiB")))

	args := []string{"run", "--id", "halfway", sh.File(fmt.Sprintf(deafPlan, "5m", "24MiB"))}
	muster := sh.Start("muster", args...)
	awaitStatus("to shut down")
	cancel := sh.Start("muster", "cancel", "--now", "halfway")
	awaitStatus(`"stopping"`)
	cancel.Kill()
	muster.Kill()
	lab.PowerOff("deaf")
	sh.Run("muster", args...)
	assertRunsWith(24<<10, 2)

	report, _ := sh.Report("run", "--id", "late", sh.File(fmt.Sprintf(deafPlan, "15s", "32MiB")))
	assert.Equal(t, "shutdown_ignored", musterlab.Rows(report)["vms deaf"].Reason)
	assertRunsWith(24<<10, 2)
	lab.PowerOff("deaf")
	assert.Zero(t, sh.Run("muster", "retry", "late").Code)
	assertRunsWith(32<<10, 3)
}

func TestWhatStandsInTheWayOfAResize(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.serve(kvmprovisioner.Config{})
	succeeded(t, s.Do(vm("db", with{})))
	moreCPUs := vm("db", with{"resize": true, "cpu": 2})
	moreDisk := vm("db", with{"resize": true, "disks": []with{{"size": "9G"}}})

	plain := s.XML("db")
	s.Define(strings.Replace(plain, "</cpu>", "<topology sockets='1' cores='1' threads='1'/></cpu>", 1))
	failed(t, s.Do(moreCPUs), "cannot_resize", "because it has a CPU topology")
	s.Undefine("db")
	failed(t, s.Do(moreCPUs), "cannot_resize", "no stored definition, so a shutdown would remove it")
	s.Define(plain)
	s.Snapshot("db", "before")
	failed(t, s.Do(moreDisk), "cannot_resize", "disk system cannot grow: it is the base of an external snapshot")
	assert.Empty(t, s.Stops("db"))

	s.PowerOff("db")
	assert.Contains(t, succeeded(t, s.Do(moreCPUs)).Changes, "domain")
	assert.Contains(t, s.XML("db"), "muster.db.system.before", "the VM still runs on its snapshot")
}
