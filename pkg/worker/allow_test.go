package worker_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/worker"
)

var source = action.SourceSpec[string]{Name: "things", Service: service}

func TestWhatIsNotAllowedFailsAtOnce(t *testing.T) {
	b := bustest.Start(t)
	cfg := withSecrets(t, b, map[string]string{"mine": "my own", "theirs": "not for plans"})
	require.NoError(t, os.MkdirAll(filepath.Join(cfg.Secrets, "deep", "er"), 0o700))
	require.NoError(t, os.Symlink("../theirs", filepath.Join(cfg.Secrets, "deep", "mine")))
	require.NoError(t, os.Symlink("deep/er", filepath.Join(cfg.Secrets, "link")))
	cfg.Allow = func(kind, name string) error {
		if name == wait.Name || filepath.Clean(name) == "mine" {
			return nil
		}
		return errors.New("no " + kind + " " + name)
	}
	w := worker.New(cfg, service)
	act := func(_ context.Context, task *worker.Task, p params) error {
		if task.Target == "far" {
			return fmt.Errorf("dial: %w", w.Allow("networks", "192.0.2.1"))
		}
		assert.Equal(t, "my own", p.A)
		return nil
	}
	worker.Handle(w, wait, time.Second, act)
	worker.Handle(w, change, time.Second, act)
	worker.Supply(w, source, func(context.Context, string) ([]api.Found, error) { return nil, nil })
	b.Go(w.Run)

	with := func(kind, name string) bustest.Try {
		return bustest.Try{Action: wait.Action(), Target: "a", With: object{"a": object{kind: name}}}
	}
	for message, try := range map[string]bustest.Try{
		"tester: no actions test.change":      {Action: change.Action(), Target: "a"},
		"tester: no secrets theirs":           with("secret", "theirs"),
		"tester: no model cfg:bmc":            with("model", "cfg:bmc"),
		"dial: tester: no networks 192.0.2.1": {Action: wait.Action(), Target: "far"},
	} {
		for _, try.Check = range []bool{false, true} {
			assert.Equal(t, result(api.Failed, api.ReasonInvalid, message), b.Do(try))
		}
	}
	for _, name := range []string{"mine", "link/../mine"} {
		assert.Equal(t, api.Succeeded, b.Do(with("secret", name)).Status)
	}

	_, err := b.Find(source.Source(), "all")
	require.ErrorIs(t, err, allow.ErrRefused)
	require.EqualError(t, err, "tester: no actions source.things")
	vet := func(secrets ...string) error {
		question := task.AllowQuestion{"secrets": secrets}
		_, err := bus.Request[struct{}](t.Context(), b.Conn, task.AllowSubject(service.Name), question)
		return err
	}
	require.Eventually(t, func() bool { return vet("mine") == nil }, time.Minute, time.Millisecond)
	assert.EqualError(t, vet("a", "mine", "b", "c", "d", "e"),
		"tester: no secrets a\ntester: no secrets b\ntester: no secrets c\nand 2 more")
}
