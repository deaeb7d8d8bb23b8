package reclass_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

const configNode = `
classes: [defaults, cluster.overrides]
parameters:
  reclass:
    storage:
      node:
        proxy: {name: prx, domain: d, params: {backend: "${_param:last_address}"}}
      class_mapping:
        compute:
          expression: <<host>>__startswith__cmp
          node_class: {value: [defaults]}
          node_param: {address: {value_template: <<ip>>}}
          cluster_param: {last_address: {value_template: <<ip>>}}
`

func classifying(t *testing.T) fixture {
	f := fixture{bustest.Start(t), t, t.TempDir(), new(allow.Policy)}
	for _, dir := range []string{"nodes", "classes/cluster"} {
		require.NoError(t, os.MkdirAll(filepath.Join(f.dir, dir), 0o755))
	}
	f.write("nodes/cfg.yml", configNode)
	f.write("classes/defaults.yml", "parameters: {_param: {last_address: none}}")
	f.write("classes/cluster/overrides.yml", "")
	return f
}

// asks publishes a minion's classify or declassify request, and returns a function that waits for the answer.
func (f fixture) asks(what, minion, nodeData string) (answer func() api.Classified) {
	ack, err := f.JS.Publish(f.t.Context(), api.EventSubject(api.NounMinion, what, minion),
		fmt.Appendf(nil, `{"data": {"node_data": %s}}`, nodeData))
	require.NoError(f.t, err)
	return func() api.Classified {
		subject := api.EventSubject(api.NounModel, strings.TrimSuffix(what, "y")+"ied", minion)
		answer, _ := bustest.Await(f.Bus, subject, 0, func(c api.Classified) bool { return c.Sequence == ack.Sequence })
		return answer
	}
}

// switchTo starts the service with classification on or off, and waits until the service has published that setting.
func (f fixture) switchTo(enabled bool) (stop func()) {
	stream, err := f.JS.Stream(f.t.Context(), api.StreamEvents)
	require.NoError(f.t, err)
	stop = f.serve(enabled)
	bustest.Await(f.Bus, "muster.event.model.classification.minions", stream.CachedInfo().State.LastSeq,
		func(state api.ClassificationSwitch) bool { return state.Enabled == enabled })
	return stop
}

func (f fixture) has(node string) bool {
	_, err := os.Stat(filepath.Join(f.dir, "nodes/_generated", node+".yml"))
	return err == nil
}

func (f fixture) holds(ref string, want any) {
	f.t.Helper()
	value, err := f.value(ref)
	require.NoError(f.t, err)
	require.Equal(f.t, want, value)
}

func TestAMinionComesAndGoes(t *testing.T) {
	f := classifying(t)
	f.switchTo(true)
	answer := f.asks("classify", "cmp1.d", `{"host": "cmp1", "ip": "192.0.2.1"}`)
	require.Equal(t, `Node "cmp1.d" has been created`, answer().Comment)
	f.holds("cmp1.d:_param:address", "192.0.2.1")
	require.True(t, f.has("prx.d"))
	f.holds("prx.d:_param:backend", "192.0.2.1")

	require.Equal(t, `Node "cmp1.d" has been deleted`, f.asks("declassify", "cmp1.d", "null")().Comment)
	require.False(t, f.has("cmp1.d"))
	f.holds("prx.d:_param:backend", "none")
}

func TestSwitchingOnCarriesOutNoEarlierRequest(t *testing.T) {
	f := classifying(t)
	const data = `{"host": "cmp", "ip": "192.0.2.1"}`
	f.asks("classify", "before", data)
	stop := f.switchTo(true)
	require.True(t, f.asks("classify", "kept", data)().Changed)
	stop()

	stop = f.switchTo(false)
	f.asks("classify", "while-off", data)
	f.asks("declassify", "kept", "null")
	stop()

	f.switchTo(true)()
	after := f.asks("classify", "after", data) // sent while the service is down; it last ran with classification on
	f.switchTo(true)
	require.True(t, after().Changed)
	for node, want := range map[string]bool{"before": false, "while-off": false, "kept": true, "after": true} {
		assert.Equal(t, want, f.has(node), node)
	}
}

func TestRequestsWaitForTheServiceAndAreCarriedOutOnceInOrder(t *testing.T) {
	f := classifying(t)
	const data = `{"host": "cmp", "ip": "192.0.2.1"}`
	stop := f.switchTo(true)
	require.True(t, f.asks("classify", "early", data)().Changed)
	_, err := ask[api.Edit](f, api.SubjectModelNodeAbsent, `{"name": "early"}`)
	require.NoError(t, err)
	stop()

	f.asks("classify", "left", data)
	f.asks("declassify", "left", "null")
	incomplete, garbled := f.asks("classify", "incomplete", `{"host": "cmp"}`), f.asks("classify", "garbled", `[`)
	f.asks("declassify", "stayed", "null")
	last := f.asks("classify", "stayed", data)
	f.switchTo(true)
	require.True(t, last().Changed)
	for _, node := range []string{"early", "left", "incomplete", "stayed"} {
		assert.Equal(t, node == "stayed", f.has(node), node)
	}
	assert.Equal(t, "rule compute: node_data has no ip", incomplete().Comment)
	assert.False(t, *garbled().Result)
}

func TestARequestOutlastsABrokenModel(t *testing.T) {
	f := classifying(t)
	waiting, said := context.WithTimeout(t.Context(), 3*time.Minute)
	defer said()
	f.Log = f.Log.Hook(zerolog.HookFunc(func(_ *zerolog.Event, _ zerolog.Level, message string) {
		if strings.Contains(message, "minions are waiting") {
			said()
		}
	}))
	f.write("nodes/cfg.yml", "classes: [")
	f.switchTo(true)
	answer := f.asks("classify", "cmp1", `{"host": "cmp1", "ip": "192.0.2.1"}`)
	<-waiting.Done()
	require.ErrorIs(t, waiting.Err(), context.Canceled)
	// Replace the file atomically. If the service saw it empty, it would read a valid model that has no rules.
	f.write("nodes/mended", configNode)
	require.NoError(t, os.Rename(filepath.Join(f.dir, "nodes/mended"), filepath.Join(f.dir, "nodes/cfg.yml")))
	require.True(t, *answer().Result)
	require.True(t, f.has("cmp1"))
}
