package chaos_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/internal/app/builtin"
	"github.com/muster-fleet/muster/services"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/worker"
)

// skewVariable makes the test's executable a worker whose clock is off. It reads "maas-watcher 7m".
const skewVariable = "SKEWED_WORKER"

// skewable are the workers whose clocks the chaos tests set wrong.
var skewable = []string{"kvm-provisioner", "maas-watcher", "salt-bridge"}

// skewed returns the command for a worker whose clock is ahead by so much.
func skewed(t *testing.T, sh *musterlab.Shell, service string, skew time.Duration) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Env = sh.With(skewVariable + "=" + service + " " + skew.String()).Env
	return cmd
}

// serveSkewed runs the real service and exits, if this process was started by skewed.
func serveSkewed() {
	service, text, found := strings.Cut(os.Getenv(skewVariable), " ")
	if !found {
		return
	}
	skew, _ := time.ParseDuration(text) // skewed wrote it
	declared, _ := services.Catalog().Worker(service)
	worker.Main(declared, func(ctx context.Context, w worker.Config) error {
		w.Clock = skewedClock{clockwork.NewRealClock(), skew}
		return builtin.Workers()[service].Serve(ctx, w)
	}, services.Catalog()...)
}

type skewedClock struct {
	clockwork.Clock
	skew time.Duration
}

func (c skewedClock) Now() time.Time                  { return time.Now().Add(c.skew) }
func (c skewedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }
func (c skewedClock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }
