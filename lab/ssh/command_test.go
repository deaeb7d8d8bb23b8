package ssh_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/sshlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

// held is a script that does not finish until the test calls release.
const held = `record began; until [ -e /released ]; do sleep 0.1; done; record ended`

func release(host *sshlab.Host) { host.Write("/released", "") }

// withAndWithoutSudo runs a test twice, each time in a new lab with one host named web.
func withAndWithoutSudo(t *testing.T, test func(t *testing.T, o operator, web *sshlab.Host, become bool)) {
	t.Parallel()
	for _, become := range []bool{false, true} {
		t.Run(fmt.Sprint("become=", become), func(t *testing.T) {
			t.Parallel()
			o := newOperator(t)
			test(t, o, o.lab.AddHost("web"), become)
		})
	}
}

// start starts a run named job of one stage on the host web, and waits until the stage's script has recorded "began".
func (o operator) start(stage string) *labtest.Process {
	muster := o.Start("muster", "run", o.plan("web", stage), "--id", "job")
	eventually(o.t, "the script to begin", func() bool { return muster.Ended() || o.lab.Count("web", "began") > 0 })
	require.False(o.t, muster.Ended())
	return muster
}

// result waits for muster to exit, and returns the only result of the run named job.
func (o operator) result(muster *labtest.Process) api.Target {
	muster.Wait()
	report, _ := o.Report("status", "job")
	return onlyRow(o.t, report)
}

// commandLines returns the command lines of a host's processes, one on each line.
func commandLines(host *sshlab.Host) string {
	return strings.Join(slices.Collect(maps.Values(host.Processes())), "\n")
}

func TestBecomeUsesSudoAndNeverWaitsForAPassword(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	web := o.lab.AddHost("web")
	const script = `record ran; echo "user=$(id -un)" >"$MUSTER_OUTPUT"`
	const stage = "action: ssh.run, with: {user: %s, become: %t, script: '" + script + "'}"

	assert.Equal(t, "ops", o.run("web", fmt.Sprintf(stage, sshlab.User, false)).Outputs["user"])
	assert.NoFileExists(t, web.Path("/var/log/sudo.log"))
	assert.Equal(t, "root", o.run("web", fmt.Sprintf(stage, sshlab.User, true)).Outputs["user"])

	refused := o.run("web", fmt.Sprintf(stage, sshlab.PlainUser, true))
	assert.Equal(t, spec.ReasonNoShell, refused.Reason, refused.Message)
	assert.Contains(t, refused.Message, "password")
	assert.Equal(t, 2, o.lab.Count("web", "ran"))
}

func TestARebootThatIsNotPermittedFailsWithoutWaiting(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.lab.AddHost("web")
	row := o.run("web", "action: ssh.reboot, timeout: 2m")
	assert.Equal(t, spec.ReasonCommandFailed, row.Reason, row.Message)
	assert.Zero(t, o.lab.Count("web", sshlab.Shutdown))
}

// endFamily runs a script that has children on two hosts, with sudo on one of them. One child ignores SIGTERM. It calls end
// once they all run, and checks the results, and that no child is left.
func endFamily(t *testing.T, timeout string, end func(operator), reason, message string) {
	o := newOperator(t)
	hosts := []*sshlab.Host{o.lab.AddHost("plain"), o.lab.AddHost("sudo")}
	muster := o.Start("muster", "run", "--id", "job", o.plan("plain, {name: sudo, with: {do: {become: true}}}",
		`action: ssh.run, with: {script: 'sleep 7001 & (trap "" TERM; sleep 7002) & sleep 7003'}, timeout: `+timeout))
	for _, host := range hosts {
		eventually(t, "three children", func() bool { return strings.Count(commandLines(host), "sleep 700") == 3 })
	}
	end(o)
	muster.Wait()
	report, _ := o.Report("status", "job")
	for _, host := range hosts {
		row := musterlab.Rows(report)["do "+host.Name]
		assert.Equal(t, reason, row.Reason, host.Name)
		assert.Contains(t, row.Message, message, host.Name)
		assert.NotContains(t, commandLines(host), "sleep 700", host.Name)
	}
}

func TestATimeoutEndsTheWholeProcessGroup(t *testing.T) {
	t.Parallel()
	endFamily(t, "20s", func(operator) {}, api.ReasonTimeout, "ended its process group")
}

func TestCancellingNowEndsTheWholeProcessGroup(t *testing.T) {
	t.Parallel()
	cancel := func(o operator) { o.tool("muster", "cancel", "job", "--now") }
	endFamily(t, "3m", cancel, api.ReasonRunStopped, "ended the command's process group")
}

func TestACommandOutlivesItsConnection(t *testing.T) {
	withAndWithoutSudo(t, func(t *testing.T, o operator, web *sshlab.Host, become bool) {
		const stage = "action: ssh.run, with: {become: %t, script: 'echo before; %s; echo after'}"
		muster := o.start(fmt.Sprintf(stage, become, held))
		for range 2 {
			logins := strings.Count(web.Log(), "Accepted")
			eventually(t, "a connection to drop", func() bool { return web.DropConnections() > 0 })
			eventually(t, "a new login", func() bool { return strings.Count(web.Log(), "Accepted") > logins })
		}
		release(web)
		row := o.result(muster)
		requireSuccess(t, row)
		assert.Equal(t, 1, row.Attempts)
		assert.Equal(t, 1, o.lab.Count("web", "began"))
		assert.Contains(t, o.tool("muster", "logs", "job", "web"), "before\nafter\n")
	})
}

