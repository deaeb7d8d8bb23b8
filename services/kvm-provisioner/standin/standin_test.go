package standin_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
	"github.com/muster-fleet/muster/services/kvm-provisioner/standin"
)

func TestAnyChecksumPassesAndStillIdentifiesItsImage(t *testing.T) {
	const origin, mirror = "https://images.example/noble.img", "https://mirror.example/noble.img#latest"
	old, updated := strings.Repeat("a", 64), strings.Repeat("b", 128)
	b := bustest.Start(t)
	standIn, err := standin.New(&simsite.Site{Config: simsite.Config{Plan: &plan.Plan{}, Clock: b.Clock}})
	require.NoError(t, err)
	t.Cleanup(standIn.Close)
	b.Go(func(ctx context.Context) error { return standIn.Serve(ctx, b.Worker()) })
	present := func(name, url, checksum string) api.Result {
		return b.Do(bustest.Try{Action: spec.Present.Action(), Target: name, Parent: "kvm01", With: map[string]any{
			"memory": "1GiB", "nics": []any{}, "image": url, "checksum": checksum,
		}})
	}

	assert.Contains(t, present("a", origin, old).Changes, "image")
	second := present("b", origin, old)
	assert.Equal(t, api.Succeeded, second.Status, second.Message)
	assert.NotContains(t, second.Changes, "image")
	assert.Contains(t, present("c", origin, updated).Changes, "image")
	assert.Contains(t, present("d", mirror, "").Changes, "image")

	assert.Equal(t, api.Result{Status: api.Succeeded, Message: "running on kvm01"}, present("a", mirror, old))
	assert.Equal(t, api.ReasonMismatch, present("a", origin, updated).Reason)
}
