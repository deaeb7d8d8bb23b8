package reclass_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/reclass/spec"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/reclass"
)

const password = "cfg01.dc1.example:maas:region:machines:kvm01:power_parameters:power_pass"

type fixture struct {
	*bustest.Bus
	t      *testing.T
	dir    string
	policy *allow.Policy
}

// prepare starts a bus and copies the example model. It does not start the service.
func prepare(t *testing.T) fixture {
	f := fixture{bustest.Start(t), t, t.TempDir(), new(allow.Policy)}
	require.NoError(t, os.CopyFS(f.dir, os.DirFS("../../examples/model")))
	return f
}

// serve runs the service, and returns once it answers on all of its subjects.
func (f fixture) serve(classify bool) (stop func()) {
	cfg := reclass.Config{
		Worker:   f.Worker(),
		Settings: spec.Settings{Model: f.dir, Classify: classify},
	}
	cfg.Worker.Allow = f.policy.Check
	stop = f.Go(func(ctx context.Context) error { return reclass.Run(ctx, cfg) })
	for _, subject := range []string{
		api.SubjectModelValue, api.SubjectModelNode, api.SubjectModelPlan, api.SubjectModelGenerate,
		api.SubjectModelNodePresent, api.SubjectModelDynamicNodePresent, api.SubjectModelNodeAbsent,
		api.SubjectModelClusterMetaPresent, api.SubjectModelClusterMetaAbsent,
	} {
		require.Eventually(f.t, func() bool {
			_, err := ask[any](f, subject, `"no request"`)
			return errors.Is(err, &api.Error{Code: api.CodeBadRequest})
		}, 2*time.Minute, time.Millisecond)
	}
	return stop
}

func start(t *testing.T) fixture {
	f := prepare(t)
	f.serve(false)
	return f
}

func ask[Answer any](f fixture, subject, body string) (*Answer, error) {
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	defer cancel()
	return bus.Request[Answer](ctx, f.Conn, subject, json.RawMessage(body))
}

func (f fixture) value(ref string) (any, error) {
	ctx, cancel := context.WithTimeout(f.t.Context(), 30*time.Second)
	defer cancel()
	answer, err := bus.Request[api.Value](ctx, f.Conn, api.SubjectModelValue, api.ValueRequest{Ref: ref})
	if err != nil {
		return nil, err
	}
	return answer.Value, nil
}

func (f fixture) plan() (*api.ModelPlan, error) {
	ctx, cancel := context.WithTimeout(f.t.Context(), 30*time.Second)
	defer cancel()
	return bus.Request[api.ModelPlan](ctx, f.Conn, api.SubjectModelPlan, struct{}{})
}

func (f fixture) write(file, text string) {
	require.NoError(f.t, os.WriteFile(filepath.Join(f.dir, file), []byte(text), 0o644))
}

func TestValues(t *testing.T) {
	f := start(t)
	var asking sync.WaitGroup
	for range 10 {
		for ref, want := range map[string]any{
			password: "example-only",
			"dbs02.dc1.example:_param:single_address": "192.0.2.24", // this node has no file
			"kvm01.dc1.example:virt:disk:small:0":     map[string]any{"system": map[string]any{"size": 20480.0}},
		} {
			asking.Go(func() {
				value, err := f.value(ref)
				assert.NoError(t, err)
				assert.Equal(t, want, value)
			})
		}
	}
	asking.Wait()
}

func TestANodesData(t *testing.T) {
	f := start(t)
	node, err := ask[api.Node](f, api.SubjectModelNode, `{"name": "kvm01.dc1.example"}`)
	require.NoError(t, err)
	assert.Contains(t, node.Classes, "role.hypervisor")
	assert.Contains(t, node.Parameters, "virt")
	_, err = ask[api.Node](f, api.SubjectModelNode, `{"name": "gone"}`)
	require.ErrorIs(t, err, &api.Error{Code: api.CodeNotFound})
}

func TestRefusals(t *testing.T) {
	f := start(t)
	for ref, code := range map[string]string{
		"":                            api.CodeBadRequest,
		"cfg01.dc1.example":           api.CodeBadRequest,
		"cfg01.dc1.example:maas:gone": api.CodeNotFound,
		"gone.dc1.example:linux":      api.CodeNotFound,
		"../reclass-config:x":         api.CodeNotFound,
	} {
		_, err := f.value(ref)
		require.ErrorIs(t, err, &api.Error{Code: code}, ref)
	}
}

func TestEditsAreSeenAtOnce(t *testing.T) {
	f := start(t)
	f.write("nodes/cfg01.dc1.example.yml", "classes: [site.machines")
	_, err := f.value(password)
	require.ErrorIs(t, err, &api.Error{Code: api.CodeUnavailable}, "a worker should ask again")
	require.ErrorContains(t, err, "cfg01.dc1.example.yml")
	_, err = f.plan()
	require.ErrorIs(t, err, &api.Error{Code: api.CodeBadPlan})

	f.write("nodes/cfg01.dc1.example.yml", "classes: [site.common, site.machines]\nparameters: {_param: {ipmi_password: new}}")
	value, err := f.value(password)
	require.NoError(t, err)
	require.Equal(t, "new", value)
}

func TestPlan(t *testing.T) {
	answer, err := start(t).plan()
	require.NoError(t, err)
	parsed, err := plan.Parse(services.Catalog(), "plan.yaml", []byte(answer.Plan))
	require.NoError(t, err)
	require.Len(t, parsed.Targets, 8)
	require.NotEmpty(t, answer.Warnings)
}

func TestABadModelStopsTheServiceAtOnce(t *testing.T) {
	require.ErrorContains(t, reclass.Run(t.Context(), reclass.Config{}), "MUSTER_MODEL")
	empty := reclass.Config{Settings: spec.Settings{Model: t.TempDir()}}
	require.ErrorContains(t, reclass.Run(t.Context(), empty), "not a reclass model")
}
