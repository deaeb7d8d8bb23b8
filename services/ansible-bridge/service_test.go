package ansiblebridge_test

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	ansiblebridge "github.com/muster-fleet/muster/services/ansible-bridge"
	"github.com/muster-fleet/muster/services/ansible-bridge/spec"
)

type with = map[string]any

// timeout is that of every try. The clock would take hours of real time to reach it, unless a test moves it there.
const timeout = 1000 * time.Hour

// fixture is a worker on a real bus, with testdata/ansible-playbook. A playbook runs until the test creates the file "go".
// The clock runs fifty times as fast as real time.
type fixture struct {
	t        *testing.T
	bus      *bustest.Bus
	clock    *clockwork.FakeClock
	dir      string
	settings action.Values
	policy   allow.Policy
	stop     func()
}

func start(t *testing.T, configure ...func(*fixture)) *fixture {
	t.Parallel()
	program, err := filepath.Abs("testdata/ansible-playbook")
	require.NoError(t, err)
	f := &fixture{t: t, dir: t.TempDir(), clock: clockwork.NewFakeClock()}
	f.settings = action.Values{"ansible.dir": f.dir, "ansible.program": program, "ansible.records": t.TempDir()}
	f.bus = bustest.Start(t)
	f.bus.Clock = f.clock
	f.bus.Go(func(ctx context.Context) error {
		ticker := time.NewTicker(20 * time.Millisecond)
		defer ticker.Stop()
		for ctx.Err() == nil {
			<-ticker.C
			f.clock.Advance(time.Second)
		}
		return nil
	})
	f.write("site.yml", "# A comment\r\n---\r\n- hosts: all\r\n")
	for _, change := range configure {
		change(f)
	}
	f.startWorker()
	return f
}

func (f *fixture) startWorker() {
	cfg := f.bus.Worker()
	cfg.Settings, cfg.Allow, cfg.Holder = maps.Clone(f.settings), f.policy.Check, "test"
	f.stop = f.bus.Go(func(ctx context.Context) error { return ansiblebridge.Serve(ctx, cfg) })
}

func (f *fixture) write(name, text string) {
	require.NoError(f.t, os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o600))
}

