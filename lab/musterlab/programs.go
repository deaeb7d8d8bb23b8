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

// Build brings bin/ up to date, as `make build` does.
var Build = sync.OnceValues(func() ([]byte, error) {
	cmd := exec.Command("make", "--silent", "build")
	cmd.Dir = labtest.Root()
	return cmd.CombinedOutput()
})

// Shell runs muster's programs with only the variables that it was given.
type Shell struct {
	Env []string
	t   testing.TB
}

// NewShell returns a shell with a home directory of its own.
func NewShell(t testing.TB, env ...string) *Shell {
	t.Helper()
	out, err := Build()
	require.NoError(t, err, "%s", out)
	return &Shell{t: t, Env: append(env, "HOME="+t.TempDir())}
}

// With returns a shell that has more variables, which win over these.
func (s *Shell) With(env ...string) *Shell { return &Shell{t: s.t, Env: slices.Concat(s.Env, env)} }

// Command prepares one of muster's executables, or the nats CLI.
func (s *Shell) Command(program string, args ...string) *exec.Cmd {
	path := filepath.Join(labtest.Root(), "bin", program)
	if !strings.HasPrefix(program, "muster") {
		path = labtest.Program(s.t, program)
	}
	cmd := exec.Command(path, args...)
	cmd.Env = s.Env
	return cmd
}

// Start runs a program until the test ends.
func (s *Shell) Start(program string, args ...string) *labtest.Process {
	return labtest.Start(s.t, s.Command(program, args...))
}

// Ended is what a program left behind.
type Ended struct {
	Code     int
	Out, Err string
}

// Run runs a program to its end.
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

// File saves text, and returns its path.
func (s *Shell) File(text string) string {
	path := filepath.Join(s.t.TempDir(), "plan.yaml")
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Rows returns a report's work by "stage target".
func Rows(report api.Report) map[string]api.Target {
	rows := map[string]api.Target{}
	for _, stage := range report.Stages {
		for _, target := range stage.Targets {
			rows[stage.Name+" "+target.Name] = target
		}
	}
	return rows
}
