package yamldoc_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

type entry = yamldoc.Entry[string]

// newReader returns a reader that names keys by their text, and follows every merge.
func newReader(order yamldoc.Order) *yamldoc.MapReader[string] {
	r := &yamldoc.MapReader[string]{Order: order}
	r.Name = func(key, _ *yaml.Node) (string, bool, error) { return yamldoc.Unalias(key).Value, true, nil }
	r.Merged = func(m yamldoc.Merge) ([]entry, error) { return r.Entries(yamldoc.Unalias(m.Source)) }
	return r
}

// lastValue returns the value of a document's last key.
func lastValue(t *testing.T, text string) *yaml.Node {
	t.Helper()
	root, problem := yamldoc.Read([]byte(text))
	require.Nil(t, problem, text)
	return root.Content[len(root.Content)-1]
}

func describe(entries []entry) string {
	var words []string
	for _, e := range entries {
		words = append(words, e.Name+"="+e.Value.Value)
	}
	return strings.Join(words, " ")
}

const anchors = "a: &a {x: a, y: a}\nb: &b {z: b, y: b}\nlist: &list [*a, *b]\n"

func TestOrderAndPrecedence(t *testing.T) {
	for _, c := range []struct{ text, mergedFirst, ownFirst string }{
		{`{}`, "", ""},
		{`{q: 1, p: 2}`, "q=1 p=2", "q=1 p=2"},
		{`{q: 1, p: 2, q: 3}`, "q=3 p=2", "q=1 p=2"},
		{`{q: 1, <<: *a}`, "x=a y=a q=1", "q=1 x=a y=a"},
		{`{y: 1, <<: *a}`, "x=a y=1", "y=1 x=a"},
		{`{<<: [*a, *b]}`, "z=b y=a x=a", "x=a y=a z=b"},
		{`{<<: *list}`, "z=b y=a x=a", "x=a y=a z=b"},
		{`{<<: *a, <<: *b}`, "x=a y=b z=b", "x=a y=a z=b"},
		{`{<<: {<<: *a, x: 1}, q: 2}`, "x=1 y=a q=2", "q=2 x=1 y=a"},
		{`{<<: [], q: 1}`, "q=1", "q=1"},
		{`{"<<": 1}`, "<<=1", "<<=1"},
		{`{&merge <<: *a, *merge : *b}`, "x=a y=b z=b", "x=a y=a z=b"},
	} {
		for order, want := range []string{yamldoc.MergedFirst: c.mergedFirst, yamldoc.OwnFirst: c.ownFirst} {
			entries, err := newReader(yamldoc.Order(order)).Entries(lastValue(t, anchors+"m: "+c.text))
			require.NoError(t, err)
			assert.Equal(t, want, describe(entries), "%s in order %d", c.text, order)
		}
	}
}

func TestARepeatedKeyKeepsItsFirstNameAndTakesItsLastLine(t *testing.T) {
	r := newReader(yamldoc.MergedFirst)
	r.Identity = strings.ToLower
	entries, err := r.Entries(lastValue(t, "m:\n  key: 1\n  KEY: 2\n"))
	require.NoError(t, err)
	require.Equal(t, "key=2", describe(entries))
	require.Equal(t, 3, entries[0].Key.Line)
}

func TestCountIncludesRepeatsButNotEntriesLeftOut(t *testing.T) {
	r := newReader(yamldoc.OwnFirst)
	r.Name = func(key, _ *yaml.Node) (string, bool, error) { return key.Value, key.Value != "skip", nil }
	var counts [][2]int
	r.Count = func(own, merged int) error {
		counts = append(counts, [2]int{own, merged})
		return nil
	}
	entries, err := r.Entries(lastValue(t, anchors+"m: {q: 1, q: 2, skip: 3, <<: [*a, *a]}"))
	require.NoError(t, err)
	require.Equal(t, "q=1 x=a y=a", describe(entries))
	require.Equal(t, [][2]int{{2, 0}, {2, 0}, {2, 4}}, counts)
}

func TestTheFirstErrorInTheFileIsReturned(t *testing.T) {
	errName, errMerged, errCount := errors.New("name"), errors.New("merged"), errors.New("count")
	r := yamldoc.MapReader[string]{
		Name:   func(_, _ *yaml.Node) (string, bool, error) { return "", false, errName },
		Merged: func(yamldoc.Merge) ([]entry, error) { return nil, errMerged },
		Count:  func(_, _ int) error { return errCount },
	}
	for text, want := range map[string]error{"{k: 1, <<: 2}": errName, "{<<: 2, k: 1}": errMerged, "{}": errCount} {
		_, err := r.Entries(lastValue(t, "m: "+text))
		assert.Same(t, want, err, text)
	}
}

// randomMap returns a random YAML map, which may merge inline maps and the anchors m0 to m<anchors-1>. No key is repeated,
// not even <<, because the YAML library refuses repeated keys.
func randomMap(random *rand.Rand, anchors, depth int) string {
	var entries []string
	for _, key := range random.Perm(6)[:random.IntN(5)] {
		entries = append(entries, fmt.Sprintf("k%d: v%d", key, random.Uint32()))
	}
	var sources []string
	for range random.IntN(4) {
		if anchors > 0 && random.IntN(3) > 0 {
			sources = append(sources, fmt.Sprintf("*m%d", random.IntN(anchors)))
		} else if depth < 2 {
			sources = append(sources, randomMap(random, anchors, depth+1))
		}
	}
	if len(sources) == 1 && random.IntN(2) == 0 {
		entries = append(entries, "<<: "+sources[0])
	} else if len(sources) > 0 {
		entries = append(entries, "<<: ["+strings.Join(sources, ", ")+"]")
	}
	random.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
	return "{" + strings.Join(entries, ", ") + "}"
}

func TestMergesAgreeWithTheYAMLLibrary(t *testing.T) {
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var text string
		for i := range 1 + random.IntN(4) {
			text += fmt.Sprintf("m%d: &m%[1]d %s\n", i, randomMap(random, i, 0))
		}
		mapping := lastValue(t, text)
		want := map[string]string{}
		require.NoError(t, mapping.Decode(&want), "seed %d:\n%s", seed, text)
		for _, order := range []yamldoc.Order{yamldoc.MergedFirst, yamldoc.OwnFirst} {
			entries, err := newReader(order).Entries(mapping)
			require.NoError(t, err)
			got := map[string]string{}
			for _, e := range entries {
				got[e.Name] = e.Value.Value
			}
			require.Equal(t, want, got, "seed %d, order %d:\n%s", seed, order, text)
			require.Len(t, entries, len(want), "seed %d, order %d:\n%s", seed, order, text)
		}
	}
}