// runs returns the hosts of each process that has been started.
func (f *fixture) runs() []string {
	text, _ := os.ReadFile(filepath.Join(f.dir, "runs"))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// running opens a try, and waits until its playbook runs.
func (f *fixture) running(try bustest.Try) *bustest.Opened {
	o := f.bus.Open(try)
	o.Progress(`the playbook is running at the task "Work"`)
	return o
}

func try(target string) bustest.Try {
	return bustest.Try{
		Action: spec.Playbook.Action(), Run: "run", Target: target, With: with{"playbook": "site.yml"}, Timeout: timeout,
	}
}

func together(target string, size int) bustest.Try {
	t := try(target)
	t.With["together"], t.Together = true, task.Cohort{ID: "cohort", Size: size}
	return t
}

func requireSuccess(t *testing.T, tries ...*bustest.Opened) {
	t.Helper()
	for _, o := range tries {
		result := o.Result()
		require.Equal(t, api.Succeeded, result.Status, result.Message)
		assert.True(t, result.Changed)
	}
}

func oneProcess(f *fixture) { f.settings["ansible.processes"] = "1" }

func TestTargetsThatWaitForAProcessShareTheNextAndKeepTheirTimeout(t *testing.T) {
	f := start(t, oneProcess)
	a := f.running(try("a"))
	short := func(target string) *bustest.Opened {
		t := try(target)
		t.Timeout = time.Hour
		o := f.bus.Open(t)
		o.Progress("waiting for an Ansible process")
		return o
	}
	b, c := short("b"), short("c")
	for began := f.clock.Now(); f.clock.Since(began) < 2*time.Hour; {
		f.clock.Advance(time.Minute)
		<-f.clock.After(time.Second)
	}
	b.Await(func(o api.Outcome) bool { return !o.Deadline.IsZero() })
	assert.Equal(t, []string{"a"}, f.runs())
	f.write("go", "")
	requireSuccess(t, a, b, c)
	assert.Equal(t, []string{"a", "b c"}, f.runs())
}

func TestATargetWithLittleTimeLeftGetsAProcessOfItsOwn(t *testing.T) {
	f := start(t, oneProcess)
	a, short := f.running(try("a")), try("b")
	short.Timeout = timeout / 2
	b := f.bus.Open(short)
	b.Progress("waiting for an Ansible process")
	c := f.bus.Open(try("c"))
	c.Progress("waiting for an Ansible process")
	f.write("go", "")
	requireSuccess(t, a, b, c)
	assert.ElementsMatch(t, []string{"a", "b", "c"}, f.runs())
}

// A worker that takes a try over knows only the coordinator's deadline.
func TestTheCoordinatorLearnsHowLongATargetWaitedForAProcess(t *testing.T) {
	f := start(t)
	opened := f.clock.Now()
	a := f.bus.Open(together("a", 2))
	a.Progress("waiting for the other targets")
	for f.clock.Since(opened) < 20*time.Minute {
		f.clock.Advance(time.Minute)
		<-f.clock.After(time.Second)
	}
	b := f.running(together("b", 2))
	// A worker that was still starting when the try opened also asks for those few seconds, and does so first.
	a.Await(func(o api.Outcome) bool { return o.Deadline.After(opened.Add(timeout + time.Minute)) })
	f.write("go", "")
	requireSuccess(t, a, b)
}

func TestAStoppedRunStartsNothingAndWaitsForWhatIsRunning(t *testing.T) {
	f := start(t, oneProcess)
	a, b := f.running(try("a")), f.bus.Open(try("b"))
	b.Progress("waiting for an Ansible process")
	a.Stop()
	b.Stop()
	assert.Equal(t, api.Skipped, b.Result().Status)
	f.write("go", "")
	requireSuccess(t, a)
	assert.Equal(t, []string{"a"}, f.runs())
}

func TestTogetherWaitsForEveryTargetAndLeavesOutOneThatIsNoHost(t *testing.T) {
	f := start(t)
	f.write("go", "")
	a, all := f.bus.Open(together("a", 3)), f.bus.Open(together("all", 3))
	a.Progress("waiting for the other targets")
	requireSuccess(t, f.bus.Open(together("b", 3)), a)
	assert.Equal(t, spec.ReasonUnmatched, all.Result().Reason)
	assert.Equal(t, []string{"a b"}, f.runs())
}

func TestARestartedWorkerFollowsTheProcessAndCountsIt(t *testing.T) {
	f := start(t, oneProcess)
	a := f.running(try("a"))
	f.stop()
	f.startWorker()
	b := f.bus.Open(try("b"))
	b.Progress("waiting for an Ansible process")
	assert.Equal(t, []string{"a"}, f.runs())
	f.write("go", "")
	requireSuccess(t, a, b)
	assert.Equal(t, []string{"a", "b"}, f.runs())
}

func TestAStandbyOnAnotherMachineStartsNoSecondCopy(t *testing.T) {
	f := start(t)
	began, first := try("a"), f.settings["ansible.records"]
	began.Started = f.clock.Now()
	a := f.running(began)
	f.stop()
	f.settings["ansible.records"] = t.TempDir()
	f.startWorker()
	assert.Equal(t, api.ReasonOutcomeUnknown, a.Result().Reason)
	assert.Equal(t, []string{"a"}, f.runs())

	// The first machine still has the result.
	f.write("go", "")
	f.stop()
	f.settings["ansible.records"] = first
	f.startWorker()
	again := try("a")
	again.Started, again.Notes = began.Started, a.Notes()
	requireSuccess(t, f.bus.Open(again))
	assert.Equal(t, []string{"a"}, f.runs())
}

func TestARetryTakesOverThePlaybookOfAnEarlierTryIfItDoesTheSameWork(t *testing.T) {
	f := start(t)
	next := try("a")
	next.Started = f.clock.Now()
	first := f.running(next)
	first.Close()

	next.Notes = first.Notes()
	f.running(next).Close() // as for `retries`
	next.Started = next.Started.Add(time.Hour)
	f.running(next).Close() // as for `muster retry`

	corrected, redone := next, next
	corrected.With, redone.Follows = with{"playbook": "site.yml", "vars": with{"version": 2}}, f.clock.Now()
	waiting := f.bus.Open(corrected)
	waiting.Progress("an earlier try is still running")
	assert.Equal(t, []string{"a"}, f.runs())
	f.write("no-change", "")
	f.write("go", "")
	requireSuccess(t, waiting) // with the change that the first process made
	assert.Equal(t, []string{"a", "a"}, f.runs())

	requireSuccess(t, f.bus.Open(next))
	assert.Len(t, f.runs(), 2)
	requireSuccess(t, f.bus.Open(redone))
	assert.Len(t, f.runs(), 3)
}

func TestAKilledAnsibleHasAnUnknownOutcome(t *testing.T) {
	f := start(t)
	f.write("crash", "")
	f.write("go", "")
	assert.Equal(t, api.ReasonOutcomeUnknown, f.bus.Do(try("a")).Reason)
}

func TestATryLastsUntilTheWorkersOfAKilledAnsibleHaveEnded(t *testing.T) {
	f := start(t)
	f.write("orphan", "")
	o := f.bus.Open(try("a"))
	o.Progress(`the playbook is running at the task "Orphan"`)
	f.write("go", "")
	assert.Equal(t, api.ReasonOutcomeUnknown, o.Result().Reason)
}

func TestOneTargetsTimeoutEndsTheProcessForAllAndARetryRunsAgain(t *testing.T) {
	f := start(t)
	patient := together("b", 2)
	patient.Timeout, patient.Started = 3*timeout, f.clock.Now()
	b := f.bus.Open(patient)
	a := f.running(together("a", 2))
	f.clock.Advance(timeout)
	for _, o := range []*bustest.Opened{a, b} {
		result := o.Result()
		assert.Equal(t, api.ReasonTimeout, result.Reason)
		assert.Contains(t, result.Message, `muster ended it at the task "Work"`)
	}
	f.write("go", "")
	again := try("b")
	again.Started, again.Notes = patient.Started, b.Notes()
	requireSuccess(t, f.bus.Open(again))
	assert.Equal(t, []string{"a b", "b"}, f.runs())
}

func TestAnInventoryThatCannotBeReadRunsNothing(t *testing.T) {
	f := start(t)
	f.write("no-inventory", "")
	o := f.bus.Open(try("a"))
	result := o.Result()
	assert.Equal(t, api.ReasonUnreachable, result.Reason)
	assert.NotContains(t, result.Message, "NetBox")
	assert.Contains(t, o.Text(), "NetBox is down")
	assert.Empty(t, f.runs())
}

func TestOnlyAPlaybookWithinTheDirectoryRuns(t *testing.T) {
	f := start(t)
	outside := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(outside, "other.yml"), []byte("- hosts: all"), 0o600))
	require.NoError(t, os.Symlink(outside, filepath.Join(f.dir, "link")))
	f.write("passwords.yml", "db_password: hunter2")
	for playbook, want := range map[string]string{
		"link/other.yml": "outside ansible.dir", "passwords.yml": "not a playbook", "absent.yml": "has no playbook",
		"name.space.play.yml": "has no playbook", "name.space.play": "within ansible.dir", "../other.yml": "within ansible.dir",
		"--version.yml": "within ansible.dir", outside + "/other.yml": "within ansible.dir", "$HOME/a.yml": "within ansible.dir",
	} {
		bad := try("a")
		bad.With["playbook"] = playbook
		result := f.bus.Do(bad)
		assert.Equal(t, api.ReasonInvalid, result.Reason, playbook)
		assert.Contains(t, result.Message, want, playbook)
	}
	assert.Empty(t, f.runs())
}

