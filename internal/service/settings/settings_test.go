package settings_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	vmspec "github.com/muster-fleet/muster/services/kvm-provisioner/spec"
	maasspec "github.com/muster-fleet/muster/services/maas-watcher/spec"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/store"
)

type values = map[string]string

// load writes the files to a new working directory, and loads the settings there.
func load(t *testing.T, flags, env, files values) (*settings.Settings, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
	return settings.Load(services.Catalog(), flags, func(name string) (string, bool) {
		text, set := env[name]
		return text, set
	})
}

func mustLoad(t *testing.T, flags, env, files values) *settings.Settings {
	t.Helper()
	s, err := load(t, flags, env, files)
	require.NoError(t, err)
	return s
}

// read returns a worker's settings as that worker sees them.
func read[S any](t *testing.T, s *settings.Settings, w action.Worker, backend string) S {
	t.Helper()
	own, err := action.ReadSettings[S](s.Values(w, backend))
	require.NoError(t, err)
	return own
}

func TestDefaults(t *testing.T) {
	s := mustLoad(t, nil, values{"HOME": "/home/ops"}, nil)
	assert.Equal(t, "/home/ops/.local/state/muster", s.Data)
	assert.False(t, s.HasServer())
	assert.Equal(t, []string{"default"}, s.Backends())
	s = mustLoad(t, nil, values{"XDG_STATE_HOME": "/state"}, values{"muster.yaml": "# empty"})
	assert.Equal(t, "/state/muster", s.Data)
}

func TestPrecedence(t *testing.T) {
	for _, c := range []struct {
		flags, env values
		want       string
	}{
		{values{"server": "flag"}, values{"MUSTER_SERVER": "own", "NATS_URL": "nats"}, "flag"},
		{nil, values{"MUSTER_SERVER": "own", "NATS_URL": "nats"}, "own"},
		{nil, values{"NATS_URL": "nats", "NATS_CONTEXT": "lab"}, "nats"},
		{values{"server": ""}, nil, "file"},
		{values{"context": "lab"}, values{"NATS_URL": "nats"}, ""},
		{nil, values{"NATS_CONTEXT": "lab"}, ""},
	} {
		s := mustLoad(t, c.flags, c.env, values{"muster.yaml": "server: file"})
		assert.Equal(t, c.want, s.Server, c)
		assert.True(t, s.HasServer())
	}
}

func TestFile(t *testing.T) {
	s := mustLoad(t, nil, values{"MUSTER_CONFIG": "etc/m.yaml", "HOME": "/home/ops", "MUSTER_CREDS": "my.creds"}, values{
		"etc/m.yaml": "\uFEFFmodel: model\r\ndata: ~/runs\r\nsecrets: /run/secrets\r\nlease: 5s\r\nretain: 48h\r\n" +
			"store: {size: 1GiB, replicas: 3}\r\nmaas: {api_key_file: key, url: ~}\r\nsalt.password: 007\r\n",
		"etc/key": "\uFEFFa:b:c \r\n",
	})
	assert.Equal(t, []string{"etc/model", "/home/ops/runs", "/run/secrets", "my.creds"},
		[]string{s.Model, s.Data, s.Secrets, s.Creds})
	assert.Equal(t, store.Layout{LogSize: 1 << 30, Replicas: 3, Lease: 5 * time.Second}, s.Store)
	assert.Equal(t, 48*time.Hour, s.Retain)
	assert.Equal(t, "a:b:c ", read[maasspec.Settings](t, s, maasspec.Worker, "default").APIKey)
	assert.Equal(t, "007", read[saltspec.Settings](t, s, saltspec.Worker, "default").Password)
	assert.EqualError(t, s.Lacks("maas-watcher", "default"), "maas-watcher is not configured: set MUSTER_MAAS_URL")
}

func TestBackends(t *testing.T) {
	files := values{"key": "from-variable\n", "muster.yaml": `
maas: {url: main, api_key: main-key}
libvirt: {hypervisors: [kvm01, "2001:db8::1", kvm01]}
backends:
  east:
    maas: {url: east}
    libvirt: {hypervisors: [kvm11]}`}
	env := values{"MUSTER_MAAS_API_KEY_FILE": "key"}
	s := mustLoad(t, nil, env, files)
	assert.Equal(t, "from-variable", read[maasspec.Settings](t, s, maasspec.Worker, "default").APIKey)
	assert.Equal(t, vmspec.Hosts{"kvm01", "2001:db8::1"}, read[vmspec.Settings](t, s, vmspec.Worker, "default").Hypervisors)
	assert.Equal(t, vmspec.Hosts{"kvm11"}, read[vmspec.Settings](t, s, vmspec.Worker, "east").Hypervisors)
	assert.NoError(t, s.Lacks("maas-watcher", "default"))
	assert.NoError(t, s.Lacks("port-prober", "west"))
	assert.EqualError(t, s.Lacks("maas-watcher", "east"),
		"maas-watcher/east is not configured: set backends.east.maas.api_key in muster.yaml", "no backend gets another's key")

	env["MUSTER_LIBVIRT_HYPERVISORS"] = "a, b,"
	s = mustLoad(t, values{"backend": "east"}, env, files)
	assert.Equal(t, "main-key", read[maasspec.Settings](t, s, maasspec.Worker, "default").APIKey)
	assert.Equal(t, "from-variable", read[maasspec.Settings](t, s, maasspec.Worker, "east").APIKey)
	assert.Equal(t, vmspec.Hosts{"a", "b"}, read[vmspec.Settings](t, s, vmspec.Worker, "east").Hypervisors)
}

