package cluster_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/services"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/cluster"
)

func spec(hosts ...string) cluster.Spec {
	return cluster.Spec{Hosts: hosts, Port: 4222, RoutePort: 6222, MonitorPort: 8222, Store: "/var/lib/nats"}
}

func read(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.NoError(t, err)
		if name != "." && name != "ca.pem" {
			assert.Zero(t, info.Mode().Perm()&0o077, "%s is private", name)
		}
		if text, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
			files[name] = string(text)
		}
		return nil
	}))
	return files
}

func TestEachServerSyncsAndRequiresTLS(t *testing.T) {
	dir := t.TempDir()
	_, err := cluster.Write(dir, spec("nats1.dc1.example", "192.0.2.2", "2001:db8::3"), services.Catalog())
	require.NoError(t, err)
	t.Chdir(filepath.Join(dir, "nats"))
	for file, host := range map[string]string{
		"nats-0.conf": "0.0.0.0", "nats-1.conf": "192.0.2.2", "nats-2.conf": "2001:db8::3",
	} {
		options, err := server.ProcessConfigFile(file)
		require.NoError(t, err)
		assert.Equal(t, host, options.Host)
		assert.Equal(t, "127.0.0.1", options.HTTPHost)
		assert.Len(t, options.Routes, 3)
		assert.True(t, options.SyncAlways && options.TLSConfig != nil && options.Cluster.TLSConfig != nil)
	}
	files := read(t, dir)
	password := strings.FieldsFunc(files["users/ci.env"], func(r rune) bool { return r == ':' || r == '@' })[2]
	assert.Contains(t, files["contexts/ci.json"], password)
	assert.NotContains(t, files["nats/users.conf"], password)
}

func TestWritingAgainKeepsPasswordsAndCertificates(t *testing.T) {
	dir, hosts := t.TempDir(), spec("a.example", "b.example", "c.example")
	_, err := cluster.Write(dir, hosts, services.Catalog())
	require.NoError(t, err)
	before := read(t, dir)
	resaved := "\uFEFF" + strings.ReplaceAll(before["users/ci.env"], "\n", "\r\n")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "users/ci.env"), []byte(resaved), 0o600))
	require.NoError(t, os.Remove(filepath.Join(dir, "ca.pem")))
	saved, err := cluster.Saved(dir)
	require.NoError(t, err)
	fresh, err := cluster.Write(dir, saved, services.Catalog())
	require.NoError(t, err)
	assert.Empty(t, fresh)
	after := read(t, dir)
	before["nats/users.conf"] = after["nats/users.conf"] // this file differs, since its password hashes get new salts
	assert.Equal(t, before, after)

	_, err = cluster.Write(dir, spec("b.example", "a.example", "c.example"), services.Catalog())
	require.ErrorContains(t, err, "other hosts or flags")
	assert.Equal(t, after, read(t, dir))
	require.NoError(t, os.Remove(filepath.Join(dir, "cluster.json")))
	_, err = cluster.Write(dir, spec("a.example", "b.example", "d.example"), services.Catalog())
	require.ErrorContains(t, err, "not d.example; delete that file")
}

func TestAMistakeWritesNothing(t *testing.T) {
	samePorts, relative := spec("a", "b", "c"), spec("a", "b", "c")
	samePorts.RoutePort, relative.Store = samePorts.Port, "store"
	for want, s := range map[string]cluster.Spec{
		"three or five hosts, not 2": spec("a", "b"),
		"A is given twice":           spec("a", "b", "A"),
		"ports go in --port":         spec("a:4222", "b", "c"),
		"is not a host name":         spec("a\"\ninclude x", "b", "c"),
		`"0.0.0.0" is not a host`:    spec("0.0.0.0", "b", "c"),
		"three different ports":      samePorts,
		"must be an absolute path":   relative,
	} {
		dir := filepath.Join(t.TempDir(), "cluster")
		_, err := cluster.Write(dir, s, services.Catalog())
		require.ErrorContains(t, err, want)
		assert.NoDirExists(t, dir)
	}
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ca.pem"), []byte("theirs"), 0o600))
	_, err := cluster.Write(dir, spec("a", "b", "c"), services.Catalog())
	require.ErrorContains(t, err, "holds other files")
	assert.Equal(t, map[string]string{"ca.pem": "theirs"}, read(t, dir))
}

func TestASpecInTheFirstFormatIsRead(t *testing.T) {
	dir, want := t.TempDir(), spec("a", "b", "c")
	const first = `{"v": 1, "hosts": ["a", "b", "c"], "port": 4222, "route_port": 6222, "monitor_port": 8222,
		"store": "/var/lib/nats"}`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "cluster.json"), []byte(first), 0o600))
	saved, err := cluster.Saved(dir)
	require.NoError(t, err)
	want.V = 1
	assert.Equal(t, want, saved)

	require.NoError(t, os.WriteFile(filepath.Join(dir, "cluster.json"), []byte(`{"v": 99}`), 0o600))
	_, err = cluster.Saved(dir)
	assert.ErrorContains(t, err, "a newer muster")
}
