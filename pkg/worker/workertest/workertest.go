// Package workertest tests a worker without the rest of muster. It starts a real NATS server in the test's process, and
// gives the worker tries as the coordinator would. The clock is simulated, so a timeout of an hour passes in moments.
package workertest

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Config is what the worker would get from muster.yaml. All of it is optional.
type Config struct {
	// Settings holds the worker's settings by key, such as "dns.server".
	Settings action.Values
	// Secrets holds the value of each {secret: NAME} by name.
	Secrets map[string]string
}

// Worker is a running worker. It stops when its test ends.
type Worker struct {
	bus  *bustest.Bus
	run  func(context.Context) error
	stop func()
}

// Start starts a worker. The test fails if serve returns an error.
func Start(t testing.TB, serve worker.Serve, cfg Config) *Worker {
	t.Helper()
	w := &Worker{bus: bustest.Start(t)}
	own := w.bus.Worker()
	own.Settings, own.Secrets = cfg.Settings, t.TempDir()
	for name, value := range cfg.Secrets {
		path := filepath.Join(own.Secrets, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(value), 0o600))
	}
	w.run = func(ctx context.Context) error { return serve(ctx, own) }
	w.stop = w.bus.Go(w.run)
	return w
}

// Restart stops the worker and starts it again. The new worker takes over the tries that are open.
func (w *Worker) Restart() {
	w.stop()
	w.stop = w.bus.Go(w.run)
}

// Try describes one try of an action. Only Target is required. The fields are those of worker.Task.
type Try struct {
	Target, Address, Parent string
	// With holds the parameters, as a plan's `with` would.
	With         map[string]any
	Inputs       map[string]any
	Check, Retry bool
	// Timeout defaults to an hour.
	Timeout time.Duration
}

// Do runs a try, and waits for its result.
func (w *Worker) Do(a action.Action, try Try) api.Result { return w.Open(a, try).Result() }

// Open starts a try without waiting for its result. Use it to change the backend or restart the worker during the try.
func (w *Worker) Open(a action.Action, try Try) *OpenTry {
	return &OpenTry{w.bus.Open(bustest.Try{
		Action: a, Target: try.Target, Address: try.Address, Parent: try.Parent, With: try.With, Inputs: try.Inputs,
		Check: try.Check, Retry: try.Retry, Timeout: try.Timeout,
	})}
}

// Find asks the worker for the targets of a source.
func (w *Worker) Find(source action.Source, query any) ([]api.Found, error) {
	return w.bus.Find(source, query)
}

// OpenTry is a try that is under way.
type OpenTry struct{ opened *bustest.Opened }

// Progress waits until the action returns Waiting or Working with a message that contains text. It returns that message.
func (o *OpenTry) Progress(text string) string { return o.opened.Progress(text) }

// Result waits for the try to end.
func (o *OpenTry) Result() api.Result { return o.opened.Result() }