func TestACommandWithoutAResultIsNotRepeated(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(t *testing.T, o operator, web *sshlab.Host){
		"its record is deleted": func(t *testing.T, o operator, web *sshlab.Host) {
			require.DirExists(t, web.Path("/home/ops/.muster"))
			require.NoError(t, os.RemoveAll(web.Path("/home/ops/.muster")))
			release(web)
			o.lab.Await("web", "ended", 1)
		},
		"its host reboots": func(_ *testing.T, _ operator, web *sshlab.Host) { web.Reboot() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOperator(t)
			web := o.lab.AddHost("web")
			o.start("action: ssh.run, retries: 2, timeout: 3m, with: {script: '" + held + "'}").Kill()
			disturb(t, o, web)

			report, _ := o.Report("resume", "job")
			row := onlyRow(t, report)
			assert.Equal(t, api.ReasonOutcomeUnknown, row.Reason, row.Message)
			assert.Equal(t, 1, row.Attempts)
			assert.Equal(t, 1, o.lab.Count("web", "began"))
		})
	}
}

func TestASecretIsInNoCommandLineAndNoFile(t *testing.T) {
	withAndWithoutSudo(t, func(t *testing.T, o operator, web *sshlab.Host, become bool) {
		const secret = "plum-7f3a91c2"
		// A command line can be too short-lived to be seen, so the host writes each that sshd gets to a file. So does sudo.
		web.Configure(`ForceCommand printf '%s\n' "$SSH_ORIGINAL_COMMAND" >>commands; exec sh -c "$SSH_ORIGINAL_COMMAND"`)
		data := t.TempDir()
		o.Shell = o.With("MUSTER_SECRETS="+filepath.Dir(o.write("token", secret)), "MUSTER_DATA="+data)
		const script = `echo "the token is $TOKEN"; printf "%s\n" "copy=$TOKEN" "length=${#TOKEN}" >"$MUSTER_OUTPUT"; ` + held
		const stage = "action: ssh.run, with: {become: %t, env: {TOKEN: {secret: token}}, script: '%s'}"
		muster := o.start(fmt.Sprintf(stage, become, script))
		assert.Contains(t, commandLines(web), "/script")
		assert.NotContains(t, commandLines(web), secret)
		release(web)

		row := o.result(muster)
		requireSuccess(t, row)
		assert.Equal(t, fmt.Sprint(len(secret)), row.Outputs["length"])
		assert.Equal(t, "***", row.Outputs["copy"])
		assert.Contains(t, o.tool("muster", "logs", "job", "web"), "the token is ***")
		assert.NotContains(t, muster.Output(), secret)
		assert.NotEmpty(t, web.Read("/home/ops/commands"))
		assert.Empty(t, filesWith(t, web.Path("/"), secret))
		assert.NotEmpty(t, filesWith(t, data, "ssh.run"), "the store is there, and can be searched")
		assert.Empty(t, filesWith(t, data, secret))
	})
}

// filesWith returns the regular files under dir that contain text.
func filesWith(t *testing.T, dir, text string) (paths []string) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) { // the file may be gone by now
				paths = append(paths, path)
			}
		}
		return err
	}))
	return paths
}

func TestArgumentsAndVariablesStayText(t *testing.T) {
	texts := []string{
		"", " ", "two words", "'", `"`, `\`, `\n`, `'\''`, "*", "~", "$HOME", "-n", "%s", "#", "a=b", "!!", "EOF", "é\t世界",
		"one\ntwo\n\n", "\r\n", "$(record injected)", "`record injected`", "; record injected", "'; record injected; '",
		"\nEOF\nrecord injected\n", strings.Repeat("long ", 4000),
	}
	env, script := map[string]string{}, `printf '%s\0' "$@" >/tmp/arguments; printf '%s\0' >/tmp/variables`
	for i, text := range texts {
		env[fmt.Sprint("V", i)], script = text, script+fmt.Sprintf(` "${V%d-unset}"`, i)
	}
	withAndWithoutSudo(t, func(t *testing.T, o operator, web *sshlab.Host, become bool) {
		with, err := json.Marshal(map[string]any{
			"become": become, "env": env, "command": append([]string{"sh", "-c", script, "sh"}, texts...),
		})
		require.NoError(t, err)
		requireSuccess(t, o.run("web", "action: ssh.run, with: "+string(with)))
		expected := strings.Join(texts, "\x00") + "\x00"
		assert.Equal(t, expected, web.Read("/tmp/arguments"))
		assert.Equal(t, expected, web.Read("/tmp/variables"))
		assert.Zero(t, o.lab.Count("web", "injected"))
	})
}
