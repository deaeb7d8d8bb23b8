// Package kayobe_test runs examples/kayobe on a public Kayobe configuration, with Kayobe's own inventory and filters.
package kayobe_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/sshlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	ansiblebridge "github.com/muster-fleet/muster/services/ansible-bridge"
	ansiblespec "github.com/muster-fleet/muster/services/ansible-bridge/spec"
)

func TestMain(m *testing.M) { os.Exit(labtest.RunIsolated(m)) }

var (
	example  = filepath.Join(labtest.Root(), "examples", "kayobe")
	planFile = filepath.Join(example, "infra-vms.yaml")
)

// operator has sourced the example's muster-env for the sample.
type operator struct {
	*musterlab.Shell
	env map[string]string
	// publicKey is the operator's SSH key.
	publicKey string
}

// newOperator takes the text of one more file of extra variables, which may be empty.
func newOperator(t *testing.T, extraVars string) operator {
	venv := filepath.Join(labtest.Tools(), "kayobe")
	if _, err := os.Stat(venv); err != nil {
		labtest.Missing(t, venv)
	}
	home := t.TempDir()
	o := operator{env: map[string]string{}, publicKey: sshlab.WriteKey(t, filepath.Join(home, ".ssh", "id_rsa"))}
	cmd := exec.Command("bash", "-c", `source "$0" && env`, filepath.Join(example, "muster-env"))
	cmd.Env = []string{
		"PATH=/usr/bin:/bin", "HOME=" + home, "VIRTUAL_ENV=" + venv,
		"KAYOBE_CONFIG_PATH=" + labtest.Sample(t, "kayobe", "etc", "kayobe"),
	}
	out, err := cmd.Output()
	require.NoError(t, err)
	variables := strings.Split(strings.TrimSpace(string(out)), "\n")
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		o.env[name] = value
	}
	o.Shell = musterlab.NewShell(t).With(variables...)
	if extraVars != "" {
		o.Shell = o.With("MUSTER_ANSIBLE_EXTRA_VARS=" + o.env["MUSTER_ANSIBLE_EXTRA_VARS"] + "," + o.File(extraVars))
	}
	return o
}

// This test builds the plan as `muster validate` does, because no command prints a target's parameters.
func TestTheSampleGivesBothVMsWithKayobesValues(t *testing.T) {
	o := newOperator(t, "")
	t.Setenv("HOME", o.env["HOME"])
	t.Setenv("KAYOBE_CONFIG_PATH", o.env["KAYOBE_CONFIG_PATH"])
	settings := action.Values{}
	for _, key := range []string{"dir", "program", "inventory", "extra_vars"} {
		settings["ansible."+key] = o.env["MUSTER_ANSIBLE_"+strings.ToUpper(key)]
	}
	text, err := os.ReadFile(planFile)
	require.NoError(t, err)
	document, err := plan.Read(planFile, text)
	require.NoError(t, err)
	inputs := plan.Inputs{Catalog: services.Catalog(), Attached: &api.Attachments{Groups: map[string][]api.Found{}}}
	p, err := document.Build(inputs)
	require.NoError(t, err)
	for _, source := range p.Unanswered {
		query, err := ansiblespec.Hosts.Decode(source.Query)
		require.NoError(t, err)
		inputs.Attached.Groups[source.Group], err = ansiblebridge.Hosts(t.Context(), settings, query)
		require.NoError(t, err)
	}
	p, err = document.Build(inputs)
	require.NoError(t, err)

	require.Len(t, p.Targets, 3)
	assert.Equal(t, []string{"seed-hypervisor", "192.168.33.4"}, []string{p.Targets[0].Name, p.Targets[0].Address})
	// The sample takes its distribution from the machine that it is rendered on, and the lab runs on Debian.
	const want = `{
		"cpu": 4, "memory": "16384MiB", "firmware": "efi", "machine": "q35",
		"nics": [{"network": "provision_oc", "mac": %[3]q}],
		"disks": [{"name": "root", "size": "50G", "format": "qcow2", "image": %[1]q},
			{"name": "data", "size": "100G", "format": "qcow2", "image": ""}],
		"cloud_init": {
			"user_data": {"users": [
				{"name": "debian", "sudo": "ALL=(ALL) NOPASSWD:ALL", "shell": "/bin/bash", "ssh_authorized_keys": [%[2]q]}]},
			"network_config": {"version": 1, "config": [
				{"type": "physical", "name": "eth0", "mac_address": %[3]q, "mtu": 1450, "subnets": [{"type": "dhcp"}]},
				{"type": "nameserver", "address": ["8.8.8.8", "8.8.4.4"], "search": []}]}}}`
	const image = "https://cloud.centos.org/centos/10-stream/x86_64/images/" +
		"CentOS-Stream-GenericCloud-x86_64-10-latest.x86_64.qcow2"
	for i, name := range []string{"ivm0", "ivm1"} {
		vm := p.Targets[i+1]
		assert.Equal(t, []string{name, "seed-hypervisor", ""}, []string{vm.Name, vm.Parent, vm.Address})
		params, err := json.Marshal(vm.With["create"])
		require.NoError(t, err)
		assert.JSONEq(t, fmt.Sprintf(want, image, strings.TrimSpace(o.publicKey), macOf(name)), string(params))
	}
	assert.Equal(t, plan.Percent("100"), p.Stages[0].Limits[0].MaxFail)
}

