package worker_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// filler returns a string for which the JSON {"v":"STRING"} is exactly size bytes long.
func filler(size int) string { return strings.Repeat("x", size-len(`{"v":""}`)) }

func TestOutputsReachTheResult(t *testing.T) {
	b := bustest.Start(t)
	serve(b, b.Worker(), func(_ context.Context, task *worker.Task, _ params) error {
		looks := worker.Memory[int](task)
		*looks++
		task.Output("looks", *looks)
		if *looks == 1 {
			task.Output("disk", struct {
				Names []string `json:"names"`
			}{[]string{"sda"}})
			return worker.Working("probing")
		}
		if task.Target == "broken" {
			return worker.Fail("bad_disk", "sda is gone")
		}
		return nil
	})
	for target, want := range map[string]api.Result{
		"up": result(api.Succeeded, "", ""), "broken": result(api.Failed, "bad_disk", "sda is gone"),
	} {
		want.Outputs = object{"looks": 2.0, "disk": object{"names": []any{"sda"}}}
		assert.Equal(t, want, b.Do(bustest.Try{Action: change.Action(), Target: target}))
	}
}

func TestSecretsInOutputsAreMasked(t *testing.T) {
	b := bustest.Start(t)
	cfg := withSecrets(t, b, map[string]string{"bmc": "calvin"})
	serve(b, cfg, func(_ context.Context, task *worker.Task, p params) error {
		task.Conceal("123456")
		task.Output("url", fmt.Sprintf("ipmi://root:%s@bmc1", p.A))
		task.Output("nested", map[string][]any{"calvin": {p.A, 123456, 7}})
		return nil
	})
	got := b.Do(bustest.Try{Action: change.Action(), Target: "a", With: object{"a": object{"secret": "bmc"}}})
	assert.Equal(t, object{"url": "ipmi://root:***@bmc1", "nested": object{"***": []any{"***", "***", 7.0}}}, got.Outputs)
}

func TestOutputsThatCannotBeReportedFailASuccess(t *testing.T) {
	b := bustest.Start(t)
	values := object{
		"fits": filler(api.MaxOutputs), "large": filler(api.MaxOutputs + 1), "channel": make(chan int), "panics": unwritable{},
	}
	cfg := b.Worker()
	cfg.Log = zerolog.Nop()
	serve(b, cfg, func(_ context.Context, task *worker.Task, p params) error {
		task.Output("v", values[task.Target])
		if p.A == "fail" {
			return worker.Fail("bad_disk", "sda is gone")
		}
		return task.Change("power", "on", func() error { return nil })
	})
	do := func(target string, with object) api.Result {
		return b.Do(bustest.Try{Action: change.Action(), Target: target, With: with})
	}
	for target, message := range map[string]string{
		"large":   "the action's outputs take 4097 bytes, and the limit is 4096",
		"channel": "the action's outputs cannot be encoded as JSON: json: unsupported type: chan int",
	} {
		assert.Equal(t, changed(result(api.Failed, api.ReasonWorkerFault, message)), do(target, nil))
		assert.Equal(t, result(api.Failed, "bad_disk", "sda is gone"), do(target, object{"a": "fail"}), "the first cause stays")
	}

	got := do("panics", nil)
	assert.Equal(t, []any{api.Failed, api.ReasonWorkerFault}, []any{got.Status, got.Reason})
	assert.Contains(t, got.Message, "panic: cannot be written")

	got = do("fits", nil)
	assert.Equal(t, []any{api.Succeeded, object{"v": values["fits"]}}, []any{got.Status, got.Outputs})
}

func TestAResultWithOutputsGetsThroughASmallMessageLimit(t *testing.T) {
	b := bustest.Start(t)
	events, err := b.JS.Stream(t.Context(), api.StreamEvents)
	require.NoError(t, err)
	settings := events.CachedInfo().Config
	settings.MaxMsgSize = 1500
	_, err = b.JS.UpdateStream(t.Context(), settings)
	require.NoError(t, err)
	serve(b, b.Worker(), func(_ context.Context, task *worker.Task, _ params) error {
		if task.Target == "small" {
			task.Output("v", "00:ff")
			task.Record("log", strings.Repeat("x", 2000))
			return nil
		}
		task.Output("v", filler(2000))
		if task.Target == "broken" {
			return worker.Fail("bad_disk", "sda is gone")
		}
		return nil
	})
	for target, want := range map[string]api.Result{
		"small":  {Status: api.Succeeded, Changed: true, Outputs: object{"v": "00:ff"}},
		"broken": result(api.Failed, "bad_disk", "sda is gone"),
		"large": result(api.Failed, api.ReasonWorkerFault,
			"the action's outputs do not fit in a message; raise max_msg_size of the stream MUSTER_EVENTS"),
	} {
		assert.Equal(t, want, b.Do(bustest.Try{Action: change.Action(), Target: target}))
	}
}

func TestOnTryCanFailATry(t *testing.T) {
	b := bustest.Start(t)
	var looks atomic.Int32
	cfg := b.Worker()
	cfg.OnTry = func(task *worker.Task) error {
		if task.Target == "broken" {
			return worker.Fail("simulated", "%s is down", task.Target)
		}
		return nil
	}
	serve(b, cfg, func(context.Context, *worker.Task, params) error {
		looks.Add(1)
		return nil
	})
	got := b.Do(bustest.Try{Action: change.Action(), Target: "broken"})
	assert.Equal(t, result(api.Failed, "simulated", "broken is down"), got)
	assert.Zero(t, looks.Load())
	assert.Equal(t, api.Succeeded, b.Do(bustest.Try{Action: change.Action(), Target: "up"}).Status)
}
