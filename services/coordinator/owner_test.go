package coordinator_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

func (m member) notAllowed(_ any, err error) {
	m.t.Helper()
	assert.ErrorIs(m.t, err, code(api.CodeNotAllowed))
}

func TestACIUserSteersOnlyItsOwnRuns(t *testing.T) {
	r, ana, build, deploy := newTeam(t)
	r.lead()
	ctx := t.Context()
	build.ok(build.Start(ctx, request("job", waitPlan)))
	r.start("old", waitPlan) // the admin's commands have no name
	for _, run := range []string{"job", "old"} {
		deploy.notAllowed(deploy.Pause(ctx, run))
		deploy.notAllowed(deploy.Resume(ctx, run))
		deploy.notAllowed(deploy.Retry(ctx, api.RetryRequest{Run: run}))
		deploy.notAllowed(deploy.Cancel(ctx, run))
	}
	deploy.notAllowed(deploy.Start(ctx, request("job", waitPlan)))
	deploy.ok(deploy.Start(ctx, request("old", waitPlan)))
	deploy.publish(api.CommandCancel, `{"run": "old", "RUN": "job"}`)
	last := r.copied("muster.history.refused.deploy", 10)[9]
	assert.Equal(t, "job", last.Run)
	assert.Contains(t, last.Refused.Message, "was started by build")
	report, err := build.Pause(ctx, "job")
	require.NoError(t, err)
	assert.Equal(t, api.Running, report.Status)

	build.ok(build.Cancel(ctx, "job"))
	r.verdict("job")
	deploy.notAllowed(deploy.Retry(ctx, api.RetryRequest{Run: "job"}))
	ana.ok(ana.Retry(ctx, api.RetryRequest{Run: "job", ID: "anas"}))
	joined, err := build.Retry(ctx, api.RetryRequest{Run: "job"})
	require.NoError(t, err)
	assert.Equal(t, []any{"anas", true}, []any{joined.Run, joined.Joined}, "the line's first starter may follow it")
	build.notAllowed(build.Retry(ctx, api.RetryRequest{Run: "job", From: "hold"}))
	build.notAllowed(build.Cancel(ctx, "anas"))
	ana.ok(ana.Cancel(ctx, "anas"))
	r.verdict("anas")
	build.notAllowed(build.Retry(ctx, api.RetryRequest{Run: "job"}))
	build.notAllowed(build.Retry(ctx, api.RetryRequest{Run: "job", Set: []string{"hold.timeout=1h"}}))
}

func TestAQueuedStartBelongsToItsSender(t *testing.T) {
	r, _, build, deploy := newTeam(t)
	asked, answer := make(chan struct{}, 100), make(chan struct{})
	worker.Supply(r.worker, saltspec.Source, func(ctx context.Context, _ saltspec.Target) ([]api.Found, error) {
		asked <- struct{}{}
		select {
		case <-answer:
		case <-ctx.Done():
		}
		return []api.Found{{Name: "a"}}, nil
	})
	r.lead()
	r.work()
	require.Eventually(t, func() bool {
		held, _ := lease.Held(t.Context(), r.JS, "salt-bridge")
		return held
	}, time.Minute, 10*time.Millisecond)
	start, _ := json.Marshal(request("job", sourcePlan("{salt: '*'}")))
	build.publish(api.CommandStart, string(start))
	require.Eventually(t, func() bool { return len(asked) > 0 }, time.Minute, 10*time.Millisecond)

	deploy.notAllowed(deploy.Cancel(t.Context(), "job"))
	deploy.notAllowed(deploy.Start(t.Context(), request("job", waitPlan)))
	reply, err := build.js.Conn().Request(api.SubjectRunCancel, []byte(`{"run": "job"}`), time.Minute)
	require.NoError(t, err)
	assert.Contains(t, string(reply.Data), "still queued")
	close(answer)
	assert.Equal(t, "cancelled on request by build", r.await("job.finished").Message)
	assert.Equal(t, []string{"deploy cancel job not_allowed", "deploy run job not_allowed", "build run job", "build cancel job"},
		brief(r.copied("", 4)))
}

func TestACIUserUsesOnlyItsOwnUploads(t *testing.T) {
	r, ana, build, deploy := newTeam(t)
	r.lead()
	ctx, content := t.Context(), []byte("password: hunter2")
	hash := blob.Name(content)
	name := blob.FileName("job", hash)
	attachments, _ := json.Marshal(api.Attachments{Files: map[string]string{"f": hash}})
	start := request("job", filePlan)
	start.Attachments = attachments
	for _, m := range []member{ana, build} {
		m.ok(m.Upload(ctx, "job", content))
		m.ok(blob.Put(ctx, m.js, []byte(waitPlan)))
		m.ok(blob.Put(ctx, m.js, attachments))
	}

	deploy.notAllowed(deploy.Start(ctx, start))
	_, err := deploy.Start(ctx, api.StartRequest{PlanRef: blob.Name([]byte(waitPlan))})
	assert.ErrorIs(t, err, code(api.CodeNotFound))
	_, err = deploy.Start(ctx, api.StartRequest{Plan: start.Plan, Attachments: blob.Ref(blob.Name(attachments))})
	assert.ErrorIs(t, err, code(api.CodeBadRequest))
	deploy.ok(deploy.Start(ctx, request("own", waitPlan)))
	deploy.ok(deploy.Cancel(ctx, "own"))
	r.verdict("own")
	ana.ok(ana.Upload(ctx, "own", content))
	deploy.notAllowed(deploy.Retry(ctx, api.RetryRequest{Run: "own", Plan: start.Plan, Attachments: attachments}))

	// An object of the same name replaces nobody else's.
	require.NoError(t, blob.Files.Put(ctx, deploy.js, name, []byte("something else")))
	for _, uploader := range []string{blob.Shared, "build"} {
		got, err := blob.Files.GetFrom(ctx, r.JS, uploader, name)
		require.NoError(t, err)
		assert.Equal(t, content, got)
	}
	// Metadata that names another uploader's chunks does not lead to them.
	files, err := r.JS.ObjectStore(ctx, api.BucketFiles)
	require.NoError(t, err)
	info, err := files.GetInfo(ctx, name)
	require.NoError(t, err)
	metadata, _ := json.Marshal(info)
	deploy.publish("$O."+api.BucketFiles+".M."+base64.URLEncoding.EncodeToString([]byte(name)), string(metadata))
	waiting, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	_, err = blob.Files.GetFrom(waiting, r.JS, "deploy", name)
	assert.Error(t, err)

	// Its own uploads reach the workers.
	require.NoError(t, files.Delete(ctx, name))
	start.Attachments = blob.Ref(blob.Name(attachments))
	build.ok(build.Start(ctx, start))
	got, err := blob.Files.Get(ctx, r.JS, name)
	require.NoError(t, err)
	assert.Equal(t, content, got)
	build.ok(build.Start(ctx, api.StartRequest{PlanRef: blob.Name([]byte(waitPlan))}))
}
