// Package upgrade_test lets the programs of the released commit begin a run, and this version's programs finish it.
package upgrade_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const patience = 3 * time.Minute

// At the upgrade, the stage `before` has ended, and `deploy` and `migrate` are under way. The job of the minion "broken"
// has failed, that of "meanwhile" ends while no muster runs, and that of "slow" is still running afterwards.
const plan = `
targets:
  minions: [broken.lab, meanwhile.lab, slow.lab]
  metal: [kvm1.lab]
stages:
  - {name: before, action: reclass.node_present, targets: minions}
  - {name: migrate, action: salt.state, targets: minions, with: {states: [migrate]}}
  - {name: motd, action: salt.state, targets: minions, with: {states: [motd], pillar: {motd: {file: motd.txt}}}}
  - {name: deploy, action: maas.deploy, targets: metal, after: []}
  - {name: later, action: reclass.node_present, targets: metal}
`

// site is a model, a simulated MAAS and a simulated Salt master, with a shell for each version of muster.
type site struct {
	released, current *musterlab.Shell

	t         *testing.T
	dir, page string
	maas      *maassim.MAAS
	maasClock *clockwork.FakeClock
	salt      *saltsim.Master
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{t: t, dir: t.TempDir(), page: freeAddress(t), maasClock: clockwork.NewFakeClockAt(time.Now())}
	require.NoError(t, os.CopyFS(s.dir, fstest.MapFS{
		"plan.yaml": {Data: []byte(plan)}, "motd.txt": {Data: []byte("Welcome\n")},
		"model/classes/empty.yml": {}, "model/nodes/cfg01.yml": {},
	}))
	var err error
	s.maas, err = maassim.New(maassim.Config{Clock: s.maasClock, Deploy: 10 * time.Second})
	require.NoError(t, err)
	t.Cleanup(s.maas.Close)
	require.NoError(t, s.maas.Add(maassim.Machine{Name: "kvm1.lab", Status: maas.Ready}))
	s.salt, err = saltsim.New(saltsim.Config{AutoAccept: true, Register: time.Millisecond, State: time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(s.salt.Close)
	for minion, fault := range map[string]saltsim.Fault{
		"broken.lab": saltsim.StateFails, "meanwhile.lab": saltsim.StateHangs, "slow.lab": saltsim.StateHangs,
	} {
		s.salt.Add(minion)
		s.salt.Inject(minion, fault, 1)
	}
	env := []string{
		"MUSTER_DATA=" + s.path("data"), "MUSTER_MODEL=" + s.path("model"),
		"MUSTER_DASHBOARD_LISTEN=" + s.page, "MUSTER_DASHBOARD_PASSWORD=open-sesame",
		"MUSTER_MAAS_URL=" + s.maas.URL, "MUSTER_MAAS_API_KEY=" + s.maas.APIKey,
		"MUSTER_SALT_URL=" + s.salt.URL, "MUSTER_SALT_USERNAME=" + s.salt.Username,
		"MUSTER_SALT_PASSWORD=" + s.salt.Password, "MUSTER_SALT_EAUTH=" + s.salt.EAuth,
	}
	s.released, s.current = musterlab.NewReleasedShell(t).With(env...), musterlab.NewShell(t).With(env...)
	return s
}

func freeAddress(t *testing.T) string { return fmt.Sprint("127.0.0.1:", labtest.FreePort(t)) }

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) await(what string, done func() bool) {
	s.t.Helper()
	require.Eventually(s.t, done, patience, 100*time.Millisecond, what)
}

// exits runs a program, requires an exit code, and returns the standard output.
func (s *site) exits(code int, sh *musterlab.Shell, program string, args ...string) string {
	s.t.Helper()
	var stdout strings.Builder
	cmd := sh.Command(program, args...)
	cmd.Stdout = &stdout
	p := labtest.Start(s.t, cmd)
	require.Equal(s.t, code, s.wait(p), "%s %q\n%s%s", program, args, &stdout, p.Output())
	return stdout.String()
}

func (s *site) wait(p *labtest.Process) (code int) {
	s.t.Helper()
	require.Eventually(s.t, p.Ended, patience, 10*time.Millisecond, "a program does not end")
	return p.Wait()
}

func (s *site) stop(p *labtest.Process, signal syscall.Signal) {
	s.t.Helper()
	p.Signal(signal)
	s.wait(p)
}

// awaitMiddle waits until the run "job" has got as far as the comment of plan says. sh is a released shell.
func (s *site) awaitMiddle(sh *musterlab.Shell) {
	s.t.Helper()
	s.await("the changes begin", func() bool {
		return s.maas.Counts("kvm1.lab").Deployed > 0 && len(s.salt.Counts().Applied) == 3
	})
	s.await("the failure is recorded", func() bool {
		var report api.Report
		_ = json.Unmarshal([]byte(sh.Run("muster", "status", "job", "--json").Out), &report)
		return musterlab.Rows(report)["migrate broken.lab"].Status == api.Failed
	})
}

// moveOn changes the site while the run is between two versions.
func (s *site) moveOn() {
	s.salt.Heal("meanwhile.lab")
	s.await("the job ends", func() bool { return !s.salt.StateJobs("meanwhile.lab")[0].Ended.IsZero() })
	require.NoError(s.t, os.Remove(s.nodeFile("slow.lab")))
}

// nodeFile returns the path of a node's file in the model, or "" if it has none.
func (s *site) nodeFile(name string) (found string) {
	require.NoError(s.t, filepath.WalkDir(s.path("model"), func(path string, _ os.DirEntry, err error) error {
		if filepath.Base(path) == name+".yml" {
			found = path
		}
		return err
	}))
	return found
}

// letFinish ends the changes that are still under way, once the new version has dealt with the job that ended meanwhile.
func (s *site) letFinish(sh *musterlab.Shell) {
	s.t.Helper()
	s.await("the finished job is found", func() bool {
		var report api.Report
		_ = json.Unmarshal([]byte(sh.Run("muster", "status", "job", "--json").Out), &report)
		return musterlab.Rows(report)["migrate meanwhile.lab"].Status == api.Succeeded
	})
	s.salt.Heal("slow.lab")
	s.maasClock.Advance(15 * time.Second)
}

// checkTakeover checks the ended run through the commands of this version, and then retries it. Last, it asks the backends
// whether anything was done twice.
func (s *site) checkTakeover(sh *musterlab.Shell, user string) {
	t := s.t
	var report api.Report
	require.NoError(t, json.Unmarshal([]byte(s.exits(0, sh, "muster", "status", "job", "--json")), &report))
	assert.Equal(t, api.Degraded, report.Status)
	reasons := map[string]string{"migrate broken.lab": "state_failed", "motd broken.lab": api.ReasonLostEarlier}
	rows := musterlab.Rows(report)
	assert.Len(t, rows, 11)
	for name, row := range rows {
		assert.Equal(t, reasons[name], row.Reason, "%s: %s", name, row.Message)
		doneOnce := row.Status == api.Succeeded && row.Attempts == 1
		assert.Equal(t, reasons[name] == "", doneOnce, "%s: %+v", name, row)
	}
	assert.Contains(t, s.exits(0, sh, "muster", "why", "job"), "broken.lab")
	assert.Contains(t, sh.Run("muster", "show", "job").Err, "did not keep the plan's text")

	require.NoError(t, os.Remove(s.path("motd.txt")), "from here on, only the store has the file")
	s.exits(0, sh, "muster", "retry", "job", "--id", "again", "--reason", "mended")
	var history []api.HistoryEntry
	s.await("the history has the retry", func() bool {
		_ = json.Unmarshal([]byte(sh.Run("muster", "history", "again", "--json").Out), &history)
		return len(history) > 0
	})
	assert.Equal(t, "mended", history[0].Reason)
	assert.Contains(t, history[0].By, user)

	for minion, want := range map[string][]string{
		"broken.lab": {"migrate", "migrate", "motd"}, "meanwhile.lab": {"migrate", "motd"}, "slow.lab": {"migrate", "motd"},
	} {
		var applied []string
		for _, job := range s.salt.StateJobs(minion) {
			applied = append(applied, job.States...)
		}
		assert.Equal(t, want, applied, minion)
	}
	assert.Equal(t, maassim.Counts{Writes: maassim.Writes{Deployed: 1}}, s.maas.Counts("kvm1.lab"))
	assert.Empty(t, s.nodeFile("slow.lab"), "a finished edit is not made again")
	assert.NotEmpty(t, s.nodeFile("kvm1.lab"))
}

// checkDashboard checks that the dashboard's data has what both versions did.
func (s *site) checkDashboard() {
	for path, want := range map[string]string{
		"runs": `"job"`, "run?run=job": "broken.lab", "history?run=job&host=slow.lab": `"motd"`,
		"history?run=job&host=broken.lab": `"before"`,
	} {
		s.await(path, func() bool {
			answer, err := (&http.Client{Timeout: patience}).Get("http://anyone:open-sesame@" + s.page + "/data/" + path)
			if err != nil {
				return false
			}
			defer answer.Body.Close()
			body, _ := io.ReadAll(answer.Body)
			return answer.StatusCode == http.StatusOK && strings.Contains(string(body), want)
		})
	}
}
