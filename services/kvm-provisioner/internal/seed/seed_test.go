package seed_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// build builds a VM's cloud-init disk, checks its label, and returns its files by path. It parses the ISO 9660 image
// itself. The lab tests have Linux read the image.
func build(t *testing.T, label string, p spec.PresentParams) map[string]string {
	image, err := seed.Build(seed.Guest{Name: "ctl01", Instance: "id-1"}, p)
	require.NoError(t, err)
	extent := func(record []byte) []byte {
		return image[2048*binary.LittleEndian.Uint32(record[2:]):][:binary.LittleEndian.Uint32(record[10:])]
	}
	descriptor := image[16*2048:]
	require.Equal(t, label, string(bytes.TrimSpace(descriptor[40:72])))
	files := map[string]string{}
	var walk func(dir string, record []byte)
	walk = func(dir string, record []byte) {
		for ; record[0] > 0; record = record[record[0]:] {
			name, isFile := strings.CutSuffix(strings.ToLower(string(record[33:][:record[32]])), ";1")
			if isFile {
				files[dir+strings.TrimSuffix(name, ".")] = string(extent(record))
			} else if len(name) > 1 {
				walk(dir+name+"/", extent(record))
			}
		}
	}
	walk("", extent(descriptor[156:]))
	return files
}

func assertCloudConfig(t *testing.T, want, text string) {
	t.Helper()
	body, found := strings.CutPrefix(text, "#cloud-config\n")
	assert.True(t, found)
	assert.JSONEq(t, want, body)
}

func TestTheLeastIsAName(t *testing.T) {
	files := build(t, "cidata", spec.PresentParams{})
	assert.Len(t, files, 2)
	assert.JSONEq(t, `{"instance-id": "id-1", "local-hostname": "ctl01"}`, files["meta-data"])
	assertCloudConfig(t, `{}`, files["user-data"])
}

// An existing VM's disk is compared with these bytes, so a change here would make every such VM differ from its plan.
func TestTheBytesOfADiskNeverChange(t *testing.T) {
	minion := &spec.Minion{Master: []string{"cfg01"}, OwnKey: true}
	install := &spec.Install{Version: "3007", Repository: "http://mirror/salt", Suite: "stable", Key: "https://mirror/key"}
	for want, p := range map[string]spec.PresentParams{
		"981a80b9b0c9923c": {},
		"fa0ee33da47f6a59": {Minion: minion, CloudInit: &spec.CloudInit{UserData: "#!/bin/sh"}},
		"d8d63be0fe3c668a": {Minion: minion, CloudInit: &spec.CloudInit{Datasource: "configdrive"}},
		"366771b233a75b22": {Minion: &spec.Minion{Install: install}},
	} {
		image, err := seed.Build(seed.Guest{Name: "ctl01", Instance: "id-1"}, p)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprintf("%.8x", sha256.Sum256(image)))
	}
}

func TestMapsBecomeCloudConfig(t *testing.T) {
	files := build(t, "cidata", spec.PresentParams{
		CloudInit: &spec.CloudInit{UserData: map[string]any{"motd": "no"}},
		Minion:    &spec.Minion{Master: []string{"cfg01", "cfg02"}},
	})
	assertCloudConfig(t, `{"motd": "no"}`, files["user-data"])
	assertCloudConfig(t, `{"salt_minion": {"conf": {"id": "ctl01", "master": ["cfg01", "cfg02"], "rejected_retry": true}}}`,
		files["vendor-data"])
}

func TestTextOfAnyLengthLosesOnlyWhatWindowsAdds(t *testing.T) {
	for _, length := range []int{0, 2046, 2047, 2048, 100_000} {
		text := strings.Repeat("x", length)
		files := build(t, "cidata", spec.PresentParams{
			CloudInit: &spec.CloudInit{NetworkConfig: "\ufeff" + text + "\r\n", UserData: "#!/bin/sh"},
		})
		assert.Equal(t, text+"\n", files["network-config"])
		assert.Equal(t, "#!/bin/sh", files["user-data"])
	}
}

func TestAConfigDriveTakesNetworkDataAsAMapJSONOrYAML(t *testing.T) {
	const want = `{"links": [{"ethernet_mac_address": "52:54:00:12:34:56"}]}`
	for _, data := range []any{
		map[string]any{"links": []any{map[string]any{"ethernet_mac_address": "52:54:00:12:34:56"}}},
		"\ufeff" + want + "\r\n", "links:\r\n- ethernet_mac_address: 52:54:00:12:34:56\r\n",
	} {
		files := build(t, "config-2", spec.PresentParams{
			CloudInit: &spec.CloudInit{Datasource: "configdrive", NetworkData: data},
			Minion:    &spec.Minion{Master: []string{"cfg01"}, Config: map[string]any{"master": "cfg02", "id": "other"}},
		})
		assert.Len(t, files, 4)
		assert.JSONEq(t, want, files["openstack/latest/network_data.json"])
		assert.JSONEq(t, `{"uuid": "id-1", "name": "ctl01", "hostname": "ctl01"}`, files["openstack/latest/meta_data.json"])
		var vendor map[string]string
		require.NoError(t, json.Unmarshal([]byte(files["openstack/latest/vendor_data.json"]), &vendor))
		assertCloudConfig(t, `{"salt_minion": {"conf": {"id": "ctl01", "master": "cfg02", "rejected_retry": true}}}`,
			vendor["cloud-init"])
	}
	broken := &spec.CloudInit{Datasource: "configdrive", NetworkData: "{\n\"links\": ["}
	_, err := seed.Build(seed.Guest{}, spec.PresentParams{CloudInit: broken})
	assert.ErrorContains(t, err, "network_data is neither JSON nor YAML: yaml: line 2")
}
