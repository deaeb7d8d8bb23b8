package chaos_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

// restartedBy runs the health probes from deploy/ on a server's host, using BusyBox as the NATS image does. It returns
// the supervisors (Compose, Kubernetes) that would restart the server.
func restartedBy(t *testing.T, node *musterlab.Node) (supervisors []string) {
	var compose struct {
		NATS struct{ Healthcheck struct{ Test []string } } `yaml:"x-nats"`
	}
	var set struct {
		Spec struct {
			Template struct {
				Spec struct {
					Containers []struct {
						Probe struct{ Exec struct{ Command []string } } `yaml:"livenessProbe"`
					}
				}
			}
		}
	}
	readDocument(t, "compose/compose.yaml", 0, &compose)
	readDocument(t, "kubernetes/nats.yaml", 1, &set)
	probe := func(command []string) (string, error) {
		const tools = `kill() { echo "would stop $1"; }; wget() { busybox wget "$@"; }; nc() { busybox nc "$@"; }; `
		cmd := node.Host.Enter(exec.Command(labtest.Program(t, "busybox"), "sh", "-c", tools+command[len(command)-1]))
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID} // so that PID 1 is the probe itself
		out, err := cmd.Output()
		return string(out), err
	}
	if out, _ := probe(compose.NATS.Healthcheck.Test); strings.Contains(out, "would stop 1") {
		supervisors = append(supervisors, "Compose")
	}
	if _, err := probe(set.Spec.Template.Spec.Containers[0].Probe.Exec.Command); err != nil {
		supervisors = append(supervisors, "Kubernetes")
	}
	return supervisors
}

func readDocument(t *testing.T, file string, index int, into any) {
	text, err := os.ReadFile(filepath.Join(labtest.Root(), "deploy", file))
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal([]byte(strings.Split(string(text), "\n---\n")[index]), into))
}
