package worker_test

import (
	"context"
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/worker"
)

type object = map[string]any

func withSecrets(t *testing.T, b *bustest.Bus, files map[string]string) worker.Config {
	cfg := b.Worker()
	cfg.Secrets = filepath.Join(t.TempDir(), "secrets")
	require.NoError(t, os.Mkdir(cfg.Secrets, 0o700))
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(cfg.Secrets, name), []byte(text), 0o600))
	}
	return cfg
}

func serveModel(b *bustest.Bus) {
	b.Go(func(ctx context.Context) error {
		return bus.Serve(ctx, b.Conn, "model", map[string]bus.Handler{
			api.SubjectModelValue: bus.JSON(func(_ context.Context, request api.ValueRequest) (any, error) {
				if request.Ref != "cfg:bmc" {
					return nil, api.Errorf(api.CodeNotFound, "no such key")
				}
				return api.Value{Value: object{"pin": 123456}}, nil
			}),
		})
	})
}

func TestSecretsAreResolvedAndScrubbed(t *testing.T) {
	const password, script = `hun"ter <2>`, "#!/bin/sh\n  join hunter3\nreboot"
	b := bustest.Start(t)
	cfg := withSecrets(t, b, map[string]string{"password": "\uFEFF" + password + "\r\n", "script": script})
	serve(b, cfg, func(_ context.Context, task *worker.Task, p params) error {
		assert.Equal(t, params{A: []any{password, script}, B: object{"bmc": object{"pin": 123456.0}}}, p)
		inJSON, _ := json.Marshal(password)
		task.Record("set", object{password: []any{"to " + password, 123456, 7}})
		return worker.Fail("refused", "%s %q %s ?p=%s near 'join hunter3'", password, password, inJSON, url.QueryEscape(password))
	})
	try := b.Open(bustest.Try{Action: change.Action(), Target: "a", With: object{
		"a": []any{object{"secret": "password"}, object{"secret": "script"}}, "b": object{"bmc": object{"model": "cfg:bmc"}},
	}})
	try.Progress("look up cfg:bmc in the model") // the try waits while the reclass service is not running
	serveModel(b)
	got := try.Result()
	assert.Equal(t, `*** "***" "***" ?p=*** near '***'`, got.Message)
	assert.Equal(t, object{"set": object{"***": []any{"to ***", "***", 7.0}}}, got.Changes)
}

func TestASecretThatCannotBeHadFailsTheTry(t *testing.T) {
	b := bustest.Start(t)
	cfg := withSecrets(t, b, map[string]string{"empty": "\n", "binary": "\xff\xfe", "../outside": "hunter2"})
	require.NoError(t, os.Symlink("../outside", filepath.Join(cfg.Secrets, "link")))
	serve(b, cfg, func(context.Context, *worker.Task, params) error { return nil })
	serveModel(b)
	for _, c := range [][3]string{
		{"secret", "gone", "no such file"},
		{"secret", "empty", "is empty"},
		{"secret", "binary", "not UTF-8"},
		{"secret", "../outside", "escapes"},
		{"secret", "link", "escapes"},
		{"model", "cfg:gone", "no such key"},
	} {
		got := b.Do(bustest.Try{Action: change.Action(), Target: "a", With: object{"a": object{c[0]: c[1]}}})
		assert.Equal(t, api.ReasonInvalid, got.Reason, c)
		assert.Contains(t, got.Message, c[2])
	}
}

func TestLargeParametersComeFromTheBlobStoreAndLargeOutcomesAreCut(t *testing.T) {
	b, large := bustest.Start(t), strings.Repeat("x", 2<<20)
	serve(b, b.Worker(), func(_ context.Context, task *worker.Task, p params) error {
		assert.Equal(t, params{A: large, B: "own"}, p)
		task.Record("text", large)
		task.Say("%s", large)
		return nil
	})
	name, err := blob.Put(t.Context(), b.JS, []byte(`{"a": "`+large+`", "b": "shared"}`))
	require.NoError(t, err)
	require.NoError(t, b.SendTask(service.Name, task.Message{
		ID: "id", Run: "run", Stage: "stage", Action: change.Name, Target: "a",
		With: []json.RawMessage{blob.Ref(name), []byte(`{"b": "own"}`)},
	}))

	got, _ := bustest.Await(b, api.EventSubject(service.Noun, api.WhatResult, "a"), 0, func(api.Outcome) bool { return true })
	assert.Equal(t, api.Succeeded, got.Status)
	assert.Less(t, len(got.Message), 3<<10)
	assert.Equal(t, object{"omitted": "1 changes, too large to report"}, got.Changes)
}
