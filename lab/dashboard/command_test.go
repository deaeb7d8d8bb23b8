package dashboard_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const waitingPlan = `
targets: {all: [a]}
stages: [{name: s, action: event.wait, targets: all, with: {event: e}, timeout: 700h}]
`

// visit changes the part of the URL after the #, which does not reload the page.
func (b *browser) visit(fragment string) {
	b.t.Helper()
	evaluate[string](b, fmt.Sprintf("location.hash = %q", fragment))
}

func TestMusterDashboardFollowsEmbeddedRuns(t *testing.T) {
	t.Parallel()
	data, temporary := t.TempDir(), t.TempDir()
	sh, b := musterlab.NewShell(t, "MUSTER_DATA="+data), newBrowser(t)
	file := sh.File(waitingPlan)
	dashboard := sh.With("TMPDIR="+temporary).Start("muster", "dashboard", "first", "--http", "127.0.0.1:0")
	b.open(pageOf(t, dashboard))
	b.shows("main", `there is no run "first"`)
	isWaiting := func(id string) {
		b.shows("header.run", `(?s) running .*Run `+id+` `)
		b.shows(".body .row", `a \[running\]`)
	}
	end := func(id string, ok bool) {
		signal(t, connect(t, exported(sh, id)), "e", "a", api.Signal{OK: &ok})
	}

	// The verdict is shown, although the run's process exits at that moment.
	for _, id := range []string{"first", "second", "third"} {
		run := sh.Start("muster", "run", file, "--id", id)
		b.visit("run=" + id)
		isWaiting(id)
		end(id, true)
		assert.Zero(t, run.Wait())
		b.shows("header.run", " succeeded ")
		b.shows(".body .row", `a \[succeeded\]`)
		b.shows("#contact", "^Live$")
	}

	// A killed run is interrupted. Other commands can use its store while the page shows it.
	run := sh.Start("muster", "run", file, "--id", "night")
	b.visit("run=night")
	isWaiting("night")
	b.shows(".why", `muster env night\)" && nats pub`)
	run.Kill()
	b.shows("header.run", " interrupted ")
	b.shows(".why", "muster resume night")
	report, _ := sh.Report("status", "night")
	assert.True(t, report.Interrupted)
	b.visit("")
	b.shows(".body .row", `(?s)^interrupted night .*muster resume night\nsucceeded third .*succeeded first`)
	b.visit("fleet")
	b.shows(".body .row", "^a .*night")
	b.visit("run=night")
	run = sh.Start("muster", "resume", "night")
	isWaiting("night")
	end("night", false)
	assert.Equal(t, 1, run.Wait())
	b.shows("header.run", " failed ")

	// The retry has a store of its own.
	run = sh.Start("muster", "retry", "night", "--id", "again")
	b.shows(".why", `newest retry, again .*running`)
	run.Kill()
	b.shows(".why", `newest retry, again .*interrupted`)
	b.shows(".why", "muster resume again")
	run = sh.Start("muster", "resume", "again")
	b.visit("run=again")
	isWaiting("again")

	run.Signal(syscall.SIGSTOP)
	b.shows(".stale #contact", "Out of date since")
	b.visit("")
	b.shows(".body .row", `(?s)^not answering again .*\nfailed night .*retried by again`)
	run.Signal(syscall.SIGCONT)
	b.visit("run=again")
	isWaiting("again")
	end("again", true)
	b.shows("header.run", " succeeded ")
	assert.Zero(t, run.Wait())

	// A store that cannot be read hides no other, not even the run that it is a retry of.
	require.NoError(t, os.WriteFile(filepath.Join(data, "runs/again/store.json"), []byte(`{"v": 99}`), 0o600))
	require.NoError(t, os.RemoveAll(filepath.Join(data, "runs/third/jetstream/MUSTER/streams", api.StreamLog)))
	b.shows("main", "written by a newer muster")
	b.visit("")
	b.shows(".body .row", `(?s)succeeded first .*unreadable third .*muster repair third`)
	b.visit("run=night")
	b.shows("header.run", `(?s) failed .*Run night `)
	assert.NoDirExists(t, filepath.Join(data, "runs/third/damaged"), "the dashboard must not repair a store")

	dashboard.Signal(syscall.SIGINT)
	assert.Zero(t, dashboard.Wait())
	left, err := os.ReadDir(temporary)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestMusterDashboardShowsMusterUpAndNoticesAFreeze(t *testing.T) {
	t.Parallel()
	sh, b := musterlab.NewShell(t), newBrowser(t)
	args := []string{"--listen", fmt.Sprint("127.0.0.1:", labtest.FreePort(t)), "--http", "off"}
	muster, server := up(t, sh, args...)
	require.Zero(t, sh.Run("muster", "run", sh.File(waitingPlan), "--server", server, "--id", "r", "--detach").Code)
	freezes := func(process *labtest.Process, problem string) {
		b.shows("#contact", "^Live$")
		process.Signal(syscall.SIGSTOP)
		b.shows(".stale #contact", problem)
		process.Signal(syscall.SIGCONT)
		b.shows("#contact", "^Live$")
	}

	ofServer := sh.Start("muster", "dashboard", "r", "--server", server, "--http", "127.0.0.1:0")
	b.open(pageOf(t, ofServer))
	b.shows("header.run", " running ")
	freezes(muster, "no coordinator answers|cannot reach NATS")
	freezes(ofServer, "the dashboard does not answer")

	b.open(pageOf(t, sh.Start("muster", "dashboard", "r", "--http", "127.0.0.1:0")))
	b.shows("header.run", " running ")
	muster.Kill()
	b.shows("header.run", " interrupted ")
	b.shows(".why", "muster up")
	up(t, sh, args...)
	b.shows("header.run", " running ")
	signal(t, connect(t, server), "e", "a", api.Signal{})
	b.shows("header.run", " succeeded ")
}

func TestARehearsalThatHasEndedStillShowsItsVerdict(t *testing.T) {
	t.Parallel()
	sh, b := musterlab.NewShell(t), newBrowser(t)
	plan := strings.Replace(waitingPlan, "700h", "1m", 1)
	rehearsal := sh.Start("muster", "rehearse", sh.File(plan), "--http", "127.0.0.1:0")
	rehearsal.Await(t, "until Ctrl-C")
	b.open(pageOf(t, rehearsal))
	b.shows("header.run", "succeeded simulated")
	b.shows("#contact", "^Live$")
}
