package sshrunner_test

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/testkit/sshtest"
	"github.com/muster-fleet/muster/pkg/action"
	sshrunner "github.com/muster-fleet/muster/services/ssh-runner"
)

type with = map[string]any

const (
	// timeout is that of every try. The clock would take hours of real time to reach it, unless a test moves it there.
	timeout = 1000 * time.Hour
	// held is a script that notes its run, and then waits for the file go. It also ends if its home is removed.
	held = `echo $$ >>runs; while [ ! -e go ] && [ -e runs ]; do sleep 0.02; done; `
)

// fixture is a worker on a real bus, and one host. The clock runs fifty times as fast as real time.
type fixture struct {
	*sshtest.Host
	t       *testing.T
	bus     *bustest.Bus
	clock   *clockwork.FakeClock
	policy  allow.Policy
	secrets string
	stop    func()
}

func start(t *testing.T, configure ...func(*fixture)) *fixture {
	t.Parallel()
	f := &fixture{Host: sshtest.Start(t), t: t, bus: bustest.Start(t), clock: clockwork.NewFakeClock(), secrets: t.TempDir()}
	f.bus.Clock = f.clock
	f.bus.Go(func(ctx context.Context) error {
		ticker := time.NewTicker(20 * time.Millisecond)
		defer ticker.Stop()
		for ctx.Err() == nil {
			<-ticker.C
			f.clock.Advance(time.Second)
		}
		return nil
	})
	for _, change := range configure {
		change(f)
	}
	f.startWorker()
	return f
}

func (f *fixture) startWorker() {
	cfg := f.bus.Worker()
	cfg.Settings, cfg.Secrets, cfg.Allow, cfg.Holder = action.Values{"ssh.config": f.Config}, f.secrets, f.policy.Check, "test"
	f.stop = f.bus.Go(func(ctx context.Context) error { return sshrunner.ServeConfigured(ctx, cfg) })
}

func try[P any](spec action.Spec[P], params with) bustest.Try {
	return bustest.Try{Action: spec.Action(), Target: "web1", With: params, Timeout: timeout}
}

func (f *fixture) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(f.Home, name))
	return string(text)
}

// release lets the script held go on.
func (f *fixture) release() { require.NoError(f.t, os.WriteFile(f.Home+"/go", nil, 0o600)) }

// await waits until a file in the home has a whole line.
func (f *fixture) await(name string) string {
	f.t.Helper()
	isWhole := func() bool { return strings.HasSuffix(f.read(name), "\n") }
	require.Eventually(f.t, isWhole, time.Minute, 5*time.Millisecond, name)
	return strings.TrimSpace(f.read(name))
}

func (f *fixture) runs() int { return strings.Count(f.read("runs"), "\n") }

// awaitEnd waits until a process has ended.
func (f *fixture) awaitEnd(pid string) {
	f.t.Helper()
	_, err := strconv.Atoi(pid)
	require.NoError(f.t, err)
	require.Eventually(f.t, func() bool {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		return err != nil || strings.Contains(string(stat), ") Z ")
	}, time.Minute, 5*time.Millisecond, "process %s", pid)
}

func (f *fixture) records() []string {
	paths, err := filepath.Glob(f.Home + "/.muster/tries/*")
	require.NoError(f.t, err)
	return paths
}
