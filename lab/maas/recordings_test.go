// Package maas_test checks the MAAS client and the simulated MAAS against responses recorded from a real MAAS 3.4.
package maas_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func recording(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return data
}

func decode[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(data, &value), "%s", data)
	return value
}

// exchange is one recorded request and response from exchanges.json.
type exchange struct {
	Case    string
	Request struct {
		Method, URL, Body string
		ContentType       string `json:"content_type"`
	}
	Status  int
	Headers map[string]string
	Body    string
	Excerpt json.RawMessage `json:"body_excerpt"`
}

func exchanges(t *testing.T) []exchange { return decode[[]exchange](t, recording(t, "exchanges.json")) }
