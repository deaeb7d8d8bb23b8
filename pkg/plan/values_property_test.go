package plan_test

import (
	"encoding/json"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// hostile holds pieces of text that would mean something if a value were parsed, or filled in twice.
var hostile = []string{
	`"`, `'`, `\`, "\n", "\n  other: 1", ": ", ", ", "- ", "#", "{", "}", "[", "]", "&a ", "*a", "<<", "!!binary ", "|", "---", "%",
	"$", "${{", "}}", "${{ run.id }}", "$${{", "${{ vars.x }}", "${x}", "{{ x }}", "$template", `{"$upload": "f"}`, "{model: 'a:b'}",
	"/", "?", "=", "@", "..", "true", "null", "1", "a", "é", "\u2028", "\x00",
}

var hostileKeys = []string{"secret", "model", action.UploadKey, "file", "$template", "<<", "parts", "path", "a"}

func hostileValue(random *rand.Rand, depth int) any {
	switch choice := random.IntN(8); {
	case choice == 0 && depth < 3:
		return []any{hostileValue(random, depth+1), hostileValue(random, depth+1)}
	case choice <= 2 && depth < 3:
		object := map[string]any{}
		for range 1 + random.IntN(2) {
			object[hostileKeys[random.IntN(len(hostileKeys))]] = hostileValue(random, depth+1)
		}
		return object
	case choice == 3:
		return []any{true, 1.5}[random.IntN(2)]
	}
	var text strings.Builder
	for range 1 + random.IntN(5) {
		text.WriteString(hostile[random.IntN(len(hostile))])
	}
	return text.String()
}

// places are pillars with one value each. want is the pillar that a plainly written program would build around the value.
var places = []struct {
	pillar string
	want   func(value any, text string) any
}{
	{`{a: X, b: 1}`, func(v any, _ string) any { return map[string]any{"a": v, "b": 1} }},
	{`{a: [X, X]}`, func(v any, _ string) any { return map[string]any{"a": []any{v, v}} }},
	{`{a: {file: X}}`, func(v any, _ string) any { return map[string]any{"a": map[string]any{"file": v}} }},
	{`{a: "<PATH{{ run.id }}PATH> ${{ target.short_name }}"}`, func(_ any, s string) any {
		return map[string]any{"a": "<" + s + "{{ run.id }}" + s + "> a"}
	}},
	{`{a: "https://h/PATH/x?q=PATH"}`, func(_ any, s string) any {
		return map[string]any{"a": "https://h/" + url.PathEscape(s) + "/x?q=" + url.QueryEscape(s)}
	}},
}

// A value is either refused, or arrives exactly as it is, at exactly its place. Nothing else in the plan changes, and the
// parameters hold no reference.
func TestNoValueAddsStructureOrAReference(t *testing.T) {
	accepted := map[string]int{}
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 18))
		value, place := hostileValue(random, 0), places[random.IntN(len(places))]
		data, _ := json.Marshal(value)
		text, isText := value.(string)
		if !isText {
			text = string(data)
		}
		for from, options := range map[string]api.Options{
			"--var": given("x", string(data)), "--vars": fromFile(`{"x": ` + string(data) + "}"), "output": {},
		} {
			path := "${{ vars.x }}"
			if from == "output" {
				path = "${{ stages.first.outputs.x }}"
			}
			pillar := strings.NewReplacer("PATH", path, "X", `"`+path+`"`).Replace(place.pillar)
			p, err := buildWith(afterEvent("action: salt.state, with: {states: s, broadcast_secrets: true, pillar: "+pillar+"}"), options)
			if err != nil {
				require.NotEqual(t, "output", from, "seed %d: %v", seed, err)
				continue
			}
			params, err := fill(stored(t, p), value)
			if err != nil {
				continue
			}
			accepted[from]++
			want, _ := json.Marshal(map[string]any{"states": []string{"s"}, "broadcast_secrets": true, "pillar": place.want(value, text)})
			got, _ := json.Marshal(params)
			require.JSONEq(t, string(want), string(got), "seed %d, from %s", seed, from)
			require.Empty(t, params.References(), "seed %d, from %s", seed, from)
			require.False(t, p.UsesFiles || p.UsesModel, "seed %d, from %s", seed, from)
			require.Len(t, p.Stages, 2)
		}
	}
	for _, from := range []string{"--var", "--vars", "output"} {
		require.Greater(t, accepted[from], 1500, "most values from %s must be accepted, or the test shows little", from)
	}
}

// stored returns a plan as the coordinator reads it back from its log.
func stored(t *testing.T, p *plan.Plan) (read *plan.Plan) {
	data, err := json.Marshal(p)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &read))
	return read
}

// A network card's only key may be `model`, which makes its map look like a reference.
func TestAnOutputCannotCompleteAReference(t *testing.T) {
	const keys = `action: vm.present, with: {memory: 1GiB, nics: [{model: "${{ stages.first.outputs.x }}"}]}`
	require.Contains(t, refusal(t, afterEvent(keys)), "a value from the run cannot choose a secret or a value of the model")
}
