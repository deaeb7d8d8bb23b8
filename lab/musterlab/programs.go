// Package musterlab runs muster's own executables and real NATS servers, each in a process of its own.
package musterlab

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/pkg/api"
)

// Build runs `make build` to bring bin/ up to date, and returns make's output. Only the first call runs make.
var Build = sync.OnceValues(func() ([]byte, error) {
	cmd := exec.Command("make", "--silent", "build")
	cmd.Dir = labtest.Root()
	return cmd.CombinedOutput()
})

// Shell runs muster's programs. They get only the environment variables in Env, and none of the test's.
type Shell struct {
	Env []string
	t   testing.TB
	bin string // the directory of muster's programs
}

// NewShell builds muster, and returns a shell with the given environment variables and an empty home directory.
func NewShell(t testing.TB, env ...string) *Shell {
	t.Helper()
	out, err := Build()
	require.NoError(t, err, "%s", out)
	return &Shell{t: t, bin: filepath.Join(labtest.Root(), "bin"), Env: append(env, "HOME="+t.TempDir())}
}

// With returns a copy of the shell with more environment variables. They override existing variables of the same name.
func (s *Shell) With(env ...string) *Shell {
	return &Shell{t: s.t, bin: s.bin, Env: slices.Concat(s.Env, env)}
}

// Command returns a command without starting it. A program whose name starts with "muster" is taken from bin/. Any
// other program, such as the nats CLI, is found by labtest.Program.
func (s *Shell) Command(program string, args ...string) *exec.Cmd {
	path := filepath.Join(s.bin, program)
	if !strings.HasPrefix(program, "muster") {
		path = labtest.Program(s.t, program)
	}
	cmd := exec.Command(path, args...)
	cmd.Env = s.Env
	return cmd
}

// Start starts a program in the background. The program is killed when the test ends.
func (s *Shell) Start(program string, args ...string) *labtest.Process {
	return labtest.Start(s.t, s.Command(program, args...))
}

// Ended is the exit code, standard output and standard error of a program that has exited.
type Ended struct {
	Code     int
	Out, Err string
}

// Run runs a program and waits for it to exit. A program that hangs is killed, and fails the test.
func (s *Shell) Run(program string, args ...string) Ended {
	var stdout, stderr bytes.Buffer
	cmd := s.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	code := labtest.Start(s.t, cmd).Wait()
	return Ended{code, stdout.String(), stderr.String()}
}

// Report runs muster with --json, and returns the report and the exit code.
func (s *Shell) Report(args ...string) (report api.Report, code int) {
	s.t.Helper()
	ended := s.Run("muster", append(args, "--json")...)
	require.NoError(s.t, json.Unmarshal([]byte(ended.Out), &report), ended.Err)
	return report, ended.Code
}

// File writes text to a file named plan.yaml in a new temporary directory, and returns the file's path.
func (s *Shell) File(text string) string {
	path := filepath.Join(s.t.TempDir(), "plan.yaml")
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Rows returns each target's result in each stage of a report. The key is "STAGE TARGET", such as "deploy kvm01".
func Rows(report api.Report) map[string]api.Target {
	rows := map[string]api.Target{}
	for _, stage := range report.Stages {
		for _, target := range stage.Targets {
			rows[stage.Name+" "+target.Name] = target
		}
	}
	return rows
}
