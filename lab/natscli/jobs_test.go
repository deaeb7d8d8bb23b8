package natscli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/lab/labtest"
)

// example returns a file from examples/ci. No CI system runs in the lab, so the tests extract the shell commands from
// the example jobs and run them as a CI job would.

func example(t *testing.T, name string) []byte {
	text, err := os.ReadFile(filepath.Join(labtest.Root(), "examples/ci", name))
	require.NoError(t, err)
	return text
}

// job runs a shell command in a directory whose site.yaml fails one of its two hosts. It returns the output and the
// exit code.
func (o *operator) job(line string, env ...string) (string, int) {
	dir := o.t.TempDir()
	const site = `
targets: {all: [a, {name: b, with: {door: {state: started}}}]}
stages: [{name: door, action: port.wait, targets: all, timeout: 1s, with: {host: 127.0.0.1, port: 1, state: stopped}}]`
	require.NoError(o.t, os.WriteFile(filepath.Join(dir, "site.yaml"), []byte(site), 0o600))
	require.NoError(o.t, os.WriteFile(filepath.Join(dir, "run-with-nats.sh"), example(o.t, "run-with-nats.sh"), 0o600))
	cmd := exec.Command("sh", "-c", `PATH=$BIN:$PATH; `+line)
	cmd.Dir, cmd.Env = dir, o.With(env...).With("BIN="+filepath.Join(labtest.Root(), "bin")).Env
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func TestTheExampleJobsFailOnALossAndKeepTheirRunsApart(t *testing.T) {
	o, _ := newOperator(t)
	o.Start("muster-port-prober").Await(t, `"active"`)

	var github struct {
		Jobs map[string]struct{ Steps []struct{ Run string } }
	}
	require.NoError(t, yaml.Unmarshal(example(t, "github-actions.yml"), &github))
	var gitlab map[string]struct {
		Script       []string
		AfterScript  []string `yaml:"after_script"`
		Rules        []struct{ If string }
		AllowFailure any `yaml:"allow_failure"`
	}
	require.NoError(t, yaml.Unmarshal(example(t, "gitlab-ci.yml"), &gitlab))
	assert.Nil(t, gitlab["bring-up"].AllowFailure)
	require.Len(t, gitlab["bring-up"].Rules, 1)
	assert.Contains(t, gitlab["bring-up"].Rules[0].If, `$CI_PIPELINE_SOURCE == "web"`)
	jenkins := regexp.MustCompile(`(?s)MUSTER_RUN = sh\(.*?'(.*?)'.*?sh '(.*?)'`).FindSubmatch(example(t, "Jenkinsfile"))
	require.NotNil(t, jenkins)

	for jobVariable, line := range map[string]string{
		"JOB_NAME":         "MUSTER_RUN=$(" + string(jenkins[1]) + "); " + string(jenkins[2]),
		"GITHUB_JOB":       github.Jobs["bring-up"].Steps[1].Run,
		"CI_JOB_NAME_SLUG": gitlab["bring-up"].Script[0],
	} {
		for i, name := range []string{"east", "west", "east"} {
			out, code := o.job(line, jobVariable+"="+name,
				"BUILD_NUMBER=1", "GITHUB_RUN_ID=1", "CI_PIPELINE_ID=1", "GITHUB_STEP_SUMMARY=summary.md")
			assert.Equal(t, 3, code, out)
			assert.Equal(t, i == 2, regexp.MustCompile(`Nothing was run\.`).MatchString(out), out)
		}
	}

	o.ask("start", start("gitlab-2-east"))
	out, code := o.job(gitlab["bring-up"].AfterScript[0],
		"CI_JOB_STATUS=canceled", "CI_PIPELINE_ID=2", "CI_JOB_NAME_SLUG=east")
	require.Zero(t, code, out)
	assert.Contains(t, o.next("muster.run.gitlab-2-east.finished"), `"status":"cancelled"`)
}
