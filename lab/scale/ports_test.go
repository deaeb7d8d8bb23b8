package scale_test

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

const playbook = `
- hosts: all
  gather_facts: false
  tasks: [{wait_for: {host: 127.0.0.1, port: "{{ open_port }}"}}]
`

// BenchmarkOpenPorts compares muster with Ansible in waiting for one port for each host. The ports are already open.
// Ansible gets its fastest settings: a local connection, pipelining, no fact gathering and no interpreter discovery.
func BenchmarkOpenPorts(b *testing.B) {
	for _, hosts := range []int{100, 300} {
		b.Run(fmt.Sprint(hosts), func(b *testing.B) {
			plan := "stages: [{name: open, action: port.wait, targets: all}]\ntargets:\n  all:\n"
			inventory := "all:\n  vars: {ansible_connection: local, ansible_python_interpreter: '{{ ansible_playbook_python }}'}\n" +
				"  hosts:\n"
			for i := range hosts {
				port := listen(b)
				plan += fmt.Sprintf("    - {name: h%d, address: 127.0.0.1, with: {open: {port: %d}}}\n", i, port)
				inventory += fmt.Sprintf("    h%d: {open_port: %d}\n", i, port)
			}
			sh := musterlab.NewShell(b)
			for b.Loop() {
				ours, released := runBesideReleased(b, 9, hosts, plan)
				cmd := exec.Command(labtest.Program(b, "ansible-playbook"), "-f", "50", "-i", sh.File(inventory), sh.File(playbook))
				cmd.Env = []string{"HOME=" + b.TempDir(), "PATH=/usr/bin:/bin", "LC_ALL=C.UTF-8", "ANSIBLE_PIPELINING=true"}
				theirs, out := measure(b, cmd)
				require.Equal(b, hosts, strings.Count(out, "ok=1 "))

				b.ReportMetric(ours.wall, "muster-s")
				b.ReportMetric(ours.peak, "muster-MiB")
				b.ReportMetric(released.wall, "released-s")
				b.ReportMetric(released.peak, "released-MiB")
				b.ReportMetric(theirs.wall, "ansible-s")
				b.ReportMetric(theirs.wall/ours.wall, "times-faster")
				b.ReportMetric(theirs.cpu/ours.cpu, "times-less-cpu")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// listen opens a port, but never accepts connections. The few that arrive wait in the kernel's backlog.
func listen(b *testing.B) int {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	b.Cleanup(func() { l.Close() })
	return l.Addr().(*net.TCPAddr).Port
}
