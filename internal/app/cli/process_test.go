package cli_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/cli"
)

// asMuster is the first argument with which the test executable behaves as muster does.
const asMuster = "as-muster"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == asMuster {
		os.Exit(cli.Main(os.Args[2:]))
	}
	m.Run()
}

// process returns muster as a process of its own.
func (u *user) process(args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(u.t, err)
	cmd := exec.CommandContext(u.t.Context(), self, append([]string{asMuster}, args...)...)
	for name, value := range u.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

func TestAClosedPipeChangesNeitherTheRunNorItsReportsNorTheExitCode(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.doorPlan(newDoor(t, false), "100ms")
	for _, format := range []string{"--json=false", "--json"} {
		reader, writer, err := os.Pipe()
		require.NoError(t, err)
		require.NoError(t, reader.Close())
		junit := u.file("")
		cmd := u.process("run", plan, "--junit", junit, format)
		cmd.Stdout, cmd.Stderr = writer, writer
		assert.EqualError(t, cmd.Run(), "exit status 3", format)
		require.NoError(t, writer.Close())
		text, err := os.ReadFile(junit)
		require.NoError(t, err)
		assert.Contains(t, string(text), "degraded after")
	}
}

// Each kill comes up to 30 ms after a file has appeared that marks a step in the making of the new store.
func TestAKilledRetryLeavesNoForkAndNoDeadEnd(t *testing.T) {
	t.Parallel()
	before, b := newUser(t), newDoor(t, false)
	before.exits(3, "run", before.doorPlan(b, "100ms"), "--id", "first")
	b.open.Store(true)
	random := rand.New(rand.NewPCG(1, 1))
	for i, step := range []string{"lock", "draft.json", "jetstream", "address", "line.json", "store.json"} {
		for _, delay := range []time.Duration{0, time.Duration(random.Int64N(int64(30 * time.Millisecond)))} {
			t.Run(fmt.Sprint(step, "+", delay), func(t *testing.T) {
				u := newUser(t)
				require.NoError(t, os.CopyFS(u.env["MUSTER_DATA"], os.DirFS(before.env["MUSTER_DATA"])))
				cmd, ended := u.process("retry", "first", "--id", "killed"), make(chan error, 1)
				require.NoError(t, cmd.Start())
				go func() { ended <- cmd.Wait() }()
				require.Eventually(t, func() bool {
					_, err := os.Stat(filepath.Join(u.store("killed"), step))
					return err == nil || len(ended) > 0
				}, time.Minute, 200*time.Microsecond)
				time.AfterFunc(delay, func() { _ = cmd.Process.Kill() })
				<-ended

				again := []string{"retry", "first"}
				if i%2 == 0 {
					again = append(again, "--id", "killed")
				}
				u.exits(0, again...)
				runs := u.runs()
				require.Len(t, runs, 2)
				assert.Equal(t, runs[0].Run, runs[1].RetriedBy)
				copies, err := filepath.Glob(filepath.Join(u.store("*"), "jetstream"))
				require.NoError(t, err)
				assert.Len(t, copies, 2)
			})
		}
	}
}
