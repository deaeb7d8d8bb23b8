// Package site_test has end-to-end tests that bring a whole site up.
//
// In the main test, a plan that is sent with `nats request` boots a guest, sees its SSH banner, and applies a state to a
// real minion. Each service runs in its own process. The minion runs beside the guest, which is too small to hold it.
// Other tests rehearse the OPNFV model.
package site_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/saltlab"
	"github.com/muster-fleet/muster/lab/virtlab"
)

const (
	bmcPassword = "calvin-and-hobbes"

	sitePlan = `
name: lab
max_fail_percentage: 0
targets:
  metal: [kvm01.lab.example]
  guests: [{name: ctl01.lab.example, parent: kvm01.lab.example, address: 127.0.0.1}]
stages:
  - name: enlist
    action: maas.enlist
    targets: metal
    with:
      pxe_interface_mac: "52:54:00:00:00:01"
      power_parameters: {power_type: ipmi, power_address: 192.0.2.1, power_password: {model: "mas01:bmc_password"}}
  - {name: ready, action: maas.wait, targets: metal}
  - {name: deploy, action: maas.deploy, targets: metal}
  - {name: vm, action: vm.present, targets: guests, with: {memory: 128MiB, image: %q}}
  - {name: ssh, action: port.wait, targets: guests, with: {port: %d, search_regex: "^SSH-2.0-dropbear"}}
  - {name: registered, action: salt.registered, targets: guests, with: {accept: true}}
  - {name: reachable, action: salt.reachable, targets: guests}
  - {name: state, action: salt.state, targets: guests, with: {states: motd}}
`
)

// MAAS is simulated. The minion is real and has the guest's name, but runs outside the guest, which is too small for
// it.
func TestAPlanFromTheNATSCLIBootsAGuestAndAppliesAState(t *testing.T) {
	const guest = "ctl01.lab.example"
	nats, libvirt, salt := musterlab.StartNATS(t, 1), virtlab.Start(t), saltlab.Start(t)
	salt.WriteState("motd", "{{ grains.scratch }}/motd:\n  file.managed:\n    - contents: mustered\n")
	maas, err := maassim.New(maassim.Config{Commission: time.Second, Deploy: time.Second})
	require.NoError(t, err)
	t.Cleanup(maas.Close)
	model := t.TempDir()
	require.NoError(t, os.CopyFS(model, fstest.MapFS{
		"classes/empty.yml": {}, "nodes/mas01.yml": {Data: []byte("parameters: {bmc_password: " + bmcPassword + "}\n")},
	}))

	sh := musterlab.NewShell(t, "NATS_URL="+nats.URL, "MUSTER_MODEL="+model, "MUSTER_ALLOW_MODEL=mas01:bmc_password",
		"MUSTER_MAAS_URL="+maas.URL, "MUSTER_MAAS_API_KEY="+maas.APIKey,
		"MUSTER_LIBVIRT_URI="+libvirt.URI, "MUSTER_LIBVIRT_POOL="+libvirt.Pool,
		"MUSTER_SALT_URL="+salt.URL, "MUSTER_SALT_USERNAME="+salt.Username, "MUSTER_SALT_PASSWORD="+salt.Password,
		"MUSTER_SALT_EAUTH="+salt.EAuth)
	events, log := sh.Start("nats", "sub", "muster.event.>"), sh.Start("nats", "sub", "muster.run.>", "muster.task.>")
	events.Await(t, "Subscribing")
	said := []func() string{events.Output, log.Output}
	for _, name := range []string{"coordinator", "maas-watcher", "kvm-provisioner", "salt-bridge", "reclass", "port-prober"} {
		service := sh.Start("muster-" + name)
		service.Await(t, `"active"`)
		said = append(said, service.Output)
	}
	require.Equal(t, 0, sh.Run("muster", "runs").Code)

	plan := fmt.Sprintf(sitePlan, libvirt.ImageURL, libvirt.SSHPort(guest))
	answer := sh.Run("nats", "request", "--raw", "muster.api.run.start", plan)
	require.Regexp(t, `^\{"run":"[\w-]+"\}`, answer.Out, answer.Err)
	run := strings.Split(answer.Out, `"`)[3]
	events.Await(t, "muster.event.vm.up."+guest)
	minion := salt.StartMinion(guest)

	wait := fmt.Sprintf(`{"run": %q, "format": "text"}`, run)
	answer = sh.Run("nats", "request", "--raw", "--timeout", "5m", "muster.api.run.wait", wait)
	require.Equal(t, "succeeded", strings.TrimSpace(answer.Out), sh.Run("muster", "status", run).Out)
	events.Await(t, "muster.event.machine.status.kvm01.lab.example")
	events.Await(t, "muster.event.minion.registered."+guest)
	motd, err := os.ReadFile(filepath.Join(minion.Scratch, "motd"))
	require.NoError(t, err)
	assert.Equal(t, "mustered\n", string(motd))
	assert.Regexp(t, guest+` +- +running, \w+ ago +\w+, \w+ ago`, sh.Run("muster", "hosts").Out)

	log.Await(t, "mas01:bmc_password")
	for _, output := range said {
		for _, secret := range []string{bmcPassword, salt.Password, maas.APIKey} {
			assert.NotContains(t, output(), secret)
		}
	}
}
