package reclass_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

func randomMap(random *rand.Rand, depth int) string {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var entries []string
	for range random.IntN(4) {
		kind := pick("s", "s", "l", "m")
		value := pick("1", "x", "~", "'${given}'", "'${_reclass_:name:full}!'")
		if kind == "l" {
			value = pick("["+value+"]", "'${list}'")
		} else if kind == "m" && depth > 0 {
			value = pick(randomMap(random, depth-1), randomMap(random, depth-1), "'${map}'")
		}
		entries = append(entries, pick("", "", "", "", "~")+kind+pick("a", "b")+": "+value)
	}
	return "{" + strings.Join(entries, ", ") + "}"
}

// Nodes that are resolved together share the values of their classes. Each node is compared with the same node from a newly
// opened model, where nothing is shared.
func TestNodesThatShareClassesResolveAsTheyDoAlone(t *testing.T) {
	for seed := range uint64(25) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := files{"classes/base.yml": "parameters: {given: 0, list: [1], map: {sa: '${given}', sz: 2}}"}
		for _, class := range []string{"a", "b"} {
			f["classes/"+class+".yml"] = "classes: [base]\nparameters: {top: " + randomMap(random, 3) + "}"
		}
		for n := range 8 {
			f[fmt.Sprintf("nodes/n%d.yml", n)] = fmt.Sprintf(
				"classes: [a, b]\nparameters: {given: %d, top: %s}", n, randomMap(random, 3))
		}
		dir := f.write(t)
		model, err := reclass.Open(dir)
		require.NoError(t, err)
		nodes, err := model.Inventory()
		require.NoError(t, err, "seed %d", seed)
		require.Len(t, nodes, 8)
		for _, node := range nodes {
			unshared, err := reclass.Open(dir)
			require.NoError(t, err)
			alone, err := unshared.Node(node.Name)
			require.NoError(t, err)
			want, err := json.Marshal(alone)
			require.NoError(t, err)
			got, err := json.Marshal(node)
			require.NoError(t, err)
			require.Equal(t, string(want), string(got), "seed %d", seed)
		}
	}
}
