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

// skewVariable is the environment variable that makes the test executable run as a worker with a wrong clock. Its value
// is a service and an offset, such as "maas-watcher 7m".
const skewVariable = "SKEWED_WORKER"

// skewable are the workers whose clocks the chaos tests set wrong.
var skewable = []string{"kvm-provisioner", "maas-watcher", "salt-bridge"}

// skewed returns the command that runs a worker with its clock ahead by skew.
func skewed(t *testing.T, sh *musterlab.Shell, service string, skew time.Duration) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Env = sh.With(skewVariable + "=" + service + " " + skew.String()).Env
	return cmd
}

// serveSkewed runs the real worker and exits, if skewVariable is set. Otherwise it does nothing.
func serveSkewed() {
	service, text, found := strings.Cut(os.Getenv(skewVariable), " ")
	if !found {
		return
	}
	skew, _ := time.ParseDuration(text) // skewed formatted this duration, so it is valid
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
