package scale_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/sshlab"
)

var (
	fanOutHosts  = flag.Int("fan-out-hosts", 200, "how many hosts BenchmarkSSHFanOut has")
	rollingHosts = flag.Int("rolling-hosts", 40, "how many hosts BenchmarkSSHRolling has")
)

func TestMain(m *testing.M) { os.Exit(labtest.RunIsolated(m)) }

// fleet is one sshd with many addresses, and a shell in which muster, pssh and Ansible can log in to it.
type fleet struct {
	*sshlab.Host
	b      *testing.B
	sh     *musterlab.Shell
	config string
}

// startFleet starts a fleet whose sshd offers one key exchange, so that every client does the same arithmetic.
func startFleet(b *testing.B, hosts int) fleet {
	lab := sshlab.New(b)
	host := lab.AddFleet("fleet", hosts)
	host.Configure("KexAlgorithms curve25519-sha256")
	// Ansible gets pipelining and no interpreter discovery. Python may keep its bytecode, for which each benchmark warms up.
	sh := musterlab.NewShell(b, "MUSTER_SSH_CONFIG="+lab.Config, "PATH=/usr/bin:/bin", "LC_ALL=C.UTF-8",
		"PYTHONPYCACHEPREFIX="+b.TempDir(), "ANSIBLE_SSH_COMMON_ARGS=-F "+lab.Config, "ANSIBLE_PIPELINING=true",
		"ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3", "ANSIBLE_TIMEOUT=120")
	return fleet{host, b, sh, lab.Config}
}

// muster runs a plan in which every host must succeed.
func (f fleet) muster(plan string) cost {
	c, out := measure(f.b, f.sh.Command("muster", "run", f.sh.File(plan), "--data", f.b.TempDir()))
	require.Contains(f.b, out, fmt.Sprintf(" 0 of %d targets lost", len(f.Addresses)))
	return c
}

// ansible returns a command for one of Ansible's programs. It shares no connections with an earlier command.
func (f fleet) ansible(program string, args ...string) *exec.Cmd {
	sockets, err := os.MkdirTemp("", "ansible") // b.TempDir can be too long for a socket's path
	require.NoError(f.b, err)
	f.b.Cleanup(func() { _ = os.RemoveAll(sockets) })
	return f.sh.With("ANSIBLE_SSH_CONTROL_PATH_DIR="+sockets).Command(program, args...)
}

// BenchmarkSSHFanOut compares the CPU time that muster, pssh and Ansible use to run `echo pong` on every host.
func BenchmarkSSHFanOut(b *testing.B) {
	f := startFleet(b, *fanOutHosts)
	plan := fmt.Sprintf(`targets: {all: [%s]}
stages: [{name: echo, action: ssh.run, targets: all, concurrency: 50, with: {command: [echo, pong]}}]`,
		strings.Join(f.Addresses, ", "))
	answered := func(hosts []string, cmd *exec.Cmd) cost {
		c, out := measure(b, cmd)
		require.Len(b, regexp.MustCompile(`(?m)^pong$`).FindAllString(out, -1), len(hosts))
		return c
	}
	pssh := func(hosts []string) cost {
		return answered(hosts, f.sh.Command("parallel-ssh",
			"-H", strings.Join(hosts, " "), "-p", "50", "-t", "0", "-i", "-x", "-F "+f.config, "echo pong"))
	}
	ansible := func(hosts []string) cost {
		return answered(hosts, f.ansible("ansible",
			"all", "-i", strings.Join(hosts, ",")+",", "-f", "50", "-m", "command", "-a", "echo pong"))
	}
	pssh(f.Addresses[:1])
	ansible(f.Addresses[:1])

	for b.Loop() {
		var musterCPU, musterWall, musterPeak, psshCPU, psshWall []float64
		for range 3 {
			ours, theirs := f.muster(plan), pssh(f.Addresses)
			musterCPU, musterWall = append(musterCPU, ours.cpu), append(musterWall, ours.wall)
			psshCPU, psshWall = append(psshCPU, theirs.cpu), append(psshWall, theirs.wall)
			musterPeak = append(musterPeak, ours.peak)
		}
		ours, theirs := percentile(musterCPU, 50), ansible(f.Addresses)

		b.ReportMetric(ours, "muster-cpu-s")
		b.ReportMetric(percentile(musterWall, 50), "muster-s")
		b.ReportMetric(slices.Max(musterPeak), "muster-MiB")
		b.ReportMetric(percentile(psshCPU, 50), "pssh-cpu-s")
		b.ReportMetric(percentile(psshWall, 50), "pssh-s")
		b.ReportMetric(theirs.cpu, "ansible-cpu-s")
		b.ReportMetric(theirs.wall, "ansible-s")
		b.ReportMetric(ours/percentile(psshCPU, 50), "of-pssh-cpu")
		b.ReportMetric(ours/theirs.cpu, "of-ansible-cpu")

		f.Configure("KexAlgorithms ^sntrup761x25519-sha512@openssh.com") // as in a stock sshd
		stock := ansible(f.Addresses)
		b.ReportMetric(stock.cpu, "stock-ansible-cpu-s")
		b.ReportMetric(ours/stock.cpu, "of-stock-ansible-cpu")
	}
	b.ReportMetric(0, "ns/op")
}

