package python_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/python"
)

func TestLayout(t *testing.T) {
	value := python.NewDict().
		Set("b", []any{python.NewDict().Set(int64(10), nil).Set(int64(9), true), []any{1e16, math.Inf(-1)}, []any{}}).
		Set("a", python.NewDict().Set("day", python.Time("2017-08-01")).Set("yes", "0644").Set("é", "two\nlines"))

	var out strings.Builder
	require.NoError(t, python.WriteYAML(&out, value, true))
	require.Equal(t, `a:
  day: 2017-08-01
  'yes': '0644'
  "\xE9": 'two

    lines'
b:
- 9: true
  10: null
- - 1.0e+16
  - -.inf
- []
`, out.String())

	out.Reset()
	require.NoError(t, python.WriteJSON(&out, value, false))
	require.Equal(t, `{"b":[{"10":null,"9":true},[1e+16,-Infinity],[]],`+
		`"a":{"day":"2017-08-01","yes":"0644","\u00e9":"two\nlines"}}`+"\n", out.String())
}

func TestAnyTextIsReadBackAsItWasWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	pieces := strings.Split("a|word| | |  |\n|\t|\r|:|#|-|?|'|\"|\\|,|[|}|*|1|.|no|~|é|\u2028|\U0001F600|\x00|---|<<|=", "|")
	for range 1000 {
		var text string
		for range random.IntN(1 + random.IntN(2)*100 + 4) {
			text += pieces[random.IntN(len(pieces))]
		}
		value, pretty := python.NewDict().Set(text, []any{text}), random.IntN(2) == 0

		var out strings.Builder
		require.NoError(t, python.WriteYAML(&out, value, pretty))
		var document yaml.Node
		require.NoError(t, yaml.Unmarshal([]byte(out.String()), &document), out.String())
		entry := document.Content[0].Content
		for _, n := range []*yaml.Node{entry[0], entry[1].Content[0]} {
			got, err := python.Scalar(n)
			require.NoError(t, err, out.String())
			require.Equal(t, text, got, out.String())
		}

		out.Reset()
		require.NoError(t, python.WriteJSON(&out, value, pretty))
		var got map[string][]string
		require.NoError(t, json.Unmarshal([]byte(out.String()), &got))
		require.Equal(t, map[string][]string{text: {text}}, got)
	}
}

func TestEqual(t *testing.T) {
	require.True(t, python.Equal([]any{true, python.NewDict().Set(1.0, "a")}, []any{1.0, python.NewDict().Set(int64(1), "a")}))
	require.False(t, python.Equal("1", int64(1)))
	require.False(t, python.Equal("[]", []any{}))
}
