package sshrunner_test

import (
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

func TestACommandGivesItsOutputsAndItsText(t *testing.T) {
	f := start(t)
	opened := f.bus.Open(try(spec.Run, with{"script": "\uFEFF#!/bin/sh -e\r\necho out; echo err >/dev/stderr; printf end\r\n" +
		`printf 'version=1.10\r\n\nreboot_required=True\nurl=a=b\n' >>"$MUSTER_OUTPUT"`}))
	result := opened.Result()
	assert.Equal(t, api.Succeeded, result.Status, result.Message)
	assert.True(t, result.Changed)
	assert.Equal(t, with{"version": "1.10", "reboot_required": true, "url": "a=b", "exit_code": 0.0}, result.Outputs)
	assert.Equal(t, "out\nerr\nend", strings.TrimSpace(opened.Text()))

	info, err := os.Stat(f.records()[0])
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o700), info.Mode().Perm())
}

func TestEachEndOfACommandHasItsVerdict(t *testing.T) {
	f := start(t)
	for _, c := range []struct {
		params          with
		reason, message string
		changed         bool
	}{
		{with{"script": `echo changed=false >$MUSTER_OUTPUT`}, "", "exited with 0", false},
		{with{"script": `exit 3`}, "command_failed", "exited with 3", true},
		{with{"script": "#!/bin/sh -e\nfalse\ntrue"}, "command_failed", "exited with 1", true},
		{with{"command": []string{"no-such-program"}}, "command_failed", "not found", true},
		{with{"command": []string{"exit", "0"}}, "command_failed", "not found", true},
		{with{"script": `echo hello >$MUSTER_OUTPUT`}, "invalid", "line 1 of $MUSTER_OUTPUT", true},
		{with{"script": `echo changed=no >$MUSTER_OUTPUT`}, "invalid", "neither true nor false", true},
		{with{"script": `printf 'a=%09000d' 0 >$MUSTER_OUTPUT`}, "invalid", "more than 4096 bytes", true},
		{with{"script": `echo host_key=x >$MUSTER_OUTPUT`}, "invalid", "muster uses itself", true},
		{with{"script": `kill -INT $$`}, "command_failed", "exited with 130", true},
		{with{"script": `while [ -e .muster ]; do sleep 0.1; done &`}, "", "exited with 0", true},
		{with{"script": `kill -KILL 0`}, "outcome_unknown", "without an exit code", false},
		{with{"script": `rm -r .muster`}, "outcome_unknown", "record is gone", false},
	} {
		result := f.bus.Do(try(spec.Run, c.params))
		assert.Equal(t, c.reason, result.Reason, c.params)
		assert.Contains(t, result.Message, c.message, c.params)
		assert.Equal(t, c.changed, result.Changed, c.params)
	}
}

// eachShell runs a test with each shell that this machine has as the host's sh, and once without setsid.
func eachShell(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Parallel()
	for _, name := range []string{"sh", "bash", "busybox", "no setsid"} {
		path, err := exec.LookPath(strings.Replace(name, "no setsid", "sh", 1))
		if err != nil {
			continue
		}
		t.Run(name, func(t *testing.T) {
			f := start(t)
			require.NoError(t, os.Symlink(path, f.Bin+"/sh"))
			if name == "no setsid" {
				require.NoError(t, os.Remove(f.Bin+"/sh"))
				f.Program("sh", "PATH="+f.Bin+" exec "+path+` "$@"`)
				for _, utility := range strings.Fields("mkdir mkfifo timeout rm cat find wc tail head sleep env") {
					path, err := exec.LookPath(utility)
					require.NoError(t, err)
					require.NoError(t, os.Symlink(path, filepath.Join(f.Bin, utility)))
				}
			}
			test(t, f)
		})
	}
}

