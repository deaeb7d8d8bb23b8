// Package saltlab runs a real salt-master, salt-api and minions on loopback, for as long as a test lasts.
//
// The minions apply states to the machine that runs the test. A state must therefore change only its minion's scratch
// directory, whose path is in the grain `scratch`.
//
// MUSTER_LAB_SALT chooses the release of Salt: 3006, 3007 or, by default, 3008.
package saltlab

import (
	"cmp"
	_ "embed" // for sitecustomize
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/lab/labtest"
)

//go:embed sitecustomize.py
var sitecustomize string

const (
	loopback        = "127.0.0.1"
	apiStartTimeout = 3 * time.Minute
)

// KeysOnlyUser is a second salt-api user, whose password is also Master.Password. It may call wheel and runner
// functions, but no function on a minion.
const KeysOnlyUser = "keys-only"

// permissions are exactly the permissions that docs/reference/salt.md tells operators to grant, and test.arg for salt.call.
var permissions = []any{
	"test.ping", "state.sls", "pillar.ls", "pillar.item", "pillar.keys", "match.compound",
	"state.highstate", "cmd.run_all", "test.arg",
	"saltutil.running", "saltutil.sync_all", "saltutil.refresh_grains", "saltutil.refresh_pillar",
	map[string]any{"@wheel": []string{"key.list_all", "key.accept", "key.delete", "key.finger", "key.print"}},
	map[string]any{"@runner": []string{"jobs.list_job"}},
}

// Master is a salt-master with its salt-api. By default it does not accept minion keys automatically.
type Master struct {
	URL, Username, Password, EAuth string
	// Client is a salt-api client that uses the URL and credentials above.
	Client *salt.Client

	t                       testing.TB
	dir                     string
	publishPort, returnPort int
	api                     *labtest.Process
}

// Minion is a running salt-minion.
type Minion struct {
	*labtest.Process
	// Scratch is the directory that states may change.
	Scratch string
}

// Start starts a master, and returns once its API serves requests.
func Start(t testing.TB) *Master {
	t.Helper()
	m := Prepare(t, nil)
	m.Start()
	m.startAPI()
	return m
}

// Prepare writes a master's configuration without starting the master. settings add to or override the lab's defaults.
func Prepare(t testing.TB, settings map[string]any) *Master {
	t.Helper()
	// The path of t.TempDir can be too long for a Unix socket.
	dir, err := os.MkdirTemp("", "salt")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })

	apiPort := labtest.FreePort(t)
	m := &Master{
		URL:      fmt.Sprintf("http://%s:%d", loopback, apiPort),
		Username: "muster", Password: uuid.NewString(), EAuth: "sharedsecret",
		t: t, dir: dir, publishPort: labtest.FreePort(t), returnPort: labtest.FreePort(t),
	}
	m.Client, err = salt.New(salt.Config{URL: m.URL, Username: m.Username, Password: m.Password, EAuth: m.EAuth})
	require.NoError(t, err)
	m.write("python/sitecustomize.py", sitecustomize)
	all := map[string]any{
		"interface":                  loopback,
		"publish_port":               m.publishPort,
		"ret_port":                   m.returnPort,
		"worker_threads":             3,
		"minimum_auth_version":       2,     // the version that a 3007.1 minion uses
		"rotate_aes_key":             false, // otherwise deleting a key makes all minions authenticate again, even mid-job
		"fileserver_list_cache_time": 0,     // so that a file is served as soon as it is written
		"file_roots":                 environments(dir, "states"),
		"pillar_roots":               environments(dir, "pillar"),
		"rest_cherrypy":              map[string]any{"host": loopback, "port": apiPort, "disable_ssl": true},
		"netapi_enable_clients":      []string{"local", "local_async", "runner", "wheel"},
		"sharedsecret":               m.Password,
		"external_auth": map[string]any{m.EAuth: map[string]any{
			m.Username:   permissions,
			KeysOnlyUser: []string{"@wheel", "@runner"},
		}},
	}
	maps.Copy(all, settings)
	m.configure("master", "master", all)
	return m
}

// environments returns the roots of the master's two environments, base and staging.
func environments(dir, kind string) map[string][]string {
	return map[string][]string{"base": {filepath.Join(dir, kind)}, "staging": {filepath.Join(dir, "staging", kind)}}
}

// Start starts the master without salt-api, and does not wait for it to be ready.
func (m *Master) Start() {
	m.t.Helper()
	m.startDaemon("salt-master")
}

// RestartAPI kills salt-api and starts it again. This invalidates every token and closes every event stream.
func (m *Master) RestartAPI() {
	m.t.Helper()
	m.api.Kill()
	m.startAPI()
}

func (m *Master) startAPI() {
	m.t.Helper()
	m.api = m.startDaemon("salt-api")
	require.EventuallyWithT(m.t, func(t *assert.CollectT) {
		_, err := m.Client.Keys(m.t.Context())
		assert.NoError(t, err)
	}, apiStartTimeout, 250*time.Millisecond, "waiting for salt-api")
}

