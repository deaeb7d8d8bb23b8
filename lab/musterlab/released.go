package musterlab

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/muster-fleet/muster/lab/labtest"
)

// ReleasedCommit is the last released version of muster. lab/install.d/released.sh builds it.
const ReleasedCommit = "05065fd"

// NewReleasedShell is like NewShell, but the shell's muster programs are those of ReleasedCommit.
func NewReleasedShell(t testing.TB, env ...string) *Shell {
	t.Helper()
	bin := filepath.Join(labtest.Tools(), "released-"+ReleasedCommit, "bin")
	if _, err := os.Stat(bin); err != nil {
		labtest.Missing(t, "the build of the released commit "+ReleasedCommit+
			" (lab/install.sh makes it from git's history; in a shallow clone, run `git fetch --unshallow` first)")
	}
	return &Shell{t: t, bin: bin, Env: append(env, "HOME="+t.TempDir())}
}

// StartReleasedCluster starts the three NATS servers that `muster cluster` of ReleasedCommit configures.
func StartReleasedCluster(t testing.TB) *NATS {
	t.Helper()
	return startNATS(t, nil, 3, true)
}
