package libvirt_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// The guests' second NICs are only there for cloud-init to configure.
const bootPlan = `
targets:
  guests:
    - name: ctl01.lab.example
      parent: kvm01
      address: 127.0.0.1
      with:
        ssh: {port: %d}
        vms:
          cloud_init:
            user_data: {file: user-data}
            network_config:
              version: 1
              config: [{type: physical, name: eth1, subnets: [{type: static, address: 192.0.2.21/24}]}]
    - name: ctl02.lab.example
      parent: kvm01
      address: 127.0.0.1
      with:
        ssh: {port: %d}
        vms:
          firmware: efi
          nics: [{network: default}, {bridge: br0, mac: "52:54:00:00:00:22"}]
          cloud_init:
            user_data: {file: user-data}
            network_data:
              links: [{id: ctl, name: eth1, type: phy, ethernet_mac_address: "52:54:00:00:00:22"}]
              networks: [{id: ctl, link: ctl, type: ipv4, ip_address: 192.0.2.22, netmask: 255.255.255.0}]
stages:
  - name: vms
    action: vm.present
    targets: guests
    with:
      memory: 256MiB
      image: %s
      checksum: sha256:%x
      disks: [{size: 1GiB}, {name: data, size: 100GiB}]
      nics: [{bridge: br0}, {bridge: br0}]
      minion:
        master: [cfg01]
        install: {version: "3007", repository: %q, key: {file: salt.asc}}
      host_key: true
      learn_address: true
  - {name: ssh, action: port.wait, targets: guests, with: {search_regex: "^SSH-"}}
`

const absentPlan = `
targets: {guests: [{name: "ctl0[1:2].lab.example", parent: kvm01}]}
stages: [{name: gone, action: vm.absent, targets: guests}]`

// saltFingerprint is a Python script that prints Salt's fingerprint of a key. It derives the public key from the
// private key, as a minion does.
const saltFingerprint = `import sys, salt.crypt, salt.utils.crypt
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
public = salt.crypt.PrivateKey.from_file("/dev/stdin").key.public_key()
with open(sys.argv[1], "wb") as file:
    file.write(public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
print(salt.utils.crypt.pem_finger(sys.argv[1], sum_type="sha256"))`

func shell(t *testing.T, lab *virtlab.Lab) *musterlab.Shell {
	return musterlab.NewShell(t, "MUSTER_LIBVIRT_URI="+lab.URI)
}

func run(t *testing.T, sh *musterlab.Shell, plan string) map[string]api.Target {
	t.Helper()
	report, code := sh.Report("run", plan)
	require.Zero(t, code, "%+v", report)
	return musterlab.Rows(report)
}

// logIn returns a function that runs a command in a guest. It accepts only the host key that vm.present has output.
func logIn(t *testing.T, port int, key ssh.Signer, hostKey any) func(command string) string {
	expected, _, _, _, err := ssh.ParseAuthorizedKey(fmt.Append(nil, hostKey))
	require.NoError(t, err)
	var client *ssh.Client
	require.EventuallyWithT(t, func(c *assert.CollectT) { // retry, because connecting to a busy guest can time out
		var err error
		client, err = ssh.Dial("tcp", fmt.Sprint("127.0.0.1:", port), &ssh.ClientConfig{
			User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.FixedHostKey(expected),
			HostKeyAlgorithms: []string{ssh.KeyAlgoED25519}, // Dropbear also offers RSA, but has no RSA key
		})
		assert.NoError(c, err)
	}, waitTimeout, poll)
	t.Cleanup(func() { client.Close() })
	return func(command string) string {
		session, err := client.NewSession()
		require.NoError(t, err)
		out, err := session.CombinedOutput(command)
		require.NoError(t, err, "%s: %s", command, out)
		return strings.TrimSpace(string(out))
	}
}

