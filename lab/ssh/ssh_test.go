// Package ssh_test runs the built muster against real SSH servers, as an operator would.
//
// In the main test, one plan patches, reboots and checks twelve hosts in three racks. One host is a QEMU guest, and five
// reboot after a delay. muster is killed while scripts run, and again during reboots. The hosts report their own events
// to one journal. The journal must show that each host ran the script once and then booted once, that no health check
// came before that boot, and that only one host in each rack was down at a time.
//
// The tests of logins give the same configuration to muster and to ssh. Both must arrive as the same user by the same
// route, or both must be refused.
package ssh_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/sshlab"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestMain(m *testing.M) { os.Exit(labtest.RunIsolated(m)) }

// operator has a lab, and a shell in which muster uses an ssh_config.
type operator struct {
	*musterlab.Shell
	t      *testing.T
	lab    *sshlab.Lab
	config string
}

// newOperator returns an operator who uses the lab's own ssh_config. The lab has no hosts yet.
func newOperator(t *testing.T) operator {
	lab := sshlab.New(t)
	return operator{musterlab.NewShell(t, "MUSTER_SSH_CONFIG="+lab.Config), t, lab, lab.Config}
}

// in returns an operator in the same lab for a subtest.
func (o operator) in(t *testing.T) operator {
	o.Shell, o.t = musterlab.NewShell(t, "MUSTER_SSH_CONFIG="+o.config), t
	return o
}

// withConfig returns an operator who uses another ssh_config. In it, $KEY and $KNOWN_HOSTS stand for the lab's files.
func (o operator) withConfig(format string, args ...any) operator {
	text := strings.NewReplacer("$KEY", o.lab.Key, "$KNOWN_HOSTS", o.lab.KnownHosts).Replace(fmt.Sprintf(format, args...))
	o.config = o.write("config", text)
	o.Shell = o.With("MUSTER_SSH_CONFIG=" + o.config)
	return o
}

// write writes a private file into a new directory, and returns its path.
func (o operator) write(name, text string) string {
	path := filepath.Join(o.t.TempDir(), name)
	require.NoError(o.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// plan writes a plan with one stage, named "do". targets are the entries of a YAML list. stage has the other keys.
func (o operator) plan(targets, stage string) string {
	return o.File(fmt.Sprintf("targets: {all: [%s]}\nstages: [{name: do, targets: all, %s}]\n", targets, stage))
}

// run runs a plan with one target and one stage, and returns the target's result.
func (o operator) run(target, stage string) api.Target {
	o.t.Helper()
	report, _ := o.Report("run", o.plan(target, stage))
	return onlyRow(o.t, report)
}

// tool runs one of OpenSSH's programs, which must succeed, and returns its output.
func (o operator) tool(program string, args ...string) string {
	o.t.Helper()
	ended := o.Run(program, args...)
	require.Zero(o.t, ended.Code, ended.Err)
	return ended.Out
}

func onlyRow(t *testing.T, report api.Report) api.Target {
	t.Helper()
	require.Len(t, report.Stages, 1)
	require.Len(t, report.Stages[0].Targets, 1)
	return report.Stages[0].Targets[0]
}

func requireSuccess(t *testing.T, row api.Target) {
	t.Helper()
	require.Equal(t, api.Succeeded, row.Status, "%s: %s: %s", row.Name, row.Reason, row.Message)
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 2*time.Minute, 20*time.Millisecond, what)
}