const rollingPlan = `
stages:
  - name: roll
    targets: all
    max_unavailable: 5
    stages: [{name: s1, action: ssh.run}, {name: s2, action: ssh.run}, {name: s3, action: ssh.run}]
targets:
  all:
`

const rollingPlaybook = `
- hosts: all
  gather_facts: false
  serial: 5
  tasks: [{command: "sleep {{ s1 }}"}, {command: "sleep {{ s2 }}"}, {command: "sleep {{ s3 }}"}]
`

// BenchmarkSSHRolling compares the time that muster and Ansible take for three steps on each host, five hosts at a time.
func BenchmarkSSHRolling(b *testing.B) {
	f := startFleet(b, *rollingHosts)
	random := rand.New(rand.NewPCG(1, 1))
	plan, inventory := rollingPlan, "all:\n  hosts:\n"
	var lengths [][3]float64
	for _, address := range f.Addresses {
		var seconds [3]float64
		var with, vars []string
		for i := range seconds {
			seconds[i] = 2 * math.Exp(0.35*random.NormFloat64())
			with = append(with, fmt.Sprintf("s%d: {command: [sleep, '%.3f']}", i+1, seconds[i]))
			vars = append(vars, fmt.Sprintf("s%d: '%.3f'", i+1, seconds[i]))
		}
		lengths = append(lengths, seconds)
		plan += fmt.Sprintf("    - {name: %s, with: {%s}}\n", address, strings.Join(with, ", "))
		inventory += fmt.Sprintf("    %s: {%s}\n", address, strings.Join(vars, ", "))
	}
	playbook := f.sh.File(rollingPlaybook)
	measure(b, f.ansible("ansible-playbook", "-i", f.Address+",", "-e", "s1=0 s2=0 s3=0", playbook))

	for b.Loop() {
		ours := f.muster(plan)
		theirs, out := measure(b, f.ansible("ansible-playbook", "-i", f.sh.File(inventory), playbook))
		require.Equal(b, len(f.Addresses), strings.Count(out, "ok=3 "))
		window, lockStep := idealTimes(lengths, 5)
		require.Greater(b, ours.wall, window, "muster had more than five hosts at work")

		b.ReportMetric(ours.wall, "muster-s")
		b.ReportMetric(window, "ideal-window-s")
		b.ReportMetric(theirs.wall, "ansible-s")
		b.ReportMetric(lockStep, "ideal-lock-step-s")
		b.ReportMetric(ours.wall/theirs.wall, "of-ansible-time")
	}
	b.ReportMetric(0, "ns/op")
}

// idealTimes returns how long the hosts' steps would take with no overhead. In a window, the next host starts when any host
// has finished. In lock-step, each step waits for the slowest host of its batch.
func idealTimes(hosts [][3]float64, atOnce int) (window, lockStep float64) {
	freeAt := make([]float64, atOnce)
	for batch := range slices.Chunk(hosts, atOnce) {
		var slowest [3]float64
		for _, steps := range batch {
			slices.Sort(freeAt)
			for i, seconds := range steps {
				freeAt[0] += seconds
				slowest[i] = max(slowest[i], seconds)
			}
		}
		lockStep += slowest[0] + slowest[1] + slowest[2]
	}
	return slices.Max(freeAt), lockStep
}
