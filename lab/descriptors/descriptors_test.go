// Package descriptors_test runs muster's programs with a limit on open files that is lower than the number of hosts.
package descriptors_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

var (
	hosts  = flag.Int("hosts", 1200, "how many hosts to probe")
	banner = flag.Duration("banner", time.Second, "how long each host takes to greet")
)

// slowHosts writes a plan whose hosts all point to one loopback port, which is slow to send its banner. The timeout is
// four times the banner's delay. It returns the plan's path.
func slowHosts(t *testing.T, shell *musterlab.Shell) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			time.AfterFunc(*banner, func() {
				_, _ = conn.Write([]byte("SSH-2.0-slow\r\n"))
				conn.Close()
			})
		}
	}()
	return shell.File(fmt.Sprintf(`
name: slow
targets:
  all: ["h[00001:%05d]"]
stages:
  - name: ssh
    action: port.wait
    targets: all
    with: {host: 127.0.0.1, port: %d, search_regex: ^SSH-}
    timeout: %s
`, *hosts, l.Addr().(*net.TCPAddr).Port, 4**banner))
}

// limited starts a command with a limit on open files. peakOpen returns the highest number of open files seen so far.
func limited(t *testing.T, limit int, cmd *exec.Cmd) (_ *labtest.Process, peakOpen func() int) {
	script := fmt.Sprintf(`ulimit -n %d && exec "$0" "$@"`, limit)
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", script}, cmd.Args...)
	process, peak := labtest.Start(t, cmd), make(chan int)
	go func() {
		for seen := 0; ; {
			open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", process.PID()))
			seen = max(seen, len(open))
			select {
			case peak <- seen:
				return
			case <-t.Context().Done():
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	return process, func() int { return <-peak }
}

func TestAnEmbeddedRunLeavesDescriptorsToItsStore(t *testing.T) {
	t.Parallel()
	shell := musterlab.NewShell(t)
	cmd, began := shell.Command("muster", "run", slowHosts(t, shell), "--id", "slow"), time.Now()
	run, peakOpen := limited(t, 1024, cmd)
	assert.Zero(t, run.Wait())
	assert.NotContains(t, run.Output(), "too many open files")
	took := time.Since(began)
	checkOutcome(t, shell, took, peakOpen(), 1024)
}

func TestASeparateProberLosesNoHealthyHost(t *testing.T) {
	t.Parallel()
	shell := musterlab.NewShell(t, musterlab.StartNATS(t, 1).As("")...)
	shell.With("MUSTER_GRACE=3s").Start("muster-coordinator").Await(t, "active")
	prober, peakOpen := limited(t, 256, shell.Command("muster-port-prober"))
	prober.Await(t, "active")
	began := time.Now()
	require.Zero(t, shell.Run("muster", "run", slowHosts(t, shell), "--id", "slow", "--detach").Code)
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Contains(c, shell.Run("muster", "doctor").Out, "only 256 files open")
		var why api.Why
		require.NoError(c, json.Unmarshal([]byte(shell.Run("muster", "why", "slow", "--json").Out), &why))
		require.NotEmpty(c, why.Causes)
		assert.Equal(c, []string{api.ReasonWorkerBusy, "port-prober"}, []string{why.Causes[0].Reason, why.Causes[0].Subject})
		assert.Contains(c, why.Causes[0].Message, "only 256 files open")
	}, 10*time.Second, 200*time.Millisecond)
	assert.Zero(t, shell.Run("muster", "watch", "slow").Code)
	checkOutcome(t, shell, time.Since(began), peakOpen(), 256)
}

func TestMusterUpNamesTheShortageWhileItLasts(t *testing.T) {
	t.Parallel()
	monitor := fmt.Sprint("127.0.0.1:", labtest.FreePort(t))
	shell := musterlab.NewShell(t, "MUSTER_METRICS="+monitor)
	up, _ := limited(t, 128, shell.Command("muster", "up", "--listen", "127.0.0.1:0", "--http", "off"))
	up.Await(t, "In another terminal")
	require.Zero(t, shell.Run("muster", "run", slowHosts(t, shell), "--id", "slow", "--detach").Code)
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		doctor := shell.Run("muster", "doctor", "--json")
		assert.Equal(c, 1, doctor.Code)
		assert.Contains(c, doctor.Out, "only 128 files open")
		_, ready := (*labtest.Host)(nil).Get("http://"+monitor+"/readyz", 10*time.Second)
		assert.Contains(c, ready, "only 128 files open")
	}, 20*time.Second, 200*time.Millisecond)
}

func checkOutcome(t *testing.T, shell *musterlab.Shell, took time.Duration, peakOpen, limit int) {
	report, _ := shell.Report("status", "slow")
	outcomes := map[string]int{}
	for _, row := range musterlab.Rows(report) {
		outcomes[string(row.Status)+" "+row.Reason]++
	}
	t.Logf("%v in %s, with at most %d of %d descriptors open", outcomes, took.Round(time.Second), peakOpen, limit)
	assert.Equal(t, map[string]int{"succeeded ": *hosts}, outcomes)
	assert.Less(t, peakOpen, limit*3/4)
}
