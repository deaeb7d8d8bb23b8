package reclass_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/reclass"
	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
)

// substitute is a simple second implementation of ${...} references, to compare the resolver with. It replaces them from
// right to left, so that the innermost is replaced first.
func substitute(values map[string]string, key string, depth int) (text string, ok bool) {
	text, ok = values[key]
	for end := len(text); ok && depth <= len(values); {
		if end = strings.LastIndex(text[:end], "${"); end < 0 {
			return text, true
		}
		path, rest, closed := strings.Cut(text[end+2:], "}")
		value, found := substitute(values, path, depth+1)
		text, ok = text[:end]+strings.ReplaceAll(value, "}", "\x00")+rest, closed && found
	}
	return "", false
}

// isPlain tells whether substitute can handle a text. It cannot handle escapes, inventory queries, tabs, or built-in
// parameters such as _reclass_.
func isPlain(text string) bool {
	return !strings.ContainsAny(text, "\\\t\x00_") && !strings.Contains(text, "$[")
}

// FuzzReferences first resolves the input a as a whole node file. It then resolves a and b as two parameters, which may
// refer to each other.
func FuzzReferences(f *testing.F) {
	model, err := reclass.Open(exporters.write(f))
	require.NoError(f, err)
	f.Add("${b}-${${x}}}", "$${y}")
	f.Add("${b}", "${a}")
	f.Add(`\${x} \\${x} ${x\}} \$[`, "${_reclass_:name:short}")
	f.Add("$[ +AllEnvs +IgnoreErrors exports:ip if exports:role == self:b or exports:rank != 1.0 ]", "db")
	f.Add("${b:db1}", "$[ exports:ip ]")
	f.Add("classes: [db, '${c}']\napplications: [a, ~a]\nenvironment: prd\n", "")
	f.Add("classes:\n- db\nparameters:\n  ip: &a {k: [1, 0x1f, 1:30, 2020-01-02], =c: ~}\n  ~ip: ${m:k:0:z}\n"+
		"  m: {<<: *a, k: [{z: !!binary YQ==}]}\n  t: |\n    ${m}\n  q: $[ if exports:role != db ]\nexports:\n  role: ${t}\n", "")

	f.Fuzz(func(t *testing.T, a, b string) {
		resolve := func(file string) (node *reclass.Node, err error) {
			fuzztest.Quickly(t, func() { node, err = model.Preview("n.yml", []byte(file)) })
			return node, err
		}
		node, err := resolve(a)
		saved, savedErr := resolve(fuzztest.AsWindowsSaves(a))
		require.Equal(t, err == nil, savedErr == nil, "%v, but as Windows saves it: %v", err, savedErr)
		if err == nil {
			require.Equal(t, spell(node), spell(saved))
		} else {
			require.Regexp(t, `^node n: [^:]+:[1-9]\d*: `, err.Error())
		}
		if !utf8.ValidString(a) || !utf8.ValidString(b) {
			return
		}

		const file = "parameters:\n  a: %+q\n  b: %+q\n  x: 'y'\n  'y': b\n"
		node, err = resolve(fmt.Sprintf(file, a, b))
		if err != nil {
			require.Regexp(t, `^node n: [^:]+n\.yml:[23]: [ab]`, err.Error())
		}
		if values := map[string]string{"a": a, "b": b, "x": "y", "y": "b"}; isPlain(a) && isPlain(b) {
			want, ok := substitute(values, "a", 0)
			_, otherOK := substitute(values, "b", 0)
			require.Equal(t, ok && otherOK, err == nil, "%v", err)
			if err == nil {
				got, _ := node.Parameters.Get("a")
				require.Equal(t, strings.ReplaceAll(want, "\x00", "}"), got)
			}
		}

		if !strings.ContainsAny(a, "\\\t") {
			node, err = resolve(fmt.Sprintf(file, "${b}", strings.NewReplacer("${", `\${`, "$[", `\$[`).Replace(a)))
			require.NoError(t, err)
			got, _ := node.Parameters.Get("a")
			require.Equal(t, a, got, "what is escaped stays text, also behind a reference")
		}
	})
}

// spell formats a node as text, for comparison. A deep comparison would not do, because NaN is not equal to itself.
func spell(node *reclass.Node) string {
	parameters, _ := node.Parameters.MarshalJSON()
	exports, _ := node.Exports.MarshalJSON()
	return fmt.Sprint(node.Environment, node.Classes, node.Applications, string(parameters), string(exports))
}
