package modeltext_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modeltext"
)

// edited returns text with path set to a JSON value. If value is empty, it removes the path instead.
func edited(t *testing.T, text, path, value string) (string, error) {
	t.Helper()
	d, err := modeltext.Parse("f.yml", []byte(text))
	if err != nil {
		return "", err
	}
	if value == "" {
		err = d.Remove(strings.Split(path, ":")...)
		return string(d.Bytes()), err
	}
	var decoded any
	decoder := json.NewDecoder(strings.NewReader(value))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&decoded))
	node, err := modeltext.Literal(decoded)
	require.NoError(t, err)
	_, err = d.Set(node, strings.Split(path, ":")...)
	return string(d.Bytes()), err
}

var edits = []struct{ name, before, path, value, after string }{
	{"an empty file", "", "p:q:k", `1`, "p:\n  q:\n    k: 1\n"},
	{"only comments", "---\n# mine\n", "p:k", `1`, "---\n# mine\np:\n  k: 1\n"},
	{"no line end", "p:\n  a: 1", "p:k", `2`, "p:\n  a: 1\n  k: 2\n"},
	{"old line ends", "p:\r  a: 1\r", "p:k", `2`, "p:\r  a: 1\r  k: 2\r"},
	{"a document's end", "p:\n  a: 1\n...\n", "p:k", `2`, "p:\n  a: 1\n  k: 2\n...\n"},
	{"a new key keeps to its neighbours", "p:\n    z:   1   # one\n\n# next\nq: [ a ,b ]\n", "p:a", `"x"`,
		"p:\n    z:   1   # one\n    a: x\n\n# next\nq: [ a ,b ]\n"},
	{"a new value", "p:\n  # above\n  k: old # beside\n  # below\n  z: 1\n", "p:k", `"new"`,
		"p:\n  # above\n  k: new # beside\n  # below\n  z: 1\n"},
	{"an equal value", "p: {k: 0x10}\n", "p:k", `16`, "p: {k: 0x10}\n"},
	{"yes is true", "k: yes\n", "k", `true`, "k: yes\n"},
	{"yes is not text", "k: yes\n", "k", `"yes"`, "k: \"yes\"\n"},
	{"a reference is not its text", "k: ${x}\n", "k", `"${x}"`, "k: \\${x}\n"},
	{"a null map", "p: # why\nq: 1\n", "p:k", `1`, "p: # why\n  k: 1\nq: 1\n"},
	{"an empty map", "p:\n  q: {} # why\n", "p:q:k", `1`, "p:\n  q: # why\n    k: 1\n"},
	{"a map on one line", "p: {b: [1, 2], a: 'x'}\n", "p:k", `1`, "p:\n  b: [1, 2]\n  a: 'x'\n  k: 1\n"},
	{"JSON", "# mine\n{\"p\": {\"a\": 1}}\n", "p:k", `2`, "# mine\n\"p\":\n  \"a\": 1\n  k: 2\n"},
	{"a long text", "p:\n  k: |\n    a\n    # b\n  # c\nq: 1\n", "p:k", `1`, "p:\n  k: 1\n  # c\nq: 1\n"},
	{"after a long text", "p:\n  a: |\n    a\n    # b\n", "p:k", `1`, "p:\n  a: |\n    a\n    # b\n  k: 1\n"},
	{"a list", "c:\n  # first\n  - a # why\n  # - off\n  - b\n# end\n", "c", `["new", "a"]`,
		"# - off\nc:\n  - new\n  # first\n  - a # why\n# end\n"},
	{"a compact list", "c:\n- a\np: 1\n", "c", `["a", "b"]`, "c:\n- a\n- b\np: 1\n"},
	{"a map keeps its order", "p:\n  z: 1 # one\n  gone: 2\n  a: 3\n", "p", `{"a": 4, "b": 5, "z": 1}`,
		"p:\n  z: 1 # one\n  a: 4\n  b: 5\n"},
	{"an override stays one", "p:\n  ~k: [1]\n", "p:k", `2`, "p:\n  ~k: 2\n"},
	{"the last of a repeated key", "p:\n  k: 1\n  k: 2\n", "p:k", `3`, "p:\n  k: 1\n  k: 3\n"},
	{"over a merge", "d: &d {k: 1}\np:\n  <<: *d\n", "p:k", `2`, "d: &d {k: 1}\np:\n  <<: *d\n  k: 2\n"},
	{"equal to a merged value", "p: {<<: [{k: 1}, {k: 2}]}\n", "p:k", `1`, "p: {<<: [{k: 1}, {k: 2}]}\n"},
	{"an alias of <<", "d: {&m <<: {}}\np: {*m : {k: 1}}\n", "p:k", `1`, "d: {&m <<: {}}\np: {*m : {k: 1}}\n"},
	{"a removal", "p:\n  a: 1\n  k:\n    - x\n\n  # z\n  z: 1\n", "p:k", ``, "p:\n  a: 1\n\n  # z\n  z: 1\n"},
	{"the last removal", "p: # all\n  # why\n  k: 1\nq: 1\n", "p:k", ``, "# why\np: {} # all\nq: 1\n"},
	{"a repeated key's removal", "p:\n  k: 1\n  a: 2\n  k: 3\n", "p:k", ``, "p:\n  a: 2\n"},
	{"nothing to remove", "p: 1\n", "p:k", ``, "p: 1\n"},
}

