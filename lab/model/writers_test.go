package model_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/reclass"
)

const (
	writers = 20
	// The test starts waves of writers until it has killed this many writers in total.
	kills    = 20
	maxWaves = 50
	remark   = "# Set by operators and by minions.\n"
)

// writer returns the arguments for one of three kinds of edit. Each gives the node `shared` a parameter named key, by
// editing one of two files.
func writer(kind int, key string) []string {
	return [][]string{
		{"cluster-meta-present", key, "set"},
		{"node-present", "shared", "--param", key + "=set"},
		{"dynamic-node-present", key, "--class-mapping",
			fmt.Sprintf(`{r: {node_class: {value: [cluster.overrides]}, cluster_param: {%s: {value: set}}}}`, key)},
	}[kind%3]
}

func TestTwentyWritersOfWhichSomeAreKilled(t *testing.T) {
	t.Parallel()
	dir := newModel(t, map[string]string{
		"nodes/shared.yml": remark + "classes: [cluster.overrides]\n", "classes/cluster/overrides.yml": remark,
	})
	sh := musterlab.NewShell(t, "MUSTER_MODEL="+dir)
	stopReading := keepReading(t, dir)
	var acknowledged, killed []string
	kinds := map[string]int{}
	for wave := 0; len(killed) < kills; wave++ {
		require.Less(t, wave, maxWaves, "the writers always end before they can be killed")
		var keys []string
		var running []*labtest.Process
		for i := range writers {
			keys = append(keys, fmt.Sprintf("w%d-%d", wave, i))
			kinds[keys[i]] = i
			running = append(running, sh.Start("muster", append([]string{"model"}, writer(i, keys[i])...)...))
		}
		killMidWrite(dir, running)
		for i, p := range running {
			if code := p.Wait(); code == -1 {
				killed = append(killed, keys[i])
			} else {
				require.Zero(t, code, p.Output())
				acknowledged = append(acknowledged, keys[i])
			}
		}
	}
	stopReading()
	t.Logf("%d edits acknowledged, %d writers killed", len(acknowledged), len(killed))

	holds := func(keys []string) {
		nodes := debian(t, dir)
		for _, key := range keys {
			assert.Equal(t, "set", nodes["shared"]["_param"].(map[string]any)[key], key)
			assert.Equal(t, kinds[key]%3 == 2, nodes[key] != nil, "whether %s is a node", key)
		}
	}
	holds(acknowledged)
	for _, key := range killed {
		edit(t, sh, writer(kinds[key], key)...)
	}
	holds(append(acknowledged, killed...))
	for _, file := range []string{"nodes/shared.yml", "classes/cluster/overrides.yml"} {
		text, err := os.ReadFile(filepath.Join(dir, file))
		require.NoError(t, err)
		assert.Contains(t, string(text), remark)
	}
}

// killMidWrite kills half of the running writers. To interrupt a write, it kills each writer as soon as a half-written
// file appears. If no such file is seen, it kills the writer once one of the other writers has finished.
func killMidWrite(dir string, running []*labtest.Process) {
	oneFinished := make(chan struct{})
	go func() {
		running[len(running)/2+1].Wait()
		close(oneFinished)
	}()
	for victim := 0; victim < len(running); victim += 2 {
		for waiting := true; waiting; {
			select {
			case <-oneFinished:
				waiting = false
			case <-time.After(100 * time.Microsecond):
				waiting = !slices.ContainsFunc([]string{"nodes", "nodes/_generated", "classes/cluster"}, func(sub string) bool {
					_, err := os.Stat(filepath.Join(dir, sub, ".muster-edit"))
					return err == nil
				})
			}
		}
		running[victim].Kill()
	}
}

// keepReading resolves the whole model repeatedly, without taking the lock. It checks that the model always resolves,
// and that the node `shared` never loses a parameter.
func keepReading(t *testing.T, dir string) (stop func()) {
	done := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		for previousCount := 0; ; {
			select {
			case <-done:
				return
			case <-time.After(5 * time.Millisecond):
			}
			model, err := reclass.Open(dir)
			if err == nil {
				_, err = model.Inventory()
			}
			if !assert.NoError(t, err) {
				return
			}
			node, _ := model.Node("shared") // cannot fail, because Inventory has resolved it
			value, _ := node.Parameters.Get("_param")
			params, _ := value.(*reclass.Map)
			count := 0
			for range params.All() {
				count++
			}
			assert.GreaterOrEqual(t, count, previousCount)
			previousCount = count
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		reader.Wait()
	})
	t.Cleanup(stop)
	return stop
}
