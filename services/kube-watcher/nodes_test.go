package kubewatcher_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/process/simclock"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// These tests cover timeouts, and answers that a real API server gives only in a race. lab/kubernetes has the rest.

// cordonedNode is a fake API server whose node cmp1 is Ready, runs the boot b1, and was cordoned by muster.
type cordonedNode struct {
	*server
	renewals atomic.Int32 // how often the kubelet will still renew its Lease; it does so once for each read
	patches  atomic.Int32
}

func startCordonedNode(t *testing.T) *cordonedNode {
	n := newCordonedNode(t)
	n.serve()
	return n
}

// newCordonedNode starts the fake API server, but not the worker.
func newCordonedNode(t *testing.T) *cordonedNode {
	const node = `{"apiVersion": "v1", "kind": "Node", "spec": {"unschedulable": true},
		"metadata": {"name": "cmp1",
			"managedFields": [{"manager": "muster-drain", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]},
		"status": {"nodeInfo": {"bootID": "b1"}, "conditions": [{"type": "Ready", "status": "True"}]}}`
	n := &cordonedNode{server: newServer(t)}
	n.ready.Store(true)
	n.Clock = simclock.Start(t.Context())
	n.mux.HandleFunc("/api/v1/nodes/cmp1", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPatch {
			n.patches.Add(1)
		}
		fmt.Fprint(w, node)
	})
	// The kubelet's clock is years ahead, and runs backwards.
	const lease = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/cmp1"
	n.mux.HandleFunc(lease, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
			"spec": {"renewTime": "2099-01-01T00:00:0%dZ"}}`, max(0, n.renewals.Add(-1)+1))
	})
	return n
}

// afterSalt is a plan in which an earlier stage may have rebooted the node.
var afterSalt = &plan.Plan{Stages: []plan.Stage{{Name: "stage", After: []int{1}}, {Action: "salt.state"}}}

func TestAReadyCountsOnlyOnceTheKubeletIsHeardFrom(t *testing.T) {
	for name, c := range map[string]struct {
		renewals int32
		bootID   string
		drained  string // the boot id at the time of the drain
		ignore   bool
		doubt    string
	}{
		"a silent kubelet":           {doubt: "may be from before a reboot"},
		"one renewal":                {renewals: 1, doubt: "may be from before a reboot"},
		"two renewals":               {renewals: 2},
		"the last boot":              {bootID: "b2", doubt: "is from before the reboot"},
		"the right boot":             {renewals: 2, bootID: "B1\n"},
		"the right boot, down again": {bootID: "b1", doubt: "may be from before a reboot"},
		"another boot":               {renewals: 2, bootID: "b2", doubt: `reports the boot id "b1", not "b2"`},
		"another boot, accepted":     {renewals: 2, bootID: "b2", ignore: true},
		"the drained boot":           {renewals: 2, bootID: "b2", drained: "b1", doubt: `reports the boot id "b1", not "b2"`},
		"a later boot":               {renewals: 2, bootID: "b2", drained: "b0"},
		"a later boot, down again":   {bootID: "b2", drained: "b0", doubt: "before a reboot"},
	} {
		for _, a := range []action.Action{spec.Uncordon.Action(), spec.Wait.Action()} {
			t.Run(name+"/"+a.Name, func(t *testing.T) {
				t.Parallel()
				n := startCordonedNode(t)
				n.renewals.Store(c.renewals)
				try := n.Open(bustest.Try{
					Action: a, Target: "node/cmp1", With: map[string]any{"ignore_boot_id": c.ignore},
					Inputs: map[string]any{"boot_id": c.bootID, "drained_boot_id": c.drained}, Plan: afterSalt,
				})
				if c.doubt == "" {
					assert.Equal(t, api.Succeeded, try.Result().Status)
					assert.Equal(t, a.Name == spec.Uncordon.Name, n.patches.Load() == 1)
					return
				}
				try.Progress(c.doubt)
				for n.renewals.Load() > -3 && c.renewals < 2 { // let several more looks pass
					n.Clock.Sleep(time.Second)
				}
				try.Stop()
				assert.Equal(t, api.Skipped, try.Result().Status)
				assert.Zero(t, n.patches.Load())
			})
		}
	}
}

func TestANodeThatNoWorkerWatchedDoesNotTimeOut(t *testing.T) {
	for _, a := range []action.Action{spec.Uncordon.Action(), spec.Wait.Action()} {
		n := newCordonedNode(t)
		try := n.Open(bustest.Try{Action: a, Target: "node/cmp1", Plan: afterSalt, Timeout: -time.Minute})
		n.serve()
		assert.Equal(t, api.ReasonInterrupted, try.Result().Reason, a.Name)
	}
}

func (n *cordonedNode) hasPod(evict http.HandlerFunc) {
	n.answer("/api/v1/pods", `{"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {
		"namespace": "shop", "name": "web", "uid": "u1", "ownerReferences": [{"kind": "ReplicaSet", "controller": true}]}}]}`)
	n.mux.HandleFunc("POST /api/v1/namespaces/shop/pods/web/eviction", evict)
}

func TestADrainThatTimesOutNamesItsObstacleAndEvictsNothing(t *testing.T) {
	const budget = `"reason": "TooManyRequests", "details": {"causes": [{"reason": "DisruptionBudget",
		"message": "The disruption budget web needs 2 healthy pods and has 2 currently"}]}`
	for want, answer := range map[string]string{
		"the disruption budget web needs 2 healthy pods and has 2 currently": `"code": 429, ` + budget,
		"a webhook says: later": `"code": 429, "message": "a webhook says: later"`,
		"no such pod":           `"code": 404, "message": "no such pod"`,
		"another UID":           `"code": 409, "message": "another UID"`,
		"namespace ends": `"code": 403, "message": "namespace ends",
			"details": {"causes": [{"reason": "NamespaceTerminating"}]}`,
	} {
		n := startCordonedNode(t)
		n.hasPod(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			assert.Contains(t, string(body), `"deleteOptions":{"preconditions":{"uid":"u1"},"dryRun":["All"]}`)
			var code int
			_, _ = fmt.Sscanf(answer, `"code": %d`, &code)
			w.WriteHeader(code)
			fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", %s}`, answer)
		})
		result := n.Do(bustest.Try{Action: spec.Drain.Action(), Target: "CMP1", Timeout: -time.Minute})
		assert.Equal(t, api.Result{
			Status: api.Failed, Reason: api.ReasonTimeout, Message: "cordoned: cannot evict pod shop/web: " + want + " after 1m",
			Outputs: map[string]any{"cordoned_node": "cmp1", "drained_boot_id": "b1"},
		}, result)
	}
}

func TestAnAcceptedEvictionIsNotSuccess(t *testing.T) {
	n := startCordonedNode(t)
	n.hasPod(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Status", "status": "Success", "code": 201}`)
	})
	try := n.Open(bustest.Try{Action: spec.Drain.Action(), Target: "cmp1"})
	try.Progress("cordoned: pod shop/web still terminating")
	try.Stop()
	assert.Equal(t, api.Skipped, try.Result().Status)
	assert.True(t, strings.HasPrefix(try.Text(), "evicted pod shop/web\n"), try.Text())
}

func TestADrainOfSomethingElseIsRefused(t *testing.T) {
	n := startCordonedNode(t)
	for _, target := range []string{"pod/shop/web", "node/", "deployment/cmp1"} {
		result := n.Do(bustest.Try{Action: spec.Drain.Action(), Target: target})
		require.Equal(t, api.ReasonInvalid, result.Reason, target)
	}
}