func TestEditsTouchOnlyTheirEntry(t *testing.T) {
	windows := func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") }
	for _, e := range edits {
		after, err := edited(t, e.before, e.path, e.value)
		if assert.NoError(t, err, e.name) {
			assert.Equal(t, e.after, after, e.name)
		}
		if !strings.Contains(e.before, "\n") {
			continue
		}
		after, err = edited(t, windows(e.before), e.path, e.value)
		if assert.NoError(t, err, e.name) {
			assert.Equal(t, windows(e.after), after, "%s, as Windows saves it", e.name)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"a: 1\np: [":                     "f.yml:2: ",
		"- a\n":                          "f.yml:1: the file must be a map",
		"a: 1\np: [1]\n":                 "f.yml:2: cannot edit p:k: a parent of the key is not a map",
		"d: &d {a: 1}\np: *d\n":          "f.yml:2: cannot edit p:k: the key is inside an alias",
		"p: &d\n  a: 1\nq: *d\n":         "other data would change too",
		"p:\n  k: &v 2\n  b: *v\n":       "f.yml:2: cannot edit p:k: other data would change too",
		"p: &d\n  a: *d\n":               "contains it",
		"p:\n  <<:\n  - 1\n":             "f.yml:2: << needs another map",
		"p: &d\n  <<: *d\n":              "contains it",
		"p: {a: !vault x}\n":             "f.yml:1: ",
		"p: {}\n---\np: {}\n":            "f.yml:2: a second document",
		"\xff\xfep\x00:\x00 \x001\x00":   "only UTF-8",
		"p:\r  a: 1\r  k: 2\r  b: 3\nq:": "other data would change too",
	} {
		_, err := edited(t, text, "p:k", "1")
		assert.ErrorContains(t, err, want, text)
	}
}

func TestNotes(t *testing.T) {
	const text = "p:\n  a: 1\n  # mine\n  k: 2\n"
	d, err := modeltext.Parse("f.yml", []byte(text))
	require.NoError(t, err)
	for _, note := range []string{"first", "second"} {
		require.NoError(t, d.SetNote("file "+note))
		require.NoError(t, d.SetNote(note, "p", "k"))
	}
	require.Equal(t, "# muster: file second\np:\n  a: 1\n  # mine\n  # muster: second\n  k: 2\n", string(d.Bytes()))
	require.Equal(t, []string{"file second", "second", ""}, []string{d.Note(), d.Note("p", "k"), d.Note("p", "a")})
	require.NoError(t, d.Remove("p", "k"))
	require.Equal(t, "# muster: file second\np:\n  a: 1\n  # mine\n", string(d.Bytes()))
}

func TestJSONKeepsOrderAndTypes(t *testing.T) {
	data, err := modeltext.JSON("f.yml", []byte("z: &l [yes, 0644, '0644', 1.0, ~]\na: {x: *l}\n"))
	require.NoError(t, err)
	require.Equal(t, `{"z":[true,420,"0644",1.0,null],"a":{"x":[true,420,"0644",1.0,null]}}`, string(data))
}