// WriteState saves an SLS file under a name such as linux.system.
func (m *Master) WriteState(name, sls string) {
	m.t.Helper()
	m.write(filepath.Join("states", strings.ReplaceAll(name, ".", "/")+".sls"), sls)
}

// WriteModule saves an execution module for the minions to sync.
func (m *Master) WriteModule(name, python string) {
	m.t.Helper()
	m.write(filepath.Join("states", "_modules", name+".py"), python)
}

// WritePillar sets the pillar of every minion.
func (m *Master) WritePillar(sls string) {
	m.t.Helper()
	m.write("pillar/all.sls", sls)
	m.write("pillar/top.sls", "base: {'*': [all]}")
}

// WriteStaging saves a file of the environment staging, such as states/top.sls or pillar/top.sls.
func (m *Master) WriteStaging(path, sls string) {
	m.t.Helper()
	m.write(filepath.Join("staging", path), sls)
}

// StartMinion starts a minion without waiting for it. The minion sends its key to the master a few seconds later. A
// minion that is started again with the same id keeps its key and its scratch directory.
func (m *Master) StartMinion(id string) *Minion {
	m.t.Helper()
	return m.StartMinionOf(defaultRelease(), id)
}

// StartMinionOf is like StartMinion, but runs the given release of Salt, such as 3007.
func (m *Master) StartMinionOf(release, id string) *Minion {
	m.t.Helper()
	cmd, scratch := m.prepareMinion(release, id)
	return &Minion{Process: labtest.Start(m.t, cmd), Scratch: scratch}
}

// prepareMinion configures a minion, and returns the command that runs it and its scratch directory.
func (m *Master) prepareMinion(release, id string) (cmd *exec.Cmd, scratch string) {
	m.t.Helper()
	home := filepath.Join("minions", id)
	scratch = filepath.Join(m.dir, home, "scratch")
	require.NoError(m.t, os.MkdirAll(scratch, 0o700))
	// A killed minion leaves its PID file here. The file would keep a new minion from starting until the old process has
	// been reaped.
	require.NoError(m.t, os.RemoveAll(filepath.Join(m.dir, home, "run")))
	m.configure(home, "minion", map[string]any{
		"pidfile":              "run/pid",
		"id":                   id,
		"master":               loopback,
		"master_port":          m.returnPort,
		"publish_port":         m.publishPort,
		"acceptance_wait_time": 3,
		"rejected_retry":       true,
		"random_reauth_delay":  1,
		"log_granular_levels":  map[string]any{"asyncio": "critical"}, // asyncio logs each task that a job leaves unfinished
		"grains":               map[string]any{"scratch": scratch},
	})
	return m.command(release, "salt-minion", home), scratch
}

// ForgetKey deletes a minion's key pair, so that the minion has a new key at its next start, as a rebuilt host does.
func (m *Master) ForgetKey(id string) {
	m.t.Helper()
	require.NoError(m.t, os.RemoveAll(filepath.Join(m.dir, "minions", id, "pki")))
}

// configure writes the configuration of a daemon that keeps all its files under home.
func (m *Master) configure(home, file string, settings map[string]any) {
	m.t.Helper()
	me, err := user.Current()
	require.NoError(m.t, err)
	// Salt resolves the relative paths against root_dir.
	maps.Copy(settings, map[string]any{
		"user":                me.Username,
		"root_dir":            filepath.Join(m.dir, home),
		"sock_dir":            "s",
		"pki_dir":             "pki",
		"enable_fqdns_grains": false,
	})
	text, err := yaml.Marshal(settings)
	require.NoError(m.t, err)
	m.write(filepath.Join(home, file), string(text))
}

// startDaemon starts salt-master or salt-api.
func (m *Master) startDaemon(program string) *labtest.Process {
	m.t.Helper()
	return labtest.Start(m.t, m.command(defaultRelease(), program, "master"))
}

func defaultRelease() string { return cmp.Or(os.Getenv("MUSTER_LAB_SALT"), "3008") }

// program returns the path of a program in the virtual environment of the given Salt release.
func (m *Master) program(release, name string) string {
	m.t.Helper()
	path := filepath.Join(labtest.Tools(), "salt-"+release, "bin", name)
	if _, err := os.Stat(path); err != nil {
		labtest.Missing(m.t, "Salt "+release)
	}
	return path
}

func (m *Master) command(release, program, home string, args ...string) *exec.Cmd {
	m.t.Helper()
	args = append([]string{"--config-dir", filepath.Join(m.dir, home)}, args...)
	cmd := exec.Command(m.program(release, program), args...)
	cmd.Dir = m.dir
	cmd.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(m.dir, "python"), "TMPDIR="+m.dir, "HOME="+m.dir)
	return cmd
}

func (m *Master) write(name, text string) {
	m.t.Helper()
	path := filepath.Join(m.dir, name)
	require.NoError(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(m.t, os.WriteFile(path, []byte(text), 0o600))
}
