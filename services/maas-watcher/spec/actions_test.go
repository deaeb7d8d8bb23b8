package spec_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

func maasParams(t *testing.T, text string) (params action.Params) {
	require.NoError(t, json.Unmarshal([]byte(text), &params))
	return params
}

func TestMAASConfigureRefusesWhatItCannotDo(t *testing.T) {
	const mac = `"mac": "52:54:00:00:00:01"`
	for text, want := range map[string]string{
		`{"disk_layout": {"type": "custom"}}`:                         "nothing is mounted at /",
		`{"disk_layout": {"type": "flat", "disk": {"sda": {}}}}`:      "must be physical, raid or lvm",
		`{"disk_layout": {"type": "bcache"}}`:                         "must be flat, lvm or custom",
		`{"disk_layout": {"type": "flat", "volume_size": "8"}}`:       "need type: lvm",
		`{"disk_layout": {"root_size": "8"}}`:                         "need a type",
		`{"disk_layout": {"type": "flat", "root_size": "50%"}}`:       "20 or 20G, which both mean 20 GiB",
		`{"disk_layout": {"type": "flat", "root_size": "0"}}`:         "not a size such as 20 or 20G",
		`{"interfaces": {"a": {"mode": "dhcp"}}}`:                     "a: mac is needed",
		`{"interfaces": {"a": {` + mac + `, "type": "bond"}}}`:        "gets its mac from its parents",
		`{"interfaces": {"a": {` + mac + `, "mode": "manual"}}}`:      "must be auto, dhcp, static",
		`{"interfaces": {"a": {` + mac + `, "ip": "192.0.2.1"}}}`:     "ip needs mode: static",
		`{"interfaces": {"a": {` + mac + `}, "b": {` + mac + `}}}`:    "a and b both have 52:54:00:00:00:01",
		`{"interface": {"ip": "192.0.2.1/24"}}`:                       "interface: \"192.0.2.1/24\" is not an IP address",
		`{"interface": {"mode": "dhcp"}}`:                             "sets nothing without an ip",
		`{"interface": {"ip": "192.0.2.1"}, "interfaces": {"a": {}}}`: "keep one",
	} {
		_, err := spec.Configure.Decode(maasParams(t, text))
		assert.ErrorContains(t, err, want, text)
	}
}

func TestAVolumeMustLeaveRoomInItsPartition(t *testing.T) {
	_, err := spec.Configure.Decode(maasParams(t,
		`{"disk_layout": {"type": "lvm", "root_size": "8", "volume_size": "8"}}`))
	require.ErrorContains(t, err, "at least 4MiB less")
	_, err = spec.Configure.Decode(maasParams(t,
		`{"disk_layout": {"type": "lvm", "root_size": "8", "volume_size": "8188MiB"}}`))
	assert.NoError(t, err)
}

func TestTheLastLabelsGatewayWins(t *testing.T) {
	p, err := spec.Configure.Decode(maasParams(t, `{"interfaces": {
		"a": {"mac": "52:54:00:00:00:01", "gateway": "192.0.2.1"},
		"b": {"mac": "52:54:00:00:00:02", "gateway": "2001:DB8::1"},
		"c": {"mac": "52:54:00:00:00:03", "gateway": "203.0.113.1"},
		"d": {"mac": "52:54:00:00:00:04", "mode": "Unconfigured"}}}`))
	require.NoError(t, err)
	nics := p.Interfaces
	assert.Equal(t, []string{"", "2001:db8::1", "203.0.113.1", "link_up"},
		[]string{nics["a"].Gateway, nics["b"].Gateway, nics["c"].Gateway, nics["d"].Mode})
}

func TestNoMAASParameterIsSilentlyVoid(t *testing.T) {
	_, err := spec.Release.Decode(maasParams(t, `{"secure_erase": true}`))
	require.ErrorContains(t, err, "without erase: true")
	for _, query := range []string{`{"zone": [""]}`, `{"tags": []}`, `{"tags": [" ,"]}`} {
		assert.ErrorContains(t, spec.Source.Source().Check([]byte(query)), "is empty", query)
	}
}
