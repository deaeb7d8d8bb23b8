package dashboard_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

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

// noticesFreeze checks that the page is grey while the process is frozen, and live before and after.
func (b *browser) noticesFreeze(process *labtest.Process, problem string) {
	b.t.Helper()
	b.shows("#contact", "^Live$")
	process.Signal(syscall.SIGSTOP)
	frozen := time.Now()
	b.shows(".stale #contact", problem)
	b.t.Logf("%q after %s", problem, time.Since(frozen))
	process.Signal(syscall.SIGCONT)
	b.shows("#contact", "^Live$")
}

// watched is a data directory without a server, and a browser that shows it through `muster dashboard`.
type watched struct {
	*desk
	data, temporary string
	dashboard       *labtest.Process
}

func newWatched(t *testing.T, args ...string) *watched {
	w := &watched{data: t.TempDir(), temporary: t.TempDir()}
	w.desk = &desk{browser: newBrowser(t), sh: musterlab.NewShell(t, "MUSTER_DATA="+w.data)}
	w.startDashboard(args...)
	return w
}

func (w *watched) startDashboard(args ...string) {
	args = append([]string{"dashboard", "--http", "127.0.0.1:0"}, args...)
	w.dashboard = w.sh.With("TMPDIR="+w.temporary).Start("muster", args...)
	w.open(pageOf(w.t, w.dashboard))
}

// run starts a run of the plan, and shows it.
func (w *watched) run(id, plan string) *labtest.Process {
	process := w.sh.Start("muster", "run", w.sh.File(plan), "--id", id)
	w.visit("run=" + id)
	return process
}

func (w *watched) isWaiting(id string) {
	w.t.Helper()
	w.shows("header.run", `(?s) running .*Run `+id+` `)
	w.shows(".body .row", `a \[running\]`)
}

// end ends the wait of waitingPlan. It needs no acknowledgement, which the exiting process might not deliver.
func (w *watched) end(id string, ok bool) {
	body := fmt.Appendf(nil, `{"ok": %t}`, ok)
	require.NoError(w.t, connect(w.t, exported(w.sh, id)).Publish(api.EventSubject(api.NounCustom, "e", "a"), body))
}

func (w *watched) copies() (names []string) {
	names, err := filepath.Glob(filepath.Join(w.temporary, "*"))
	require.NoError(w.t, err)
	return names
}

func TestMusterDashboardShowsTheVerdictOfARunWhoseProcessExits(t *testing.T) {
	t.Parallel()
	w := newWatched(t, "first")
	w.shows("main", `there is no run "first"`)
	for _, id := range []string{"first", "second"} {
		run := w.run(id, waitingPlan)
		w.isWaiting(id)
		w.end(id, true)
		assert.Zero(t, run.Wait())
		w.shows("header.run", " succeeded ")
		w.shows(".body .row", `a \[succeeded\]`)
		w.shows("#contact", "^Live$")
	}

	// The approval that the page offers reaches the embedded run.
	run := w.run("gated", strings.Replace(waitingPlan, "timeout", "approval: start, timeout", 1))
	require.Zero(t, w.paste(w.offered("gated", "muster approve")).Wait())
	w.shows(".commands li", `Approved s by \S+`)
	w.isWaiting("gated")
	w.end("gated", true)
	assert.Zero(t, run.Wait())
	w.shows("header.run", " succeeded ")

	// The copies of the stores hold secrets, so none may outlast the next start.
	w.dashboard.Kill()
	abandoned := w.copies()
	require.NotEmpty(t, abandoned)
	require.NoError(t, os.RemoveAll(filepath.Join(w.data, "runs/second/jetstream/MUSTER/streams", api.StreamLog)))
	w.startDashboard()
	for _, dir := range abandoned {
		assert.NoDirExists(t, dir)
	}
	w.shows(".body .row", `(?s)succeeded first .*unreadable second .*muster repair second`)
	assert.NoDirExists(t, filepath.Join(w.data, "runs/second/damaged"), "the dashboard must not repair a store")
	w.dashboard.Signal(syscall.SIGINT)
	assert.Zero(t, w.dashboard.Wait())
	assert.Empty(t, w.copies())
}

