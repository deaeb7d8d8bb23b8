package manual_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/manual"
	"github.com/muster-fleet/muster/lab/sshlab"
)

func TestMain(m *testing.M) { os.Exit(labtest.RunIsolated(m)) }

func TestTheREADME(t *testing.T) {
	t.Parallel()
	lab, hosts := sshlab.New(t), []string{"web1", "web2", "web3"}
	for _, name := range hosts {
		lab.AddHost(name)
	}
	reader := manual.Open(t, "README.md")
	reader.Run(fmt.Sprintf("mkdir ~/.ssh && cp %q ~/.ssh/config", lab.Config))

	// These targets take minutes, and one of them runs this test. CI runs them itself.
	reader.Skip("make test")
	ci, err := os.ReadFile(filepath.Join(labtest.Root(), ".ci/run"))
	require.NoError(t, err)
	for _, command := range []string{"make test", "make lint", "make lab"} {
		assert.Contains(t, string(ci), command)
	}

	reader.FollowUntil("bin/muster run reboot.yaml --id")
	for _, name := range hosts {
		assert.Zero(t, lab.Count(name, sshlab.Shutdown), "--check rebooted %s", name)
	}
	reader.Follow()
	for _, name := range hosts {
		assert.Equal(t, 2, lab.Count(name, sshlab.Boot), "the boots of %s", name)
	}
}

func TestTheTutorial(t *testing.T) {
	t.Parallel()
	labtest.RequireIsolation(t) // the tutorial's port is fixed
	reader := manual.Open(t, "docs/tutorial.md")
	reader.Follow()
	assert.Empty(t, reader.Run(`ls -A "$HOME"`), "the tutorial writes only to its own directory")
	assert.Equal(t, "bin\nexamples\n", reader.Run("ls -A"))
}