// One guest has BIOS and a NoCloud disk, the other UEFI and a config drive. Debian's cloud-init reads both.
func TestGuestsTakeTheirNamesFromCloudInit(t *testing.T) {
	t.Parallel()
	lab := virtlab.Start(t)
	sh, ports := shell(t, lab), []int{lab.SSHPort("ctl01.lab.example"), lab.SSHPort("ctl02.lab.example")}
	_, private, _ := ed25519.GenerateKey(nil)
	key, err := ssh.NewSignerFromKey(private)
	require.NoError(t, err)
	repository, signingKey := serveSaltPackages(t)
	checksum := sha256.Sum256(read(t, lab.CloudImage))
	plan := sh.File(fmt.Sprintf(bootPlan, ports[0], ports[1], lab.CloudImageURL, checksum, repository))
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(plan), "salt.asc"), signingKey, 0o600))
	userData := fmt.Appendf(nil, "\ufeff#cloud-config\r\nwrite_files: [{path: /root/.ssh/authorized_keys, content: %q}]\r\n"+
		"ssh_keys: {rsa_public: theirs}\r\n", ssh.MarshalAuthorizedKey(key.PublicKey()))
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(plan), "user-data"), userData, 0o600))

	first := run(t, sh, plan)
	for i, firmware := range []string{"bios", "efi"} {
		name := fmt.Sprintf("ctl0%d", i+1)
		outputs := first["vms "+name+".lab.example"].Outputs
		guest := logIn(t, ports[i], key, outputs["host_key"])
		assert.Equal(t, "theirs", guest("cat /etc/ssh/ssh_host_rsa_key.pub"), "the user's ssh_keys are merged with muster's")
		assert.Contains(t, guest("ip address show eth0"), fmt.Sprint("inet ", outputs["address"], "/"), "the agent's answer")
		assert.Equal(t, "3007.10", saltVersionFor(t, guest))
		assert.Empty(t, saltVersionFor(t, func(command string) string {
			return strings.ReplaceAll(guest(command), "/^3007", "/^3005")
		}), "no other version replaces one that the repository lacks")
		assert.Equal(t, name, guest("hostname"))
		assert.Equal(t, firmware, guest("test -d /sys/firmware/efi && echo efi || echo bios"))
		assert.Equal(t, "2097152\n209715200", guest("cat /sys/block/vd[ab]/size"))
		assert.Contains(t, guest("cat /etc/network/interfaces.d/*"), fmt.Sprintf("address 192.0.2.2%d/24", i+1))
		minion := strings.Split(guest("cat /etc/salt/minion"), "\n")
		assert.Subset(t, minion, []string{"id: " + name + ".lab.example", "master: cfg01"})

		salt := exec.Command(filepath.Join(filepath.Dir(saltProgram(t)), "python"), "-c", saltFingerprint, t.TempDir()+"/key")
		salt.Stdin = strings.NewReader(guest("cat /etc/salt/pki/minion/minion.pem"))
		out, err := salt.CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Equal(t, outputs["fingerprint"], strings.TrimSpace(string(out)))
	}

	for work, row := range run(t, sh, plan) {
		assert.False(t, row.Changed, work)
		assert.NotContains(t, row.Message, "drift", work)
		assert.Equal(t, first[work].Outputs, row.Outputs, work)
	}
	assert.Equal(t, map[string]virtlab.Count{"ctl01.lab.example": once, "ctl02.lab.example": once}, lab.Counts())

	run(t, sh, sh.File(absentPlan))
	_, err = lab.Definition("ctl02.lab.example")
	assert.ErrorIs(t, err, os.ErrNotExist)
	assert.Regexp(t, `^(muster-image\S+ ?){2}$`, strings.Join(lab.Volumes(), " "), "the image and its receipt stay")
	assert.True(t, bytes.Equal(read(t, lab.CloudImage), read(t, uploads(lab)[0])), "the guests wrote to their overlays")
}

func saltProgram(t *testing.T) string {
	path, err := filepath.EvalSymlinks(labtest.Program(t, "salt-minion"))
	require.NoError(t, err)
	return path
}

func uploads(lab *virtlab.Lab) []string {
	paths, _ := filepath.Glob(lab.VolumePath("muster-image.*"))
	return slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, ".complete") })
}

const stormPlan = `
targets: {guests: [{name: %s, parent: kvm01}]}
stages:
  - {name: vms, action: vm.present, targets: guests, with: {memory: 16MiB, image: %q}}
  - {name: last, action: vm.wait, targets: guests, with: {state: %s}}`

func TestARunOutlivesItsWorkerAndLibvirtd(t *testing.T) {
	t.Parallel()
	lab, image := virtlab.Start(t), bootDisk(halt)
	var whole atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(image)))
		if whole.Load() {
			_, _ = w.Write(image)
			return
		}
		_, _ = w.Write(image[:len(image)/2])
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	awaitParts := func(n int) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			require.Len(c, uploads(lab), n)
			for _, path := range uploads(lab) {
				part, err := os.Stat(path)
				require.NoError(c, err)
				assert.Positive(c, part.Size())
			}
		}, waitTimeout, poll)
	}
	sh := shell(t, lab)
	args := []string{"run", "--id", "storm", sh.File(fmt.Sprintf(stormPlan, "ctl01", server.URL, "stopped"))}

	outside := sh.Run("muster", "run", sh.File(fmt.Sprintf(stormPlan, "../outside", server.URL, "running")))
	assert.Equal(t, 2, outside.Code, outside.Err)

	muster := sh.Start("muster", args...)
	awaitParts(1)
	muster.Kill()
	muster = sh.Start("muster", args...)
	awaitParts(2)
	whole.Store(true)
	lab.Restart() // in the middle of the second upload

	require.Eventually(t, func() bool {
		return strings.Contains(sh.Run("muster", "status", "--json", "storm").Out, "still running on kvm01")
	}, waitTimeout, 5*poll)
	lab.Restart() // in the middle of the wait
	lab.PowerOff("ctl01")
	require.Zero(t, muster.Wait())
	require.Len(t, uploads(lab), 1)
	assert.True(t, bytes.Equal(image, read(t, uploads(lab)[0])), "the image is whole")
	assert.Equal(t, map[string]virtlab.Count{"ctl01": once}, lab.Counts())

	require.NoError(t, os.Remove(uploads(lab)[0]))
	other := run(t, sh, sh.File(fmt.Sprintf(stormPlan, "ctl02", server.URL, "running")))
	assert.Contains(t, other["vms ctl02"].Changes, "image", "an image that was removed behind libvirt's back is fetched again")
}
