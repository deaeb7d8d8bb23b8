package reclass_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/python"
	"github.com/muster-fleet/muster/pkg/reclass"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first of the random models")
	models    = flag.Int("models", 2000, "how many random models must get the same answer from reclass as it is")
)

func writeModel(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
}

// randomRun writes a model, and returns a command line for it.
func randomRun(t *testing.T, seed uint64, dir string) []string {
	output, argv := []string{"json", "json", "yaml"}[seed%3], []string{"reclass", "-n"}
	if others := [][]string{
		{"reclass-salt", "-p"}, {"reclass-ansible", "-t"}, {"reclass", "-i"}, {"reclass-salt", "-t"}, {"reclass-ansible", "-l"},
	}; seed%50 < uint64(len(others)) {
		argv = others[seed%50]
	}
	// reclass gets queries wrong when it resolves all nodes at once, so only one-node commands get a model with queries.
	oneNode := seed%50 < 2 || seed%50 > 4
	files, node := randomModel(seed, output == "yaml", oneNode)
	writeModel(t, dir, files)
	if oneNode {
		argv = append(argv, node)
	}
	return append(argv, "-r", "-o", output, "-b", dir)
}

// TestRandomModels compares muster's exit code and exact output with reclass's. Any difference must come from a known
// bug in reclass. With those bugs patched, reclass must either give muster's answer, or crash where muster reports an
// error.
func TestRandomModels(t *testing.T) {
	t.Parallel()
	for i, name := range []string{"first", "second"} {
		t.Run(name+" of each two seeds", func(t *testing.T) {
			t.Parallel()
			compareModels(t, *firstSeed+uint64(i), (*models+1)/2)
		})
	}
}

// compareModels compares muster with reclass on the random models of the seeds first, first+2, first+4 and so on. It
// stops once the number of models on which muster and unpatched reclass agree reaches enough.
func compareModels(t *testing.T, first uint64, enough int) {
	o, root := startOracle(t), t.TempDir()
	var answers, refusals, repaired, crashes int
	same := func(a, b outcome) bool { return a.Code == b.Code && a.timeless() == b.timeless() }
	for seed := first; answers+refusals < enough; seed += 2 {
		dir := filepath.Join(root, strconv.FormatUint(seed, 10))
		argv := randomRun(t, seed, dir)
		ours := dropIn(dir, argv...)
		theirs := o.run(t, false, dir, argv...)
		agreed := same(theirs, ours)
		if !agreed {
			theirs = o.run(t, true, dir, argv...)
		}
		switch {
		case agreed && ours.Code == 0:
			answers++
		case agreed:
			refusals++
		case same(theirs, ours):
			repaired++
		case theirs.Crash != "" && ours.Code == 65:
			crashes++
		default:
			said := fmt.Sprintf("-seed %d, %v\nreclass: %s%s\nmuster: %s", seed, argv, theirs.Err, theirs.Crash, ours.Err)
			assert.Equal(t, theirs.Code, ours.Code, said)
			require.Equal(t, theirs.timeless(), ours.timeless(), said)
		}
		if seed%8 < 2 {
			requireSharingChangesNothing(t, dir)
		}
		require.NoError(t, os.RemoveAll(dir))
	}
	t.Logf("%d same answers and %d same refusals; %d the same once reclass is repaired; %d errors where it crashes",
		answers, refusals, repaired, crashes)
	require.Greater(t, answers, refusals, "most models should resolve")
}

// requireSharingChangesNothing checks that each node resolves the same in a newly opened model as in a model that has
// cached the merged classes of other nodes.
func requireSharingChangesNothing(t *testing.T, dir string) {
	shared, err := reclass.Open(dir)
	require.NoError(t, err)
	for _, name := range shared.Nodes() {
		want, wantErr := resolve(dir, name)
		for range 3 {
			got, err := shared.Node(name)
			require.Equal(t, fmt.Sprint(wantErr), fmt.Sprint(err), dir)
			require.Equal(t, plain(want), plain(got), dir)
		}
	}
}

func plain(node *reclass.Node) []string {
	if node == nil {
		return nil
	}
	return append(node.Warnings, python.Repr([]any{(*python.Dict)(node.Parameters), (*python.Dict)(node.Exports)}))
}
