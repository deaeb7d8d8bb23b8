package cli_test

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/trust"
	"github.com/muster-fleet/muster/pkg/api"
)

// as returns somebody on another machine, who has been given a user's variables.
func (u *user) as(name string) *user {
	other, printed := newUser(u.t), u.exits(0, "env", "--user", name).out.String()
	for _, line := range regexp.MustCompile(`export (\w+)='(.*)'`).FindAllStringSubmatch(printed, -1) {
		other.env[line[1]] = line[2]
	}
	return other
}

func TestUpGivesEachRoleItsRightsOverTLS(t *testing.T) {
	t.Parallel()
	u, keys := newUser(t), t.TempDir()
	u.exits(2, "up", "--listen", "0.0.0.0:0").says("needs TLS")
	u.exits(0, "cluster", keys, "127.0.0.1", "127.0.0.2", "127.0.0.3")
	u.env["MUSTER_TLS_CERT_FILE"] = filepath.Join(keys, "nats/server.pem")
	u.exits(2, "up").says("needs both")
	u.env["MUSTER_TLS_KEY_FILE"] = filepath.Join(keys, "nats/server-key.pem")
	up := u.begin("up", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0").says("In another terminal")
	u.as("ci").exits(2, "runs").says("NATS_CA")
	u.env["NATS_CA"] = filepath.Join(keys, "ca.pem")
	u.exits(2, "env", "--user", "root").says("viewer, ci, operator")
	assert.Regexp(t, `^tls://operator:\w+@127\.0\.0\.1:`, u.address())

	plan, viewer := u.doorPlan(newDoor(t, true), "1m"), u.as("viewer")
	u.as("ci").exits(0, "run", plan, "--id", "job")
	viewer.exits(0, "watch", "job")
	for _, args := range [][]string{{"run", plan}, {"cancel", "job"}, {"retry", "job"}, {"model", "node-absent", "a"}} {
		refusal := decode[struct{ Error api.Error }](viewer.exits(2, append(args, "--json")...))
		assert.Equal(t, api.CodeNotAllowed, refusal.Error.Code, args)
	}
	assert.Len(t, decode[api.RunList](u.exits(0, "runs", "--json")).Runs, 1)

	secure, err := trust.TLSConfig(u.env["NATS_CA"])
	require.NoError(t, err)
	page := regexp.MustCompile(`https://\S+`).FindString(up.err.String())
	answer, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: secure}}).Get(page + "data/runs")
	require.NoError(t, err)
	answer.Body.Close()
	assert.Equal(t, http.StatusOK, answer.StatusCode)
}

func TestACopyOfTheDataDirectoryIsPrivateAndIsABackup(t *testing.T) {
	t.Parallel()
	u, b := newUser(t), newDoor(t, false)
	u.env["MUSTER_DATA"] = filepath.Join(t.TempDir(), "data")
	up := u.begin("up", "--listen", "127.0.0.1:0", "--http", "off").says("In another terminal")
	password := strings.Split(u.address(), "@")[0]
	u.as("ci").begin("run", u.doorPlan(b, "10m"), "--id", "job").says("a succeeded")
	up.interrupt()
	up.exits(0)
	data := os.DirFS(u.env["MUSTER_DATA"])
	require.NoError(t, fs.WalkDir(data, ".", func(name string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.NoError(t, err)
		assert.Zero(t, info.Mode().Perm()&0o077, name)
		return nil
	}))

	restored := newUser(t)
	require.NoError(t, os.CopyFS(restored.env["MUSTER_DATA"], data))
	b.open.Store(true)
	restored.begin("up", "--listen", "127.0.0.1:0", "--http", "off").says("In another terminal")
	assert.Contains(t, restored.address(), password)
	restored.as("viewer").exits(0, "watch", "job")
}
