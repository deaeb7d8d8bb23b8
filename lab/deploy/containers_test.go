package deploy_test

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

// prepared copies the YAML files of deploy/NAME to a new directory, runs the setup commands from
// docs/reference/installing.md there, and returns the directory.
func prepared(t *testing.T, name string) string {
	manual, err := os.ReadFile(filepath.Join(labtest.Root(), "docs/reference/installing.md"))
	require.NoError(t, err)
	_, script, found := strings.Cut(string(manual), "cd deploy/"+name+"\n")
	require.True(t, found)
	script, _, _ = strings.Cut(script, "```")

	dir := t.TempDir()
	files, _ := filepath.Glob(filepath.Join(labtest.Root(), "deploy", name, "*.yaml"))
	run(t, exec.Command("cp", append(files, dir)...))
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir, cmd.Env = dir, musterlab.NewShell(t, "PATH="+filepath.Join(labtest.Root(), "bin")+":/usr/bin:/bin").Env
	run(t, cmd)
	return dir
}

func TestComposeGivesEachServiceItsOwnUserAndFilesThatExist(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(labtest.Program(t, "docker-compose"), "--profile", "*", "config", "--format", "json")
	model := t.TempDir()
	cmd.Dir, cmd.Env = prepared(t, "compose"), []string{"HOME=" + t.TempDir(), "MUSTER_MODEL=" + model}
	var project struct {
		Services map[string]struct {
			Command     []string
			User        string
			ReadOnly    bool     `json:"read_only"`
			CapDrop     []string `json:"cap_drop"`
			Environment map[string]string
			Volumes     []struct{ Source, Target string }
			Ports       []struct {
				HostIP string `json:"host_ip"`
			}
		}
	}
	require.NoError(t, json.Unmarshal([]byte(run(t, cmd)), &project)) // a warning would make the JSON invalid

	assert.ElementsMatch(t, append(services(t), "muster", "nats-0", "nats-1", "nats-2"),
		slices.Collect(maps.Keys(project.Services)))
	for name, s := range project.Services {
		assert.True(t, s.ReadOnly, name)
		assert.Equal(t, []string{"ALL"}, s.CapDrop, name)
		assert.Regexp(t, `^\d+:\d+$`, s.User, name)
		for _, port := range s.Ports {
			assert.Equal(t, "127.0.0.1", port.HostIP, name)
		}
		sources := map[string]string{}
		for _, volume := range s.Volumes {
			_, err := os.Stat(volume.Source)
			assert.NoError(t, err, name)
			sources[volume.Target] = volume.Source
		}
		if strings.HasPrefix(name, "nats-") {
			checkNATS(t, sources["/etc/nats"], s.Command)
			continue
		}
		user := "operator"
		if name != "muster" {
			user = name
			assert.Equal(t, []string{"muster-" + name}, s.Command)
		}
		assert.Regexp(t, "^tls://"+user+":[^,]*@nats-0:", s.Environment["NATS_URL"])
		assert.Equal(t, filepath.Join(cmd.Dir, "cluster/ca.pem"), sources[s.Environment["NATS_CA"]], name)
	}
}

// checkNATS runs a container's nats-server command with -t, which only validates the configuration.
func checkNATS(t *testing.T, dir string, command []string) {
	cmd := exec.Command(labtest.Program(t, command[0]), append(command[1:], "-t")...)
	cmd.Dir = dir
	run(t, cmd)
}

func TestTheAPIServerAcceptsTheManifestsAsRestricted(t *testing.T) {
	t.Parallel()
	dir := prepared(t, "kubernetes")
	config := kubelab.Start(t).Kubeconfig(t, "admin", "system:masters", "muster", time.Hour)
	kubectl := func(args ...string) *exec.Cmd {
		cmd := exec.Command(labtest.Program(t, "kubectl"), append(args, "--warnings-as-errors")...)
		cmd.Dir, cmd.Env = dir, []string{"KUBECONFIG=" + config, "HOME=" + dir}
		return cmd
	}
	run(t, kubectl("apply", "--filename", "namespace.yaml"))
	out, err := kubectl("create", "deployment", "plain", "--image", "muster", "--dry-run=server").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), `would violate PodSecurity "restricted`)

	var list struct{ Items []json.RawMessage }
	applied := run(t, kubectl("apply", "--kustomize", ".", "--dry-run=server", "--output", "json"))
	require.NoError(t, json.Unmarshal([]byte(applied), &list))
	secrets, pods := map[string]map[string][]byte{}, map[string]corev1.PodSpec{}
	for _, item := range list.Items {
		var workload appsv1.Deployment // a StatefulSet has its template in the same place
		var secret corev1.Secret
		require.NoError(t, json.Unmarshal(item, &workload))
		switch workload.Kind {
		case "Secret":
			require.NoError(t, json.Unmarshal(item, &secret))
			secrets[secret.Name] = secret.Data
		case "Deployment", "StatefulSet":
			pods[workload.Name] = workload.Spec.Template.Spec
		}
	}

	require.ElementsMatch(t, append(services(t), "nats"), slices.Collect(maps.Keys(pods)))
	for name, pod := range pods {
		require.Len(t, pod.Containers, 1, name)
		c := pod.Containers[0]
		assert.True(t, *c.SecurityContext.ReadOnlyRootFilesystem, name)
		if name == "nats" {
			mounted := t.TempDir()
			for file, data := range secrets[pod.Volumes[0].Secret.SecretName] {
				require.NoError(t, os.WriteFile(filepath.Join(mounted, file), data, 0o600))
			}
			checkNATS(t, mounted, strings.Fields(strings.ReplaceAll(strings.Join(c.Command, " "), "$(POD)", "nats-2")))
			continue
		}
		assert.Equal(t, []string{"muster-" + name}, c.Command)
		assert.Equal(t, "/healthz", c.LivenessProbe.HTTPGet.Path, name)
		assert.Equal(t, "/readyz", c.ReadinessProbe.HTTPGet.Path, name)
		assert.Regexp(t, "^tls://"+name+":[^,]*@nats-0.nats:", string(secrets[c.EnvFrom[0].SecretRef.Name]["NATS_URL"]))
	}
}