func TestMusterDashboardFollowsAResumeAndALineOfRetries(t *testing.T) {
	t.Parallel()
	w := newWatched(t)

	// A killed run is interrupted. Other commands can use its store while the page shows it.
	run := w.run("night", waitingPlan)
	w.isWaiting("night")
	w.shows(".why", `muster env night\)" && nats pub`)
	run.Kill()
	w.shows("header.run", " interrupted ")
	w.shows(".why", "muster resume night")
	report, _ := w.sh.Report("status", "night")
	assert.True(t, report.Interrupted)
	w.visit("")
	w.shows(".body .row", `^interrupted night .*muster resume night`)
	w.visit("fleet")
	w.shows(".body .row", "^a .*night")
	w.visit("run=night")
	run = w.sh.Start("muster", "resume", "night")
	w.isWaiting("night")
	w.end("night", false)
	assert.Equal(t, 1, run.Wait())
	w.shows("header.run", " failed ")

	// Each retry has a store of its own.
	run = w.sh.Start("muster", "retry", "night", "--id", "again")
	w.shows(".why", `newest retry, again .*running`)
	w.end("again", false)
	assert.Equal(t, 1, run.Wait())
	run = w.sh.Start("muster", "retry", "again", "--id", "last")
	w.shows(".why", `newest retry, last .*running`)
	w.shows(".retries li", "^night .*\nagain .*\nlast ")
	run.Kill()
	w.shows(".why", `newest retry, last .*interrupted`)
	w.shows(".why", "muster resume last")
	w.visit("")
	w.shows(".body .row", `^interrupted last .*\nfailed again .*retried by last.*\nfailed night .*retried by again`)

	// A store that cannot be read hides no other, not even the run that it is a retry of.
	w.visit("run=last")
	require.NoError(t, os.WriteFile(filepath.Join(w.data, "runs/last/store.json"), []byte(`{"v": 99}`), 0o600))
	w.shows("main", "written by a newer muster")
	w.visit("run=again")
	w.shows("header.run", `(?s) failed .*Run again `)
}

func TestMusterDashboardNoticesAFrozenRun(t *testing.T) {
	t.Parallel()
	w := newWatched(t)
	run := w.run("night", waitingPlan)
	w.isWaiting("night")
	run.Signal(syscall.SIGSTOP)
	w.shows(".stale #contact", "Out of date since")
	w.visit("")
	w.shows(".body .row", `^not answering night `)
	w.visit("fleet")
	w.shows(".stale #contact", "night: the process .* does not answer")
	run.Signal(syscall.SIGCONT)
	w.shows("#contact", "^Live$")
}

func TestMusterDashboardShowsMusterUpAndNoticesAFreeze(t *testing.T) {
	t.Parallel()
	sh, b := musterlab.NewShell(t), newBrowser(t)
	args := []string{"--listen", fmt.Sprint("127.0.0.1:", labtest.FreePort(t)), "--http", "off"}
	muster, server := up(t, sh, args...)
	require.Zero(t, sh.Run("muster", "run", sh.File(waitingPlan), "--server", server, "--id", "r", "--detach").Code)

	ofServer := sh.Start("muster", "dashboard", "r", "--server", server, "--http", "127.0.0.1:0")
	b.open(pageOf(t, ofServer))
	b.shows("header.run", " running ")
	b.noticesFreeze(muster, "no coordinator answers|cannot reach NATS")
	b.noticesFreeze(ofServer, "the dashboard does not answer")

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

func TestTheListOfRunsNoticesAFrozenCoordinator(t *testing.T) {
	t.Parallel()
	sh, b := musterlab.NewShell(t), newBrowser(t)
	server := musterlab.StartNATS(t, 1).URL
	coordinator := sh.With("NATS_URL=" + server).Start("muster-coordinator")
	_, address := startDashboard(t, sh, server, "127.0.0.1:0")
	b.open(address.String())
	b.noticesFreeze(coordinator, "no coordinator answers")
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
