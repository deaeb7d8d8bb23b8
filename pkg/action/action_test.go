package action_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
)

type recordParams struct {
	Name   string  `json:"name"`
	Weight float64 `json:"weight"`
}

func declare[P any](name string) action.Worker {
	service := action.Service{Name: name, Noun: name}
	spec := action.Spec[P]{Name: name + ".record", Service: service, Effect: action.Changes, Timeout: time.Minute}
	return action.Worker{Service: service, Actions: []action.Action{spec.Action()}}
}

func TestAWorkerCannotTakeAnothersNamesOrMusters(t *testing.T) {
	first := declare[recordParams]("dns")
	first.Settings = []action.Setting{{Key: "dns.key", Type: action.TextSetting}}
	catalog, err := action.Catalog{}.Add(first)
	require.NoError(t, err)
	_, err = catalog.Add(declare[recordParams]("lb"))
	require.NoError(t, err)

	rename := func(name, noun string) func(*action.Worker) {
		return func(w *action.Worker) {
			w.Service = action.Service{Name: name, Noun: noun}
			w.Actions[0].Service = w.Service
		}
	}
	setting := func(s action.Setting) func(*action.Worker) {
		return func(w *action.Worker) { w.Settings = []action.Setting{s} }
	}
	for want, spoil := range map[string]func(*action.Worker){
		"the name dns is taken by the worker dns": rename("dns", "lb"),
		"the noun dns is taken":                   rename("lb", "dns"),
		"the name admin is reserved by muster":    rename("admin", "lb"),
		"the noun custom is reserved by muster":   rename("lb", "custom"),
		`name must be lower-case`:                 rename("lb.>", "lb"),
		`noun must be lower-case`:                 rename("lb", "*"),
		"the action prefix dns is taken":          func(w *action.Worker) { w.Actions[0].Name = "dns.other" },
		"the action prefix source is reserved":    func(w *action.Worker) { w.Actions[0].Name = "source.lb" },
		"two lower-case words":                    func(w *action.Worker) { w.Actions[0].Name = "lb.Drain" },
		"must equal the worker's Service":         func(w *action.Worker) { w.Actions[0].Service = first.Service },
		"the timeout must be greater than zero":   func(w *action.Worker) { w.Actions[0].Timeout = 0 },
		"declared twice":                          func(w *action.Worker) { w.Actions = append(w.Actions, w.Actions[0]) },
		"at least one action":                     func(w *action.Worker) { w.Actions = nil },
		"the settings section dns is taken":       setting(action.Setting{Key: "dns.other", Type: action.TextSetting}),
		"the type must be":                        setting(action.Setting{Key: "lb.key", Type: "float"}),
		"does not start with MUSTER_":             setting(action.Setting{Key: "lb.key", Type: "text", Env: "MUSTER_DNS_KEY"}),
	} {
		w := declare[recordParams]("lb")
		spoil(&w)
		_, err := catalog.Add(w)
		assert.ErrorContains(t, err, want)
	}
}

type tree struct {
	Children []tree `json:"children"`
}

func TestAManifestRefusesParametersThatAPlanCannotGive(t *testing.T) {
	for want, w := range map[string]action.Worker{
		"must be a struct":         declare[string]("a"),
		"needs a json tag":         declare[struct{ Name string }]("a"),
		"nested more than 16 deep": declare[tree]("a"),
		"every: use action.Duration": declare[struct {
			Every time.Duration `json:"every"`
		}]("a"),
	} {
		_, err := w.Manifest()
		assert.ErrorContains(t, err, want)
	}
}

func TestAValueOfTheWrongTypeNamesItsKeyAndNotItself(t *testing.T) {
	manifest, err := declare[recordParams]("dns").Manifest()
	require.NoError(t, err)
	fromManifest, err := manifest.Worker()
	require.NoError(t, err)
	for _, w := range []action.Worker{declare[recordParams]("dns"), fromManifest} {
		_, err := w.Actions[0].Check(action.Params{"weight": json.RawMessage(`"hunter2"`)})
		assert.Equal(t, &action.KeyError{Key: "weight", Message: "cannot be a JSON string"}, err)
	}
}

func TestReferencesAreFoundAndReplacedAtAnyDepthButNotInWhatReplacesThem(t *testing.T) {
	params := action.Params{
		"a": json.RawMessage(`[{"b": {"secret": "one"}}, 12345678901234567890]`), "c": json.RawMessage(`{"model": "n:k"}`),
	}
	assert.ElementsMatch(t, []action.Reference{{Secret: "one"}, {Model: "n:k"}}, params.References())
	resolved, err := params.Resolve(func(action.Reference) (any, error) { return map[string]any{"secret": "two"}, nil })
	require.NoError(t, err)
	assert.Equal(t, `[{"b":{"secret":"two"}},12345678901234567890]`, string(resolved["a"]))
	assert.Contains(t, string(params["a"]), "one", "the original is not changed")
}

func TestSettingsAreReadIntoTheirFields(t *testing.T) {
	type settings struct {
		URL   string        `setting:"dns.url,required"`
		Zones []string      `setting:"dns.zones"`
		Sign  bool          `setting:"dns.sign"`
		Every time.Duration `setting:"dns.every" min:"1s"`
	}
	got, err := action.ReadSettings[settings](action.Values{"dns.zones": "a, b c", "dns.sign": "Yes", "dns.every": "90"})
	require.NoError(t, err)
	assert.Equal(t, settings{Zones: []string{"a", "b", "c"}, Sign: true, Every: 90 * time.Second}, got)

	declared := action.SettingsOf[settings]()
	assert.True(t, declared[0].Required)
	assert.EqualError(t, declared[2].Check("maybe"), "must be true or false")
	assert.ErrorContains(t, declared[3].Check("10ms"), "at least 1s")
}
