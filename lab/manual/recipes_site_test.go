package manual_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/lab/manual"
	"github.com/muster-fleet/muster/lab/sshlab"
	"github.com/muster-fleet/muster/lab/virtlab"
)

// The hosts of examples/model.
var (
	modelMachines = []string{"kvm01.dc1.example", "kvm02.dc1.example", "cmp001.dc1.example"}
	modelVMs      = []string{"ctl01.dc1.example", "ctl02.dc1.example", "dbs01.dc1.example", "dbs02.dc1.example"}
)

// editExample replaces texts in the reader's copy of an example. pairs holds each old text, followed by its new text.
func editExample(t *testing.T, r *manual.Reader, name string, pairs ...string) {
	t.Helper()
	path := filepath.Join(r.Dir, "examples", name)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	text := string(data)
	for pair := range slices.Chunk(pairs, 2) {
		require.Contains(t, text, pair[0])
		text = strings.ReplaceAll(text, pair[0], pair[1])
	}
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

// keepDoing calls f now, and then five times a second until the test ends.
func keepDoing(t *testing.T, f func()) {
	f()
	stopped := make(chan struct{})
	t.Cleanup(func() { <-stopped })
	go func() {
		defer close(stopped)
		for ; t.Context().Err() == nil; time.Sleep(200 * time.Millisecond) {
			f()
		}
	}()
}

// diskIsFull is the file that makes apt-get fail on a debianHost.
const diskIsFull = "/etc/disk-is-full"

// debianHost adds a host with stand-ins for Debian's package tools. Every upgrade asks for a reboot.
func debianHost(t *testing.T, lab *sshlab.Lab, shortName string) *sshlab.Host {
	host := lab.AddHost(shortName + ".dc1.example")
	installCommand(t, host, "apt-get", "[ ! -e "+diskIsFull+` ] || { echo "E: No space left on device" >&2; exit 100; }
touch /run/reboot-required`)
	installCommand(t, host, "dpkg-query", "ls /run")
	installCommand(t, host, "linux-version", "uname -r")
	return host
}

func installCommand(t *testing.T, host *sshlab.Host, name, script string) {
	host.Write("/opt/bin/"+name, "#!/bin/sh\n"+script+"\n")
	require.NoError(t, os.Chmod(host.Path("/opt/bin/"+name), 0o755))
}

func startRecipeMAAS(t *testing.T, config maassim.Config) (region *maassim.MAAS, env []string) {
	config.Commission, config.Deploy = 200*time.Millisecond, 200*time.Millisecond
	region, err := maassim.New(config)
	require.NoError(t, err)
	t.Cleanup(region.Close)
	return region, []string{
		"MUSTER_MAAS_URL=" + region.URL, "MUSTER_MAAS_API_KEY=" + region.APIKey, "MUSTER_MAAS_EVENTS_INTERVAL=100ms",
	}
}

func assertStatus(t *testing.T, region *maassim.MAAS, want maas.Status, machines ...string) {
	t.Helper()
	for _, name := range machines {
		machine, _ := region.Record(name)
		assert.Equal(t, want, machine.Status, name)
	}
}

// recipeSite has a simulated MAAS, a simulated Salt master, and one real libvirtd that plays every hypervisor. Its image
// is blank, so no guest spends time on booting.
type recipeSite struct {
	maas     *maassim.MAAS
	salt     *saltsim.Master
	libvirt  *virtlab.Lab
	imageURL string
	env      []string
}

func startRecipeSite(t *testing.T) *recipeSite {
	master, err := saltsim.New(saltsim.Config{AutoAccept: true, Register: 50 * time.Millisecond, State: 50 * time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(master.Close)
	s := &recipeSite{salt: master, libvirt: virtlab.Start(t)}
	s.maas, s.env = startRecipeMAAS(t, maassim.Config{OnDeployed: master.Boot})
	s.env = append(s.env, "MUSTER_LIBVIRT_URI="+s.libvirt.URI, "MUSTER_LIBVIRT_SINGLE_HOST=true",
		"MUSTER_SALT_URL="+master.URL, "MUSTER_SALT_USERNAME="+master.Username,
		"MUSTER_SALT_PASSWORD="+master.Password, "MUSTER_SALT_EAUTH="+master.EAuth)

	dir := t.TempDir()
	s.libvirt.QemuImg("create", "-f", "qcow2", filepath.Join(dir, "blank.qcow2"), "1M")
	images := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(images.Close)
	s.imageURL = images.URL + "/blank.qcow2"
	return s
}

// addSilentMinion gives the master an accepted key, whose minion is off until its next boot.
func (s *recipeSite) addSilentMinion(name string) {
	s.salt.Add(name)
	s.salt.Inject(name, saltsim.NeverRegisters, 1)
	s.salt.Rebuild(name)
}

// createVMs has muster create VMs, and gives each a Salt key. pairs holds each VM's name, followed by its parent.
func (s *recipeSite) createVMs(r *manual.Reader, pairs ...string) {
	var targets []string
	for pair := range slices.Chunk(pairs, 2) {
		targets = append(targets, fmt.Sprintf("{name: %s, parent: %s}", pair[0], pair[1]))
		s.addSilentMinion(pair[0])
	}
	const stage = "{name: old, action: vm.present, targets: vms, with: {memory: 64MiB, learn_address: false}}"
	r.Run(fmt.Sprintf("echo '{targets: {vms: [%s]}, stages: [%s]}' | muster run -", strings.Join(targets, ", "), stage))
}

var keyFingerprint = regexp.MustCompile(`([0-9a-f]{2}:){31}[0-9a-f]{2}`)

// bootMinions does what cloud-init would. Once muster has defined one of the VMs, its minion starts with the seeded key.
func (s *recipeSite) bootMinions(t *testing.T, vms ...string) {
	keepDoing(t, func() {
		for _, vm := range vms {
			domain, err := s.libvirt.Definition(vm)
			if err != nil || domain.Metadata == nil {
				continue
			}
			if seeded := keyFingerprint.FindString(domain.Metadata.XML); seeded != "" && seeded != s.salt.Fingerprint(vm) {
				s.salt.SetFingerprint(vm, seeded)
				s.salt.Boot(vm)
			}
		}
	})
}
