package record_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/services/ansible-bridge/internal/record"
)

// FuzzResult reads the record of a process that has ended. However its files are damaged, a host succeeds only if Ansible
// has completed the record, and the host's own result is whole and says so.
func FuzzResult(f *testing.F) {
	const good = `{"ok": 3, "changed": 1, "failures": 0, "unreachable": 0, "ran": true, "changed_tasks": ["a"]}`
	f.Add("db1\nweb1\n", good, "0\n", true)
	f.Add("db1\nweb1\n", good[:40], "", true)
	f.Add("db1 web1", `{"ran": true, "failures": 1, "failed_task": "t", "failed_at": "a.yml:3"}`, "2", true)
	f.Add("db1 web1", `{"ran": true, "cut_short": true, "State": 3}`, "137", false)
	f.Add("db1 web1", `{"ran": true, "failures": 1, "unreachable": -1}`, "4", true)
	f.Add("web1", good, "99", false)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, hosts, result, exit string, complete bool) {
		files := map[string]string{"lock": "", "started": "", "complete": "", "hosts": hosts, "1.json": result, "exit": exit}
		for name, text := range files {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		if !complete {
			require.NoError(t, os.Remove(filepath.Join(dir, "complete")))
		}
		r, err := record.Store(filepath.Dir(dir)).Record(filepath.Base(dir)).Host("web1").Read()
		require.NoError(t, err)
		line := slices.Index(strings.Fields(hosts), "web1")
		require.Equal(t, line < 0, r.State == record.NotStarted)
		require.NotContains(t, []record.State{record.Gone, record.Running, record.Stopped}, r.State)
		if r.State == record.Complete {
			require.True(t, complete && line == 1 && json.Valid([]byte(strings.TrimSpace(result))))
			require.Equal(t, r.Ran && !r.CutShort && r.Failures == 0 && r.Unreachable == 0, !r.HasFailed())
		}
	})
}
