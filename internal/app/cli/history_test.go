package cli_test

import (
	"fmt"
	"os"
	osuser "os/user"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/pkg/api"
)

const portPlan = `# the port is a variable
targets: {all: [{name: a, address: 127.0.0.1}]}
vars: {port: 1}
stages:
  - {name: greeting, action: port.wait, targets: all, with: {port: "${{ vars.port }}", search_regex: hello}, timeout: 1h}
`

func TestHistoryAndShowFollowALineOfRetries(t *testing.T) {
	t.Parallel()
	onEachCoordinator(t, func(t *testing.T, u *user) {
		const reason = "<b>patch</b>\x1b[2J\nday"
		closed, open := newDoor(t, false).port, newDoor(t, true).port
		run := u.begin("run", u.file(portPlan), "--id", "job", "--var", "port="+closed, "--set", "greeting.timeout=2h",
			"--reason", reason, "--label", "ticket=OPS-7").says("greeting")
		u.exits(0, "pause", "job", "--reason", "lunch")
		u.exits(0, "cancel", "job", "--now", "--reason", "wrong port")
		run.exits(1)
		u.exits(0, "retry", "job", "--id", "again", "--var", "port="+open, "--reason", "right port")
		u.exits(0, "run", u.file(portPlan), "--id", "other", "--var", "port="+open)

		by := decode[api.Report](u.exits(0, "status", "job", "--json")).StartedBy
		if me, err := osuser.Current(); err == nil && strings.HasSuffix(t.Name(), "embedded") {
			assert.Equal(t, me.Username, by)
		} else if strings.HasSuffix(t.Name(), "up") {
			assert.Equal(t, "operator", by)
		}
		for _, id := range []string{"job", "again"} {
			var got []string
			for _, e := range decode[[]api.HistoryEntry](u.exits(0, "history", id, "--json")) {
				assert.Equal(t, by, e.By)
				got = append(got, fmt.Sprint(e.Verb, " ", e.Run, ": ", e.Reason))
			}
			assert.Equal(t,
				[]string{"run job: " + reason, "pause job: lunch", "cancel job: wrong port", "retry again: right port"}, got)
		}
		table := u.exits(0, "history").out.String()
		assert.Equal(t, 6, strings.Count(table, "\n"), table)
		assert.Contains(t, table, "cancel --now")
		for _, text := range []string{table, u.exits(0, "status", "job").out.String()} {
			assert.Contains(t, text, "<b>patch</b> [2J day")
			assert.Contains(t, text, "ticket=OPS-7")
		}

		shown := u.exits(0, "show", "again").out.String()
		for _, want := range []string{portPlan, "--var port=" + closed, "--set greeting.timeout=2h", "--var port=" + open} {
			assert.Contains(t, shown, want)
		}
		assert.NotContains(t, u.exits(0, "show", "job").out.String(), "correction")
		u.exits(0, "validate", u.file(shown))
		u.exits(2, "cancel", "job", "--reason", strings.Repeat("x", api.MaxReason+1)).says("at most 1000")
		u.exits(2, "run", u.file(portPlan), "--label", "ticket").says("KEY=VALUE")
	})
}

func TestADamagedHistoryStopsNoRunAndKeepsWhatIsIntact(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	open := newDoor(t, true).port
	up := u.beginUp().says("In another terminal")
	for _, id := range []string{"first", "second", "third"} {
		u.exits(0, "run", u.file(portPlan), "--id", id, "--var", "port="+open, "--reason", "because "+id)
	}
	block := blockOf(embedded.ServerStore(u.env["MUSTER_DATA"]), api.StreamHistory)
	require.Eventually(t, func() bool {
		data, _ := os.ReadFile(block)
		return strings.Contains(string(data), "because third")
	}, time.Minute, 10*time.Millisecond)
	up.interrupt()
	up.exits(0)
	flipAt(t, block, "because second")
	history := u.exits(0, "history").says("the history has lost entries").out.String()
	assert.Contains(t, history, "because first")
	assert.Contains(t, history, "because third")
	u.exits(0, "status", "second")
}
