package settings_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
	"github.com/muster-fleet/muster/services"
)

// FuzzSettings reads muster.yaml. It uses LoadDeferred, which runs none of the programs that the file names.
func FuzzSettings(f *testing.F) {
	path, catalog := filepath.Join(f.TempDir(), "muster.yaml"), services.Catalog()
	read := func(t testing.TB, text string) (*settings.Settings, error) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return settings.LoadDeferred(catalog, values{"config": path}, func(string) (string, bool) { return "", false })
	}
	for _, text := range []string{
		"data: d\nretain: 48h\nallow: {networks: [192.0.2.0/24], functions: ['pkg.*'], users: []}\n",
		"notify:\n  - {url: 'https://h.example/x', events: [lost, finished], format: slack}\n  - url: http://[::1]:1\n",
		"prometheus: &p\n  url: http://p.example\n  token: |\n    t\nbackends:\n  east: {prometheus: *p}\n  west:\n",
		"workers: [w]\ndns: {key: k}\nansible: {dir: ~/a, inventory: [a, b]}\nlibvirt: {uri: 'qemu:///system'}\n",
	} {
		_, err := read(f, text)
		require.NoError(f, err)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "_file") || strings.Contains(text, `\`) {
			t.Skip("it could name any file of this machine")
		}
		var s *settings.Settings
		var err error
		fuzztest.Quickly(t, func() { s, err = read(t, text) })
		saved, savedErr := read(t, fuzztest.AsWindowsSaves(text))
		require.Equal(t, err == nil, savedErr == nil, "%v, but as Windows saves it: %v", err, savedErr)
		if err != nil {
			fuzztest.NamesALine(t, err, path, text)
			return
		}
		require.Equal(t, s.Notify, saved.Notify)
		require.Equal(t, s.Allow.Lists(), saved.Allow.Lists())
		for _, backend := range s.Backends() {
			for _, w := range catalog {
				require.Equal(t, s.Values(w, backend), saved.Values(w, backend))
			}
		}
	})
}
