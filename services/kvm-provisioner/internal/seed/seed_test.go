package seed_test

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
)

// build returns the files of a VM's disk, found as a reader of ISO 9660 finds them. In the lab, Linux is the reader.
func build(t *testing.T, p action.VMPresentParams) map[string]string {
	image, err := seed.Build("ctl01", "id-1", p)
	require.NoError(t, err)
	extent := func(record []byte) []byte {
		return image[2048*binary.LittleEndian.Uint32(record[2:]):][:binary.LittleEndian.Uint32(record[10:])]
	}
	descriptor := image[16*2048:]
	require.Equal(t, "cidata", string(bytes.TrimSpace(descriptor[40:72])))
	files := map[string]string{}
	for record := extent(descriptor[156:]); record[0] > 0; record = record[record[0]:] {
		if name, isFile := strings.CutSuffix(string(record[33:][:record[32]]), ".;1"); isFile {
			files[strings.ToLower(name)] = string(extent(record))
		}
	}
	return files
}

func assertCloudConfig(t *testing.T, want, text string) {
	t.Helper()
	body, found := strings.CutPrefix(text, "#cloud-config\n")
	assert.True(t, found)
	assert.JSONEq(t, want, body)
}

func TestTheLeastIsAName(t *testing.T) {
	files := build(t, action.VMPresentParams{})
	assert.Len(t, files, 2)
	assert.JSONEq(t, `{"instance-id": "id-1", "local-hostname": "ctl01"}`, files["meta-data"])
	assertCloudConfig(t, `{}`, files["user-data"])
}

func TestMapsBecomeCloudConfig(t *testing.T) {
	files := build(t, action.VMPresentParams{
		CloudInit: &action.VMCloudInit{UserData: map[string]any{"motd": "no"}},
		Minion:    &action.VMMinion{Master: []string{"cfg01", "cfg02"}},
	})
	assertCloudConfig(t, `{"motd": "no"}`, files["user-data"])
	assertCloudConfig(t, `{"salt_minion": {"conf": {"id": "ctl01", "master": ["cfg01", "cfg02"]}}}`, files["vendor-data"])
}

func TestTextOfAnyLengthLosesOnlyWhatWindowsAdds(t *testing.T) {
	for _, length := range []int{0, 2046, 2047, 2048, 100_000} {
		text := strings.Repeat("x", length)
		files := build(t, action.VMPresentParams{
			CloudInit: &action.VMCloudInit{NetworkConfig: "\ufeff" + text + "\r\n", UserData: "#!/bin/sh"},
		})
		assert.Equal(t, text+"\n", files["network-config"])
		assert.Equal(t, "#!/bin/sh", files["user-data"])
	}
}