func TestAServerSetsAndReadsOnlyTheVariablesThatAreListed(t *testing.T) {
	f := start(t, func(f *fixture) {
		require.NoError(t, f.policy.Limit(allow.HostVars, "rack"))
		f.policy.Serve(spec.Worker.Name)
	})
	setting := try("a")
	setting.With["vars"] = with{"venv": "/tmp"}
	assert.Contains(t, f.bus.Do(setting).Message, `"venv" is not in allow.extra_vars`)

	_, err := f.bus.Find(spec.Hosts.Source(), action.HostQuery{Pattern: "all", Variables: []string{"rack", "dsn"}})
	require.ErrorContains(t, err, `"dsn" is not in allow.host_vars`)
	listed := action.HostQuery{Pattern: "all", Variables: []string{"rack", "ansible_host"}}
	found, err := f.bus.Find(spec.Hosts.Source(), listed)
	require.NoError(t, err)
	assert.Len(t, found, 3)
}

func TestOnlyAPreviewSaysWhyAVariableCannotBeRendered(t *testing.T) {
	f := start(t)
	f.write("answer.json", `{"error": "rack of a cannot be rendered", "cause": "no attribute 'hunter2'"}`)
	query := action.HostQuery{Pattern: "all", Variables: []string{"rack"}}
	_, err := f.bus.Find(spec.Hosts.Source(), query)
	require.ErrorContains(t, err, "rack of a cannot be rendered")
	assert.NotContains(t, err.Error(), "hunter2")
	_, err = ansiblebridge.Hosts(t.Context(), f.settings, query)
	assert.ErrorContains(t, err, "hunter2")
}

func TestParametersThatCouldSteerAnsibleAreRefused(t *testing.T) {
	for want, p := range map[string]spec.PlaybookParams{
		"ansible_connection is reserved":         {Vars: with{"ansible_connection": "local"}},
		"ansible_python_interpreter is reserved": {Vars: with{"ansible_python_interpreter": "/tmp/x"}},
		"hostvars is reserved":                   {Vars: with{"hostvars": with{}}},
		"not the name of a variable":             {Vars: with{"a b": 1}},
		"starts with __ansible":                  {Vars: with{"a": []any{with{"b": with{"__ansible_vault": "x"}}}}},
		`"a,b" is not a tag`:                     {Tags: []string{"a,b"}},
		`"--check" is not a tag`:                 {SkipTags: []string{"--check"}},
		"cannot have never":                      {Tags: []string{"never "}},
		"cannot have always":                     {SkipTags: []string{"always"}},
		"cannot have tagged":                     {SkipTags: []string{"tagged"}},
		"put it in quotes":                       {Vars: with{"ids": []any{9007199254740993.0}}},
	} {
		p.Playbook = "./site.yml"
		assert.ErrorContains(t, p.Validate(), want)
	}
}
