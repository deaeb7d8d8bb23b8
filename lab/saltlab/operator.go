package saltlab

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

// Run runs salt or salt-run on the master, and returns its JSON output and its exit code.
func (m *Master) Run(program string, args ...string) (output string, code int) {
	m.t.Helper()
	var stdout bytes.Buffer
	cmd := m.command(defaultRelease(), program, "master", append([]string{"--out=json"}, args...)...)
	cmd.Stdout = &stdout
	code = labtest.Start(m.t, cmd).Wait()
	return stdout.String(), code
}

// JobCacheContains reports whether text appears in any job or result in the master's job cache. Everything in that
// cache was also sent over the master's event bus.
func (m *Master) JobCacheContains(text string) (found bool) {
	m.t.Helper()
	jobs := filepath.Join(m.dir, "master", "var", "cache", "salt", "master", "jobs")
	require.NoError(m.t, filepath.WalkDir(jobs, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // path may be a directory, or a temporary file that has been removed
		found = found || bytes.Contains(data, []byte(text))
		return err
	}))
	return found
}

// MinionFingerprint returns the fingerprint of a minion's public key. It calls the same Salt function as the minion's
// key.finger does.
func (m *Master) MinionFingerprint(id string) string {
	m.t.Helper()
	const script = "import sys, salt.utils.crypt; print(salt.utils.crypt.pem_finger(sys.argv[1]), end='')"
	return m.python("-c", script, filepath.Join(m.dir, "minions", id, "pki", "minion.pub"))
}

// AddPendingKeys adds a pending key to the master for each id, without starting any minion.
func (m *Master) AddPendingKeys(ids ...string) {
	m.t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(m.t, err)
	der, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	require.NoError(m.t, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
	for _, id := range ids {
		m.write(filepath.Join("master", "pki", "minions_pre", id), string(text))
	}
}

// AcceptedAt returns the time at which the master wrote a minion's key to its directory of accepted keys.
func (m *Master) AcceptedAt(id string) time.Time {
	m.t.Helper()
	info, err := os.Stat(filepath.Join(m.dir, "master", "pki", "minions", id))
	require.NoError(m.t, err)
	return info.ModTime()
}

// Install builds a Python project's wheel, and installs it for this master only. Call it before Start.
func (m *Master) Install(project string) {
	m.t.Helper()
	wheels := m.t.TempDir()
	m.python("-m", "pip", "wheel", "--no-index", "--no-build-isolation", "--no-deps", "--wheel-dir", wheels, project)
	built, err := filepath.Glob(filepath.Join(wheels, "*.whl"))
	require.NoError(m.t, err)
	require.Len(m.t, built, 1)
	m.python("-m", "pip", "install", "--no-index", "--no-deps", "--target", filepath.Join(m.dir, "python"), built[0])
}

// python runs the Python interpreter of Salt's virtual environment, and returns its standard output.
func (m *Master) python(args ...string) string {
	m.t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(m.program(defaultRelease(), "python3"), args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(m.t, err, stderr.String())
	return string(output)
}
