package model_test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// Each model is invented, and has one feature that real sites have. Their addresses are data, so the plans are only
// rehearsed.
func TestAwkwardModelsGiveAPlanWithNoFlagAndRehearse(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct{ warning, stage, host string }{
		"one-bad-node":   {"cannot resolve ${_param:overlay_address}): spare01.north.example", "vms", "app01"},
		"image-not-http": {"the salt.control state creates these VMs", "control", "hv01"},
		"custom-disks":   {"no node in the model", "configure", "box01"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sh, dir := musterlab.NewShell(t), filepath.Join("testdata", name)
			planned := sh.Run("muster", "plan", "--model", dir)
			require.Zero(t, planned.Code, planned.Err)
			assert.Contains(t, planned.Err, want.warning)
			assert.Zero(t, sh.Run("muster", "validate", sh.File(planned.Out)).Code)

			report, code := sh.Report("rehearse", "--model", dir)
			require.Zero(t, code)
			assert.Equal(t, api.Succeeded, musterlab.Rows(report)[want.stage+" "+want.host+".north.example"].Status)
		})
	}
}

// No worker but the reclass service runs here, so a run that starts does nothing.
func TestASiteIsPickedAndItsGapsAreToldByFlagAndByRequest(t *testing.T) {
	t.Parallel()
	hypervisor := func(site string) string {
		return "parameters: {_param: {cluster_name: " + site + "}, salt: {control: {enabled: true, virt_enabled: true}}}"
	}
	dir := newModel(t, map[string]string{
		"nodes/hv01.north.example.yml":  hypervisor("north"),
		"nodes/hv01.south.example.yml":  hypervisor("south"),
		"nodes/mas01.south.example.yml": "classes: [gone]",
	})
	const (
		pick       = "several sites with machines or VMs (north, south)"
		incomplete = "the plan may be incomplete"
	)
	sh := musterlab.NewShell(t)
	for line, want := range map[string]struct {
		code int
		says string
	}{
		"plan":                  {2, pick},
		"plan --site=":          {2, "--site is empty"},
		"validate --site west":  {2, "the model has: north, south"},
		"rehearse --site south": {0, incomplete},
	} {
		ended := sh.Run("muster", append(strings.Fields(line), "--model", dir)...)
		assert.Equal(t, want.code, ended.Code, line)
		assert.Contains(t, ended.Err, want.says, line)
	}

	sh = sh.With("NATS_URL="+musterlab.StartNATS(t, 1).URL, "MUSTER_MODEL="+dir)
	sh.Start("muster-reclass")
	sh.Start("muster-coordinator").Await(t, `"active"`)
	request := func(subject, body string) string { return sh.Run("nats", "request", "--timeout=1m", subject, body).Out }
	require.Eventually(t, func() bool {
		return strings.Contains(request(api.SubjectModelPlan, "{}"), pick) &&
			strings.Contains(request(api.SubjectRunList, "{}"), "runs")
	}, 2*time.Minute, 20*time.Millisecond)

	var north api.ModelPlan
	require.NoError(t, json.Unmarshal([]byte(request(api.SubjectModelPlan, `{"site": "north", "vms": "salt"}`)), &north))
	assert.Contains(t, north.Plan, "salt.control")
	assert.NotContains(t, north.Plan, "south")
	assert.False(t, north.Incomplete)

	for body, want := range map[string]string{
		`{"model": true}`:                                pick,
		`{"model": true, "site": ""}`:                    "site is empty",
		`{"model": true, "site": "west"}`:                "the model has: north, south",
		`{"model": true, "site": "north", "vms": "xen"}`: "vms takes auto, libvirt or salt",
		`{"plan": "stages: []", "site": "north"}`:        "site and vms go only with",
	} {
		assert.Contains(t, request(api.SubjectRunStart, body), want, body)
	}
	var started api.Started
	answer := request(api.SubjectRunStart, `{"id": "asked", "model": true, "site": "south"}`)
	require.NoError(t, json.Unmarshal([]byte(answer), &started))
	assert.Equal(t, "asked", started.Run)
	assert.Regexp(t, "(?s)"+incomplete+".*class gone not found.*mas01.south.example", strings.Join(started.Warnings, "\n"))

	refusals := sh.Start("nats", "sub", "muster.event.command.>")
	refusals.Await(t, "Subscribing")
	for _, site := range []string{"south", "north"} {
		body := `{"id": "` + site + `", "model": true, "site": "` + site + `"}`
		require.Zero(t, sh.Run("nats", "pub", "-J", api.CommandStart, body).Code)
	}
	refusals.Await(t, "may lack machines or VMs")
	require.Eventually(t, func() bool {
		return strings.Contains(request(api.SubjectRunGet, `{"run": "north"}`), `"status":"running"`)
	}, 2*time.Minute, 20*time.Millisecond)
	assert.Contains(t, request(api.SubjectRunGet, `{"run": "south"}`), api.CodeNotFound)
}
