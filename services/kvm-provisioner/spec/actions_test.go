package spec_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

func decodeVM(t *testing.T, keys string) (spec.PresentParams, error) {
	params := action.Params{"memory": json.RawMessage(`"4G"`)}
	require.NoError(t, json.Unmarshal([]byte("{"+keys+"}"), &params))
	return spec.Present.Decode(params)
}

func TestVMPresentDefaults(t *testing.T) {
	p, err := decodeVM(t, ``)
	require.NoError(t, err)
	assert.Equal(t, spec.PresentParams{
		CPU: 1, Memory: 4 * action.GiB,
		Firmware: "bios", Autostart: true, CheckFit: true, RNG: spec.RNG{Enabled: true, Backend: "/dev/urandom"},
		Disks: []spec.Disk{{Name: "system", Format: "qcow2", Bus: "virtio"}},
		NICs:  []spec.NIC{{Network: "default", Model: "virtio"}},
	}, p)

	p, err = decodeVM(t, `"nics": []`)
	require.NoError(t, err)
	assert.Empty(t, p.NICs)
}

func TestVMPresentTakesOtherSpellings(t *testing.T) {
	digits := strings.Repeat("AB", 32)
	p, err := decodeVM(t, `"firmware": "EFI", "image": "http://a/b", "checksum": "`+digits+`\r\n", "rng": {"bytes": 9}`)
	require.NoError(t, err)
	assert.Equal(t, "efi", p.Firmware)
	assert.Equal(t, "sha256:"+strings.ToLower(digits), p.Disks[0].Checksum)
	assert.Equal(t, spec.RNG{Enabled: true, Backend: "/dev/urandom", Bytes: 9, PeriodMS: 1000}, p.RNG)
}

func TestVMPresentSaysWhatIsWrong(t *testing.T) {
	for keys, want := range map[string]string{
		`"nics": [{"bridge": "br0", "model": "virtoi"}]`: `no model "virtoi"; did you mean "virtio"?`,
		`"cpu": 0`:                     "cpu: needs a number",
		`"accept": ["all"]`:            `accept: "all" is not one of hardware, image`,
		`"memory": "4096"`:             "not a size with a unit",
		`"image": "file:///noble.img"`: "image: needs an http",
		`"image": "https://me:hunter2@images.example/"`:            "may not contain a user name or password",
		`"disks": [{"name": "../x"}]`:                              "disk 1 needs a name",
		`"disks": [{}, {"name": "data"}]`:                          "disk data: needs a size",
		`"disks": [{}, {"name": "system", "size": "1G"}]`:          "two disks are named system",
		`"nics": [{"bridge": "a", "network": "b"}]`:                "either a bridge or a network",
		`"nics": [{"bridge": "a", "mac": "01:00:00:00:00:01"}]`:    "not a unicast MAC",
		`"checksum": "sha256:00"`:                                  "checksum: is set, but there is no image",
		`"image": "http://a/b", "checksum": "md5:00"`:              "checksum: must be sha256:",
		`"image": "http://a/b", "disks": [{"format": "raw"}]`:      "must have the format qcow2",
		`"disks": [{"bus": "floppy"}]`:                             "the bus must be",
		`"nics": [{"bridge": "a", "virtualport": "vepa"}]`:         "virtualport must be openvswitch",
		`"firmware": "coreboot"`:                                   "firmware: must be bios",
		`"loader": "/usr/share/../../srv/code.fd"`:                 "loader: needs a file under /usr/share",
		`"rng": {"backend": "/srv/noise"}`:                         "rng: the backend must be",
		`"cpuset": "4-1"`:                                          "cpuset: needs some of",
		`"cpu_mode": "fast"`:                                       "cpu_mode: must be",
		`"cloud_init": {"network_data": {}, "network_config": {}}`: "network_config needs the datasource",
		`"cloud_init": {"user_data": [1]}`:                         "text or a map",
		`"minion": {"master": [" "]}`:                              "master has an empty entry",
		`"cloud_init": {"user_data": "user-data.yaml"}`:            "write {file: PATH}",

		`"nics": [], "learn_address": true`: "needs a VM with a NIC",
		`"minion": {"install": {}}`:         "version needs a version of Salt",
		`"minion": {"install": {"version": "3007", "repository": "http://a/b main"}}`:       "repository needs",
		`"minion": {"install": {"version": "3007", "repository": "http://me:hunter2@a/b"}}`: "repository needs",
		`"minion": {"install": {"version": "3007", "suite": "a\nb"}}`:                       "suite needs one word",
		`"minion": {"install": {"version": "3007", "key": "http://a/key.asc"}}`:             "key needs an https://",

		`"host_key": true, "cloud_init": {"user_data": {"ssh_keys": {"ed25519_private": "hunter2"}}}`:        "key of its own",
		`"host_key": true, "cloud_init": {"user_data": "\ufeff#cloud-config\r\nvendor_data: {enabled: no}"}`: "switches off",
	} {
		_, err := decodeVM(t, keys)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
