// Package scale_test measures whole runs through the built programs, on stores that sync every write.
// It has only benchmarks, and its targets are all on loopback or in network namespaces of its own.
package scale_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/client"
)

// plan returns a plan with the given number of targets, and stages named s1, s2 and so on. Each element of stages has
// one stage's remaining keys, as YAML.
func plan(targets int, stages ...string) string {
	text := fmt.Sprintf("targets: {all: [{name: 'h[1:%d].dc1.example', address: 127.0.0.1}]}\nstages:\n", targets)
	for i, keys := range stages {
		text += fmt.Sprintf("  - {name: s%d, targets: all, %s}\n", i+1, keys)
	}
	return text
}

// quick returns stages that succeed after one connection attempt. They wait for a port to be closed, so no listener
// uses CPU time and no connection lingers.
func quick(b *testing.B, stages int) []string {
	keys := fmt.Sprintf("action: port.wait, with: {port: %d, state: stopped}", labtest.FreePort(b))
	return slices.Repeat([]string{keys}, stages)
}

// cost is a process's wall time and CPU time in seconds, and its peak memory in MiB.
type cost struct{ wall, cpu, peak float64 }

func (c cost) String() string {
	return fmt.Sprintf("%.3g s, %.3g s of CPU, %.0f MiB", c.wall, c.cpu, c.peak)
}

// measure runs a command that must succeed, and returns its cost and its output.
func measure(b *testing.B, cmd *exec.Cmd) (cost, string) {
	// On Linux a child inherits its parent's peak memory, so reset this process's peak first.
	debug.FreeOSMemory()
	require.NoError(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
	began := time.Now()
	process := labtest.Start(b, cmd)
	require.Zero(b, process.Wait())
	return cost{
		wall: time.Since(began).Seconds(),
		cpu:  (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(),
		peak: float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024,
	}, process.Output()
}

// runOnce runs `muster run`, with NATS and the services embedded. It returns the cost and the data directory.
func runOnce(b *testing.B, sh *musterlab.Shell, targets int, plan string) (_ cost, data string) {
	data = b.TempDir()
	c, out := measure(b, sh.Command("muster", "run", sh.File(plan), "--data", data, "--id", "run"))
	require.Contains(b, strings.ReplaceAll(out, ",", ""), fmt.Sprintf(" 0 of %d targets lost", targets))
	return c, data
}

// runEmbedded calls runOnce several times. It returns the median cost and the last run's data directory.
func runEmbedded(b *testing.B, times, targets int, plan string) (_ cost, data string) {
	sh, costs := musterlab.NewShell(b), make([]cost, times)
	for i := range costs {
		costs[i], data = runOnce(b, sh, targets, plan)
	}
	return median(costs), data
}

// runBesideReleased runs a plan several times with this version and with the released commit, and returns their median
// costs. The versions take turns, so that a change in the machine's speed affects both.
func runBesideReleased(b *testing.B, times, targets int, plan string) (ours, released cost) {
	var costs [2][]cost
	shells := []*musterlab.Shell{musterlab.NewShell(b), musterlab.NewReleasedShell(b)}
	for range times {
		for i, sh := range shells {
			c, _ := runOnce(b, sh, targets, plan)
			costs[i] = append(costs[i], c)
		}
	}
	return median(costs[0]), median(costs[1])
}

// forBothVersions runs a benchmark with this version, and then with the released commit.
func forBothVersions(b *testing.B, run func(*testing.B, newShell)) {
	b.Run("current", func(b *testing.B) { run(b, musterlab.NewShell) })
	b.Run("released", func(b *testing.B) { run(b, musterlab.NewReleasedShell) })
}

type newShell func(t testing.TB, env ...string) *musterlab.Shell

// atMost reports a figure, and fails the benchmark if the figure is above its target. It is for CPU time and memory. Wall
// times are only reported, because they depend on the disk and on the machine's load.
func atMost(b *testing.B, figure, target float64, unit string) {
	b.ReportMetric(figure, unit)
	if figure > target {
		b.Errorf("%.4g %s, but the target is at most %.4g", figure, unit, target)
	}
}

func median(costs []cost) cost {
	var walls, cpus, peaks []float64
	for _, c := range costs {
		walls, cpus, peaks = append(walls, c.wall), append(cpus, c.cpu), append(peaks, c.peak)
	}
	return cost{percentile(walls, 50), percentile(cpus, 50), percentile(peaks, 50)}
}

func mean(a, b cost) cost {
	return cost{(a.wall + b.wall) / 2, (a.cpu + b.cpu) / 2, (a.peak + b.peak) / 2}
}

func percentile[T cmp.Ordered](values []T, p int) T {
	return slices.Sorted(slices.Values(values))[len(values)*p/100]
}

// cpuTime returns the CPU time that a running process has used.
func cpuTime(b *testing.B, p *labtest.Process) (sum time.Duration) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
	require.NoError(b, err)
	_, afterName, _ := strings.Cut(string(stat), ") ")
	for _, field := range strings.Fields(afterName)[11:13] { // utime and stime, in hundredths of a second
		ticks, err := strconv.Atoi(field)
		require.NoError(b, err)
		sum += time.Duration(ticks) * 10 * time.Millisecond
	}
	return sum
}

// operator is a connection to a site's bus.
type operator struct {
	*client.Client
	js jetstream.JetStream
}

func connect(b *testing.B, url string, options ...nats.Option) operator {
	conn, err := bus.Connect(url, "benchmark", options...)
	require.NoError(b, err)
	b.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(b, err)
	return operator{client.New(conn), js}
}

func (o operator) start(b *testing.B, id, plan string) {
	_, err := o.Start(b.Context(), api.StartRequest{ID: id, Plan: client.Plan([]byte(plan))})
	require.NoError(b, err)
}

// await waits until the log has the given number of messages that match subjects.
func (o operator) await(b *testing.B, subjects string, messages int) {
	seen := 0
	query := store.Query{Stream: api.StreamLog, Subjects: subjects}
	require.NoError(b, store.Follow(deadline(b), o.js, query, func(store.Message) error {
		seen++
		if seen == messages {
			return store.ErrEnough
		}
		return nil
	}))
}

// deadline returns a context with a five-minute timeout, so that a benchmark cannot hang.
func deadline(b *testing.B) context.Context {
	ctx, cancel := context.WithTimeout(b.Context(), 5*time.Minute)
	b.Cleanup(cancel)
	return ctx
}
