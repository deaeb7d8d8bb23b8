package worker_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/worker"
)

func TestNoWayOutOfAWorkerCarriesASecret(t *testing.T) {
	const echo, clean = "login the-api-key, bmc calvin", "login ***, bmc ***"
	b := bustest.Start(t)
	cfg := withSecrets(t, b, map[string]string{"bmc": "calvin", "pin": "root"})
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	cfg.Log = zerolog.New(log).Level(zerolog.WarnLevel)
	w := worker.New(cfg, service)
	w.Conceal("the-api-key")
	worker.Handle(w, change, time.Second, func(_ context.Context, task *worker.Task, _ params) error {
		task.Log.Warn().Err(errors.New(echo)).Int("n", 1).Msg("as root")
		task.Log.Info().Msg("below the level")
		return worker.Fail("refused", echo+" as root")
	})
	worker.Supply(w, source, func(context.Context, string) ([]api.Found, error) { return nil, errors.New(echo) })
	w.Doctor(func(context.Context) (string, error) { return "", errors.New(echo) })
	b.Go(w.Run)

	try := bustest.Try{Action: change.Action(), Target: "a"}
	try.With = object{"a": object{"secret": "bmc"}, "b": object{"secret": "pin"}}
	assert.Equal(t, clean+" as ***", b.Do(try).Message)
	try.With = nil
	assert.Equal(t, clean+" as root", b.Do(try).Message, "only what is long enough outlasts its try")
	w.Publish("seen", "a", api.Fact{Message: echo})
	assert.Equal(t, clean, b.Fact(service.Noun, "seen", "a").Message)
	_, err = b.Find(source.Source(), "all")
	require.EqualError(t, err, clean)
	require.Eventually(t, func() bool {
		finding, err := bus.Request[api.Finding](t.Context(), b.Conn, api.DoctorSubject(service.Name), nil)
		return err == nil && assert.Equal(t, clean, finding.Message)
	}, time.Minute, time.Millisecond)
	w.Log().Error().Strs("said", []string{echo}).Msg(echo)

	logged, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	assert.Regexp(t, `(?m)^\{"level":"warn","service":"tester","error":"login \*\*\*, bmc \*\*\*","n":1,`+
		`"run":"\w+","stage":"stage","target":"a","message":"as \*\*\*"\}$`, string(logged))
	assert.Contains(t, string(logged), `{"level":"error","service":"tester","said":["`+clean+`"],"message":"`+clean+`"}`)
	assert.NotContains(t, string(logged), "below the level")
}
