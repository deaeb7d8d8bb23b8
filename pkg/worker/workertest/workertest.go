// Package workertest tests a worker without the rest of muster. It starts a real NATS server in the test's process, and
// gives the worker tries as the coordinator would. The clock is simulated, so a timeout of an hour passes in moments.
package workertest

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/plan"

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
	// Files holds the content of each {file: PATH} by path.
	Files map[string]string
}

// Worker is a running worker. It stops when its test ends.
type Worker struct {
	t        testing.TB
	declared action.Worker
	files    map[string]string
	bus      *bustest.Bus
	run      func(context.Context) error
	stop     func()
}

// Start starts a worker. declared and serve are the values that the worker's main function passes to worker.Main. The
// test fails if the declaration or the settings are not valid, or if serve returns an error.
func Start(t testing.TB, declared action.Worker, serve worker.Serve, cfg Config) *Worker {
	t.Helper()
	_, err := declared.Manifest()
	require.NoError(t, err)
	for _, setting := range declared.Settings {
		require.False(t, setting.Required && cfg.Settings[setting.Key] == "", "the setting %s is required", setting.Key)
	}
	w := &Worker{t: t, declared: declared, files: cfg.Files, bus: bustest.Start(t)}
	own := w.bus.Worker()
	own.Declaration, own.Backend, own.Settings, own.Secrets = &declared, task.DefaultBackend, cfg.Settings, t.TempDir()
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
	// With holds the parameters, as a plan's `with` would. The test fails if muster would refuse such a plan.
	With                map[string]any
	Inputs              map[string]any
	Check, Retry, NoLog bool
	// Timeout defaults to an hour.
	Timeout time.Duration
}

// Do runs a try, and waits for its result.
func (w *Worker) Do(a action.Action, try Try) api.Result { return w.Open(a, try).Result() }

// Open starts a try without waiting for its result. Use it to change the backend or restart the worker during the try.
func (w *Worker) Open(a action.Action, try Try) *OpenTry {
	return &OpenTry{w.bus.Open(bustest.Try{
		Action: a, Target: try.Target, Address: try.Address, Parent: try.Parent, With: w.params(a, try), Inputs: try.Inputs,
		Check: try.Check, Retry: try.Retry, NoLog: try.NoLog, Timeout: try.Timeout,
	})}
}

// params passes a try's parameters through the plan parser, and replaces each {file: PATH} with its content from
// Config.Files.
func (w *Worker) params(a action.Action, try Try) (with map[string]any) {
	w.t.Helper()
	target := map[string]any{"name": try.Target, "parent": try.Parent}
	stage := map[string]any{"name": "stage", "action": a.Name, "targets": "all", "with": try.With}
	text, err := json.Marshal(map[string]any{"targets": map[string]any{"all": []any{target}}, "stages": []any{stage}})
	require.NoError(w.t, err)
	document, err := plan.Read("the try", text)
	require.NoError(w.t, err)
	attached := &api.Attachments{Files: map[string]string{}}
	for path := range w.files {
		attached.Files[path] = path // in place of a hash
	}
	p, err := document.Build(plan.Inputs{Catalog: action.Catalog{w.declared}, Attached: attached})
	require.NoError(w.t, err)
	require.Empty(w.t, p.Unread, "the parameters name files that are missing from Config.Files")

	with = map[string]any{}
	for key, raw := range p.Params(0, 0) {
		with[key] = raw
		var upload map[string]string
		if json.Unmarshal(raw, &upload) == nil && upload[action.UploadKey] != "" {
			with[key] = w.files[upload[action.UploadKey]]
		}
	}
	return with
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

// Text returns the output text that the worker has stored for the try so far, as `muster logs` would print it. After
// Result, that is all of the text.
func (o *OpenTry) Text() string { return o.opened.Text() }