func TestErrorsNameThePlaceAndNoSecret(t *testing.T) {
	for _, c := range []struct {
		file string
		env  values
		want string
	}{
		{"\nmass: {}", nil, `muster.yaml:2: mass is not a setting; did you mean "maas"?`},
		{"backends:\n  a:\n    salt: {pasword: hunter2}", nil, `:3: backends.a.salt.pasword is not a setting; did you`},
		{"backends: {a.b: {}}", nil, "muster.yaml:1: backends.a.b: "},
		{"salt: {password:hunter2}", nil, "muster.yaml:1: salt.password:… is not a setting"},
		{"salt: hunter2", nil, "muster.yaml:1: salt must be a map"},
		{"salt:\n  password: [hunter2]", nil, "muster.yaml:2: salt.password must be a single value"},
		{"salt:\n  password: *hunter2", nil, "muster.yaml:2: this alias has no anchor"},
		{"salt:\n  password: !hunter2", nil, "muster.yaml:2: YAML tags are not supported"},
		{"salt:\n  password: hunter2: x", nil, "muster.yaml:2: mapping values are not allowed"},
		{"salt: {password: hunter2}\nsalt.password: hunter2", nil, "muster.yaml:2: salt.password is given twice"},
		{"dashboard:\n  password: #hunter2", nil, "muster.yaml:2: dashboard.password is empty"},
		{"dashboard: {password: ''}", nil, "muster.yaml:1: dashboard.password is empty"},
		{"backends:\n  east:\n    maas: {api_key_file: }", nil, "muster.yaml:3: backends.east.maas.api_key_file is empty"},
		{"", values{"MUSTER_DASHBOARD_PASSWORD": ""}, "MUSTER_DASHBOARD_PASSWORD is empty"},
		{"", values{"NATS_URL": ""}, "NATS_URL is empty"},
		{"data: a\n---\ndata: b", nil, "muster.yaml:2: a second document"},
		{"store: {size: 1KiB}", nil, "muster.yaml:1: store.size: must be a size"},
		{"lease: soon", nil, "muster.yaml:1: lease: must be a duration"},
		{"libvirt: {hypervisors: [{a: b}]}", nil, "muster.yaml:1: libvirt.hypervisors must be a list of names"},
		{"", values{"MUSTER_LIBVIRT_HYPERVISORS": "qemu://u:hunter2@h"}, "MUSTER_LIBVIRT_HYPERVISORS: must list host names"},
		{"", values{"MUSTER_LOG_LEVEL": "loud"}, "MUSTER_LOG_LEVEL: must be debug"},
		{"", values{"MUSTER_CONFIG": "gone.yaml"}, "open gone.yaml: no such file"},
		{"", values{"MUSTER_SALT_PASSWORD_FILE": "hunter2"}, "MUSTER_SALT_PASSWORD_FILE: cannot read the file"},
		{"", values{"MUSTER_SALT_PASSWORD_FILE": "muster.yaml"}, "MUSTER_SALT_PASSWORD_FILE: the file is empty"},
		{"", values{"MUSTER_SERVER": "hunter2", "MUSTER_SERVER_FILE": "f"}, "MUSTER_SERVER and MUSTER_SERVER_FILE are both set"},
	} {
		_, err := load(t, nil, c.env, values{"muster.yaml": c.file})
		if assert.ErrorContains(t, err, c.want) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestConnect(t *testing.T) {
	server, err := broker.Start(broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	config := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", config)
	connect := func(flags values, address string) error {
		files := values{filepath.Join(config, "nats/context/lab.json"): `{"url": "` + address + `"}`}
		conn, err := mustLoad(t, flags, nil, files).Connect("test")
		conn.Close()
		return err
	}
	assert.NoError(t, connect(values{"server": server.URL("viewer")}, ""))
	assert.NoError(t, connect(values{"context": "lab"}, server.URL("viewer")))
	err = connect(values{"context": "lab"}, "nats://u:hunter2%@127.0.0.1")
	assert.EqualError(t, err, "the address in NATS context lab is not a URL")
}
