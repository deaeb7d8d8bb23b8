package cli_test

import (
	"archive/zip"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

var writeStore = flag.String("write-store", "", "write testdata/store-NAME.zip with this version, as `NAME`")

// Each testdata/store-*.zip is a data directory as a released version wrote it. Never change or remove one.
// When the stored format changes, add another with -write-store.
func TestStoresOfEarlierVersionsOpenWhole(t *testing.T) {
	if *writeStore != "" {
		makeStore(t, "testdata/store-"+*writeStore+".zip")
	}
	archives, err := filepath.Glob("testdata/store-*.zip")
	require.NoError(t, err)
	require.NotEmpty(t, archives)
	for _, path := range archives {
		t.Run(filepath.Base(path), func(t *testing.T) {
			archive, err := zip.OpenReader(path)
			require.NoError(t, err)
			defer archive.Close()
			u := newUser(t)
			require.NoError(t, os.CopyFS(u.env["MUSTER_DATA"], archive))

			for _, id := range []string{"ended", "sequel", "interrupted"} {
				then, err := os.ReadFile(filepath.Join(u.env["MUSTER_DATA"], id+".json"))
				require.NoError(t, err)
				assertKept(t, decodeJSON(t, then), decode[any](u.exits(0, "status", id, "--json")), id)
			}
			assert.JSONEq(t, "[]", u.exits(0, "history", "--json").out.String())
			u.exits(2, "show", "ended").says("did not keep the plan's text")
			u.exits(3, "run", filepath.Join(u.env["MUSTER_DATA"], "plan.yaml"), "--id", "ended").says("exists already")
			assert.Equal(t, "succeeded", u.exits(0, "retry", "sequel", "--json").results()["closed b"])
			assert.Equal(t, "succeeded", u.exits(3, "resume", "interrupted", "--json").results()["closed b"])
			corrected := u.file("targets: {all: [b]}\n" +
				"stages: [{name: told, action: event.wait, targets: all, with: {event: go}},\n" +
				"  {name: new, action: port.wait, targets: all, with: {host: 127.0.0.77, port: 1, state: stopped}}]")
			assert.Equal(t, map[string]string{"told b": "succeeded", "new b": "succeeded"},
				u.exits(0, "retry", "interrupted", "--plan", corrected, "--json").results())
		})
	}
}

// assertKept allows a later report more fields than the stored one, and no other difference.
func assertKept(t *testing.T, then, now any, path string) {
	switch then := then.(type) {
	case map[string]any:
		require.IsType(t, then, now, path)
		for key, value := range then {
			assertKept(t, value, now.(map[string]any)[key], path+"."+key)
		}
	case []any:
		require.Len(t, now, len(then), path)
		for i, value := range then {
			assertKept(t, value, now.([]any)[i], fmt.Sprint(path, ".", i))
		}
	default:
		assert.Equal(t, then, now, path)
	}
}

func decodeJSON(t *testing.T, data []byte) (value any) {
	require.NoError(t, json.Unmarshal(data, &value))
	return value
}

// makeStore leaves runs that wait for a port to close, which it has by the time that the store is read.
// The plan uses every stage key, and has parameters that are large enough for the object store.
func makeStore(t *testing.T, path string) {
	listener, err := net.Listen("tcp", "127.0.0.77:0")
	require.NoError(t, err)
	defer listener.Close()
	u := newUser(t)
	data := u.env["MUSTER_DATA"]
	plan := filepath.Join(data, "plan.yaml")
	require.NoError(t, os.WriteFile(plan, fmt.Appendf(nil, `
name: stored
max_lost_percentage: 75
targets:
  all:
    - {name: a, labels: {rack: r1}}
    - {name: b, parent: a, labels: {rack: r2}, with: {closed: {port: %d}}}
    - {name: c, parent: b}
    - d
stages:
  - {name: closed, action: port.wait, targets: all, with: {host: 127.0.0.77, port: 1, state: stopped},
     timeout: 2s, try_timeout: 500ms, retries: 1, retry_delay: 10ms, serial: [1, 100%%], concurrency: {per: rack, max: 1},
     barrier: true, max_fail_percentage: 62.5,
     limits: [{per: rack, max_failures: 1}, {where: {rack: r1}, count: parent, min_succeeded: 1}]}
  - {name: large, action: port.wait, targets: all, with: {host: 127.0.0.77, port: 1, search_regex: %s},
     timeout: 10ms, ignore: d, ignore_errors: true}
`, listener.Addr().(*net.TCPAddr).Port, strings.Repeat("x", 300<<10)), 0o600))
	u.exits(3, "run", plan, "--id", "ended")
	u.exits(3, "retry", "ended", "--id", "sequel")

	// This one also has a signal, a retry within the run, and a try that is still open.
	held := u.file(fmt.Sprintf(`
targets: {all: [a, b], one: [b]}
stages:
  - {name: told, action: event.wait, targets: all, with: {event: go}}
  - {name: closed, action: port.wait, targets: one, with: {host: 127.0.0.77, port: %d, state: stopped}}`,
		listener.Addr().(*net.TCPAddr).Port))
	run := u.begin("run", held, "--id", "interrupted").says("2 targets")
	conn, err := bus.Connect(u.address("interrupted"), "test")
	require.NoError(t, err)
	defer conn.Close()
	signal := func(target, body string) {
		require.NoError(t, conn.Publish(api.EventSubject(api.NounCustom, "go", target), []byte(body)))
	}
	signal("b", "")
	signal("a", `{"ok": false, "message": "first"}`)
	run.says("first")
	u.exits(0, "retry", "interrupted", "--detach")
	signal("a", `{"ok": false, "message": "second"}`)
	run.says("second").says("still open").interrupt()
	run.exits(130)

	for _, id := range []string{"ended", "sequel", "interrupted"} {
		report := u.exits(0, "status", id, "--json").out.String()
		require.NoError(t, os.WriteFile(filepath.Join(data, id+".json"), []byte(report), 0o600))
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	require.NoError(t, err)
	defer file.Close()
	archive := zip.NewWriter(file)
	require.NoError(t, archive.AddFS(os.DirFS(data)))
	require.NoError(t, archive.Close())
}