func TestKayobesPercentagesDecideARehearsal(t *testing.T) {
	o := newOperator(t, "{kayobe_max_fail_percentage: 10, infra_vm_provision_max_fail_percentage: 49}")
	report, code := o.Report("rehearse", planFile, "--fail", "ivm0:ssh")
	assert.Equal(t, 1, code)
	assert.Contains(t, report.Message, "49%")

	report, code = newOperator(t, "kayobe_max_fail_percentage: 50").Report("rehearse", planFile, "--fail", "ivm0:ssh")
	assert.Equal(t, 3, code, report.Message)
}

func TestAVolumeInAnotherPoolIsRefused(t *testing.T) {
	ended := newOperator(t, "infra_vm_pool: fast").Run("muster", "validate", planFile)
	assert.Equal(t, 2, ended.Code)
	assert.Contains(t, ended.Err, "a volume is not in muster_pool")
}

// macOf returns the MAC address that muster-vars.yml derives for a VM of the sample.
func macOf(vm string) net.HardwareAddr {
	sum := sha256.Sum256([]byte(vm + "/provision_oc"))
	return append(net.HardwareAddr{0x52}, sum[:5]...)
}

// addressOf returns the address that a guest of the lab gives itself, from its MAC address.
func addressOf(vm string) string {
	mac := macOf(vm)
	return fmt.Sprintf("10.%d.%d.%d", mac[3], mac[4], mac[5])
}

func TestWithOtherAddressesSizesAndImageThePlanBootsBothVMs(t *testing.T) {
	lab := virtlab.Start(t)
	lab.AddNetwork("provision_oc")
	lab.JoinBridge()
	o := newOperator(t, fmt.Sprintf(`
provision_oc_cidr: 10.0.0.0/8
provision_oc_gateway: 10.0.0.1
provision_oc_ips: {seed-hypervisor: 10.0.0.1, ivm0: %s, ivm1: %s}
infra_vm_vcpus: 1
infra_vm_memory_mb: 256
infra_vm_root_capacity: 256M
infra_vm_data_capacity: 16M
infra_vm_root_image: %s
`, addressOf("ivm0"), addressOf("ivm1"), lab.ImageURL))

	report, code := o.With("MUSTER_LIBVIRT_URI="+lab.URI).Report("run", planFile)
	require.Zero(t, code, "%+v", report)
	for _, vm := range []string{"ivm0", "ivm1"} {
		assert.Equal(t, api.Succeeded, musterlab.Rows(report)["ssh "+vm].Status)
		xml := lab.XML(vm)
		for _, want := range []string{"'efi'", "network='provision_oc'", ".root.qcow2", ".data.qcow2", ">262144</memory>"} {
			assert.Contains(t, xml, want)
		}
		seed, err := os.ReadFile(lab.VolumePath("muster." + vm + ".cloud-init.iso"))
		require.NoError(t, err)
		for _, want := range []string{addressOf(vm), "255.0.0.0", strings.TrimSpace(o.publicKey)} {
			assert.True(t, strings.Contains(string(seed), want), "the cloud-init disk lacks %s", want)
		}
	}
}