func TestArgumentsAndEnvStayText(t *testing.T) {
	eachShell(t, func(t *testing.T, f *fixture) {
		pieces := []string{
			"'", `"`, `\`, "$HOME", "$(touch hacked)", "`touch hacked`", "\n", "\nEND\n",
			"\t", " ", "*", ";", "}", "#", "é", "%s", "-n",
		}
		random := rand.New(rand.NewPCG(19, 1))
		words := []string{""}
		for range 60 {
			var word strings.Builder
			for range 1 + random.IntN(5) {
				word.WriteString(pieces[random.IntN(len(pieces))])
			}
			words = append(words, word.String())
		}
		all := strings.Join(words, "")
		command := append([]string{"/bin/sh", "-c", `printf '%s\0' "$dir" "$script" "$PATH" "$@" >words`, "sh"}, words...)
		result := f.bus.Do(try(spec.Run, with{"command": command, "env": with{"dir": all, "script": 7, "PATH": "/none"}}))
		require.Equal(t, api.Succeeded, result.Status, result.Message)
		assert.Equal(t, append(append([]string{all, "7", "/none"}, words...), ""), strings.Split(f.read("words"), "\x00"))

		script := "cat \"$0\" >copy; exit\n" + all + "\n"
		require.Equal(t, api.Succeeded, f.bus.Do(try(spec.Run, with{"script": script})).Status)
		assert.Equal(t, script, f.read("copy"))
		assert.NoFileExists(t, f.Home+"/hacked")
	})
}

func TestATimeoutEndsTheProcessGroup(t *testing.T) {
	eachShell(t, func(t *testing.T, f *fixture) {
		opened := f.bus.Open(try(spec.Run, with{"script": "echo begun; sleep 600 & echo $! >child; " +
			"timeout 600 /bin/sh -c 'echo $$ >own_group; exec sleep 600'; echo after"}))
		child, inOwnGroup := f.await("child"), f.await("own_group")
		f.clock.Advance(timeout)
		result := opened.Result()
		assert.Equal(t, api.ReasonTimeout, result.Reason)
		assert.Contains(t, result.Message, "ended its process group")
		assert.Contains(t, opened.Text(), "begun")
		f.awaitEnd(child)
		f.awaitEnd(inOwnGroup)
	})
}

func TestOnlyCancelNowEndsACommand(t *testing.T) {
	f := start(t)
	opened := f.bus.Open(try(spec.Run, with{"script": held}))
	f.await("runs")
	opened.Stop()
	opened.Progress("is running")
	f.release()
	assert.Equal(t, api.Succeeded, opened.Result().Status)

	opened = f.bus.Open(try(spec.Run, with{"script": "trap '' TERM; sleep 600 & echo $! >child; wait"}))
	child := f.await("child")
	opened.Abort()
	result := opened.Result()
	assert.Equal(t, api.ReasonRunStopped, result.Reason)
	assert.Contains(t, result.Message, "ended the command's process group")
	assert.True(t, result.Changed)
	f.awaitEnd(child)
}

func TestACommandOutlivesItsConnectionAndItsWorker(t *testing.T) {
	eachShell(t, func(t *testing.T, f *fixture) {
		opened := f.bus.Open(try(spec.Run, with{"script": held + "echo after; echo n=1 >$MUSTER_OUTPUT"}))
		pid := f.await("runs")
		f.Down.Store(true)
		f.Cut()
		opened.Progress("lost touch")
		f.stop()
		f.release()
		f.awaitEnd(pid)
		f.Down.Store(false)
		f.startWorker()
		result := opened.Result()
		assert.Equal(t, with{"n": "1", "exit_code": 0.0}, result.Outputs, result.Message)
		assert.Contains(t, opened.Text(), "after")
		assert.Equal(t, 1, f.runs())
	})
}

func TestACommandRunsOnceWhereverItsWorkerIsInterrupted(t *testing.T) {
	f := start(t)
	random := rand.New(rand.NewPCG(19, 2))
	for i := range 15 {
		opened := f.bus.Open(try(spec.Run, with{"script": "echo $$ >>runs"}))
		for range 2 {
			<-time.After(time.Duration(random.IntN(25_000)) * time.Microsecond) // only picks the moment
			if random.IntN(2) == 0 {
				f.Cut()
			} else {
				f.stop()
				f.startWorker()
			}
		}
		result := opened.Result()
		require.Equal(t, api.Succeeded, result.Status, result.Message)
		require.Equal(t, i+1, f.runs())
	}
}

func TestAnUnknownOutcomeIsNotRunAgain(t *testing.T) {
	for name, c := range map[string]struct {
		happen  func(*fixture)
		message string
	}{
		"a reboot":      {func(f *fixture) { f.Boot() }, "without an exit code"},
		"a lost record": {func(f *fixture) { require.NoError(t, os.RemoveAll(f.Home+"/.muster")) }, "record is gone"},
		"silence": {func(f *fixture) {
			f.Down.Store(true)
			f.clock.Advance(timeout)
		}, "may still be running"},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			opened := f.bus.Open(try(spec.Run, with{"script": held}))
			f.await("runs")
			c.happen(f)
			result := opened.Result()
			assert.Equal(t, api.ReasonOutcomeUnknown, result.Reason)
			assert.Contains(t, result.Message, c.message)
			assert.Equal(t, 1, f.runs())
		})
	}
}

func TestALaterTryNeverRunsBesideAnEarlierOne(t *testing.T) {
	for name, wantRuns := range map[string]int{"retries": 1, "muster retry": 1, "a correction": 2, "a redone stage": 2} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			first := try(spec.Run, with{"script": held})
			first.Started = f.clock.Now()
			opened := f.bus.Open(first)
			f.await("runs")
			opened.Close() // as when the coordinator gives up on a silent worker

			next := first
			next.Notes = opened.Notes()
			if name != "retries" {
				next.Started = first.Started.Add(time.Second)
			}
			switch name {
			case "a correction":
				next.With = with{"script": held + "true"}
			case "a redone stage":
				next.Follows = next.Started
			}
			opened = f.bus.Open(next)
			opened.Progress("running")
			assert.Equal(t, 1, f.runs())
			f.release()
			assert.Equal(t, api.Succeeded, opened.Result().Status)
			assert.Equal(t, wantRuns, f.runs())
			assert.Len(t, f.records(), 1)
		})
	}
}

func TestRetriesRepeatACommandThatHasFailed(t *testing.T) {
	f := start(t)
	each := try(spec.Run, with{"script": "echo $$ >>runs; [ $(wc -l <runs) = 2 ]"})
	each.Started = f.clock.Now()
	opened := f.bus.Open(each)
	assert.Equal(t, "command_failed", opened.Result().Reason)
	each.Notes = opened.Notes()
	assert.Equal(t, api.Succeeded, f.bus.Do(each).Status)
}

func TestASecretIsInNoCommandLineAndStaysInNoFile(t *testing.T) {
	const secret = "correct-horse-battery"
	f := start(t)
	require.NoError(t, os.WriteFile(f.secrets+"/token", []byte(secret), 0o600))
	opened := f.bus.Open(try(spec.Run, with{
		"script": `echo "$T"; echo "t=$T" >$MUSTER_OUTPUT; ` + held, "env": with{"T": with{"secret": "token"}},
	}))
	f.await("runs")
	commandLines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	require.NotEmpty(t, commandLines)
	for _, path := range commandLines {
		text, _ := os.ReadFile(path)
		assert.NotContains(t, string(text), secret)
	}
	f.release()
	assert.Equal(t, api.Mask, opened.Result().Outputs["t"])
	assert.Equal(t, api.Mask, strings.TrimSpace(opened.Text()))
	files, _ := filepath.Glob(f.records()[0] + "/*")
	require.NotEmpty(t, files)
	for _, path := range slices.DeleteFunc(files, func(path string) bool { return filepath.Base(path) == "pipe" }) {
		text, _ := os.ReadFile(path)
		assert.NotContains(t, string(text), secret, path)
	}
}

func TestOnlyTheEndOfALongTextIsFetched(t *testing.T) {
	f := start(t)
	opened := f.bus.Open(try(spec.Run, with{"script": "seq 500000"}))
	assert.Equal(t, api.Succeeded, opened.Result().Status)
	assert.True(t, strings.HasSuffix(opened.Text(), "\n499999\n500000\n"))

	opened = f.bus.Open(try(spec.Run, with{"script": "seq 500000 | tr -d '\\n'; echo ' the error'"}))
	assert.Equal(t, api.Succeeded, opened.Result().Status)
	assert.True(t, strings.HasSuffix(opened.Text(), "the error\n"))
}

func TestOldRecordsAreRemovedUnlessTheirCommandIsRunning(t *testing.T) {
	f := start(t)
	f.bus.Do(try(spec.Run, with{"command": []string{"true"}}))
	ended := f.records()[0]
	running := f.bus.Open(try(spec.Run, with{"script": held}))
	f.await("runs")
	for _, record := range f.records() {
		require.NoError(t, os.Chtimes(record, time.Time{}, time.Now().AddDate(0, 0, -9)))
	}
	f.bus.Do(try(spec.Run, with{"command": []string{"true"}}))
	assert.NoDirExists(t, ended)
	f.release()
	assert.Equal(t, api.Succeeded, running.Result().Status)
}

func TestACheckRunsOnlyAReadOnlyCommand(t *testing.T) {
	f := start(t)
	check := try(spec.Run, with{"script": "echo $$ >>runs"})
	check.Check = true
	assert.Equal(t, api.ReasonUnchecked, f.bus.Do(check).Reason)
	assert.NoDirExists(t, f.Home+"/.muster")
	assert.Zero(t, f.runs())

	check.With["read_only"] = true
	result := f.bus.Do(check)
	want := api.Result{Status: api.Succeeded, Message: "the command exited with 0", Outputs: with{"exit_code": 0.0}}
	assert.Equal(t, want, result)
	assert.Equal(t, 1, f.runs())
	assert.Empty(t, f.records())
}

func TestAReadOnlyCommandIsRepeatedAndEndsWithItsTry(t *testing.T) {
	f := start(t)
	result := f.bus.Do(try(spec.Run, with{"script": "echo $$ >>runs; [ $(wc -l <runs) = 3 ]", "read_only": true}))
	assert.Equal(t, api.Succeeded, result.Status)
	assert.False(t, result.Changed)
	assert.Equal(t, 3, f.runs())

	opened := f.bus.Open(try(spec.Run, with{"script": "exit 7", "read_only": true}))
	opened.Progress("exited with 7")
	f.clock.Advance(timeout)
	assert.Equal(t, "the command exited with 7 after 1000h", opened.Result().Message)

	opened = f.bus.Open(try(spec.Run, with{"script": "sleep 600 & echo $! >child; wait", "read_only": true}))
	child := f.await("child")
	opened.Close()
	f.awaitEnd(child)
	require.Eventually(t, func() bool { return len(f.records()) == 0 }, time.Minute, 10*time.Millisecond)
}
