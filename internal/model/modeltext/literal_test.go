package modeltext_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modeltext"
	"github.com/muster-fleet/muster/internal/model/reclass"
)

var fragments = strings.Split("${|$[|}|]|\\|\\\\|$|{|[| |\t|\n|\r|#| #|: |:|- |'|\"|~|=|<<|*|&|!|%|@|`|?|,|>|é|"+
	"\u2028|\x00|😀|x|_param:x|yes|No|null|0644|1e3|1.5|0x1F|52:54:00:12:34:56|2017-08-01|2017-13-45|.inf|---|...|", "|")

func randomText(r *rand.Rand) (text string) {
	for range 1 + r.IntN(4) {
		text += fragments[r.IntN(len(fragments))]
	}
	return text
}

func randomValue(r *rand.Rand, depth int) any {
	kinds := 12
	if depth > 1 {
		kinds = 10
	}
	switch r.IntN(kinds) {
	case 0:
		return []any{nil, true, false, int64(0), int64(math.MinInt64), 1.0, 1e16, 1e-7, -2.5}[r.IntN(9)]
	case 10:
		return []any{randomValue(r, depth+1), randomValue(r, depth+1)}[:r.IntN(3)]
	case 11:
		return map[string]any{"k" + randomText(r): randomValue(r, depth+1), "no": randomValue(r, depth+1)}
	}
	return randomText(r)
}

// The test makes random edits to one file, and records them in a Go map. The resolver must read the same values from the
// file.
func TestTheResolverReadsBackWhatWasSet(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "nodes"), 0o755))
	model, err := reclass.Open(dir)
	require.NoError(t, err)
	d, err := modeltext.Parse("n.yml", []byte("# top\nparameters:\n  _param: {} # beside\n\n  # below\n  other: 1\n"))
	require.NoError(t, err)
	r, want, refused := rand.New(rand.NewPCG(1, 2)), map[string]any{}, 0
	const rounds = 400
	for range rounds {
		key, value := []string{"a", "on", "1", "x y"}[r.IntN(4)], randomValue(r, 0)
		node, err := modeltext.Literal(value)
		switch {
		case err != nil:
			refused++
			continue
		case r.IntN(3) == 0:
			delete(want, key)
			err = d.Remove("parameters", "_param", key)
		default:
			want[key] = value
			_, err = d.Set(node, "parameters", "_param", key)
		}
		require.NoError(t, err, "%q in\n%s", value, d.Bytes())
		resolved, err := model.Preview("n.yml", d.Bytes())
		require.NoError(t, err, "%s", d.Bytes())
		params, _ := resolved.Parameters.Get("_param")
		expected, _ := json.Marshal(want)
		got, err := json.Marshal(params)
		require.NoError(t, err)
		require.JSONEq(t, string(expected), string(got), "%s", d.Bytes())
	}
	require.Regexp(t, `(?s)^# top\n.*# beside\n.*\n  # below\n  other: 1\n$`, string(d.Bytes()))
	require.Less(t, refused, rounds/50)
}

func TestWhatCannotBeWrittenIsRefused(t *testing.T) {
	for _, value := range []any{
		`\${x}`, "${x}\t", "\xff", modeltext.Reference("_param:${x}"), map[string]any{"~k": true},
		map[string]any{"a": map[string]any{"=k": true}}, map[string]any{"": true}, json.Number("1e999"),
	} {
		_, err := modeltext.Literal(value)
		require.Error(t, err, "%q", value)
	}
}
