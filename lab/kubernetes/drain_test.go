package kubernetes_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// The scenarios in this file use a node that has no kubelet, and is named after the tenant. No controller runs.

// nodePlan writes a plan with one stage, "it", for one node. with is added to the stage's parameters.
func (o *operator) nodePlan(action, node, with string) string {
	return o.save(action+".yaml", `
targets: {nodes: [%s]}
stages: [{name: it, action: %s, targets: nodes, with: {wait_sleep: 200ms, %s}}]`, node, action, with)
}

func (o *operator) cordoned(node string) bool {
	cordoned, _, _ := unstructured.NestedBool(o.Get("/api/v1/nodes/"+node).Object, "spec", "unschedulable")
	return cordoned
}

func newNodeOperator(t *testing.T, c *kubelab.Cluster, verbs ...string) *operator {
	o := newOperator(t, c, verbs...)
	o.Create("/api/v1/nodes", "metadata: {name: %s, labels: {kubelet: none}}", o.Name)
	t.Cleanup(func() { o.Delete("/api/v1/nodes/" + o.Name) })
	return o
}

const (
	replicated = "ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: u1, controller: true}]"
	// goesAtOnce lets a pod be deleted without a kubelet's confirmation.
	goesAtOnce = "terminationGracePeriodSeconds: 0"
)

// place creates a ready pod with the label app=web on the operator's node. metadata and podSpec are added to the pod.
func (o *operator) place(name, metadata, podSpec string) {
	o.Create("pods", `{metadata: {name: %s, labels: {app: web}, %s},
		spec: {nodeName: %s, containers: [{name: a, image: a}], %s}}`, name, metadata, o.Name, podSpec)
	o.Patch("pods/"+name+"/status", podReady)
}

func (o *operator) podNames() (names []string) {
	for _, pod := range o.List("pods") {
		names = append(names, pod.GetName())
	}
	return names
}

func (o *operator) drain(with string) outcome {
	return o.muster("run", o.nodePlan("k8s.drain", o.Name, with))
}

func (o *operator) awaitTerminating(pod string) {
	kubelab.Until(o.t, pod+" is evicted", func() bool { return o.Get("pods/"+pod).GetDeletionTimestamp() != nil })
}

func consents(t *testing.T, c *kubelab.Cluster) {
	o := newNodeOperator(t, c, "*")
	const ofDaemonSet = "ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: %s, uid: %s, controller: true}]"
	agent := o.Create("apps/v1/daemonsets", "{metadata: {name: agent}, spec: {%s}}", template("agent", "agent"))
	o.place("agent", fmt.Sprintf(ofDaemonSet, "agent", agent.GetUID()), goesAtOnce)
	o.place("orphan", fmt.Sprintf(ofDaemonSet, "deleted", "u2"), goesAtOnce)
	o.place("bare", "", goesAtOnce)
	o.place("cache", replicated, goesAtOnce+", volumes: [{name: v, emptyDir: {}}]")
	o.place("static", "annotations: {kubernetes.io/config.mirror: x}", goesAtOnce)
	o.place("web", replicated, goesAtOnce)

	o.drain("").expect("it "+o.Name, spec.ReasonNeedsConsent, fmt.Sprintf("not cordoned: "+
		"pod %[1]s/cache would lose the data in an emptyDir (set delete_emptydir_data: true); "+
		"pods %[1]s/bare, %[1]s/orphan would not be replaced by any controller (set force: true); "+
		"pod %[1]s/agent would stay, as part of a DaemonSet (set ignore_daemonsets: true)", o.Name))
	assert.False(t, o.cordoned(o.Name))
	assert.Len(t, o.podNames(), 6)

	const all = "force: true, ignore_daemonsets: true, delete_emptydir_data: true"
	assert.Equal(t, map[string]any{"cordoned": true, "evicted": 4.0}, o.drain(all).expect("it "+o.Name, "", "drained").Changes)
	assert.Equal(t, []string{"agent", "static"}, o.podNames())
	assert.Empty(t, o.drain(all).changes())
	o.Delete("apps/v1/daemonsets/agent")

	long := o.Name + ".dc1.example"
	o.muster("run", o.nodePlan("k8s.drain", long, "")).expect("it "+long, spec.ReasonNoNode, "set short_name: true")
}

func hopelessEvictions(t *testing.T, c *kubelab.Cluster) {
	o := newNodeOperator(t, c, "get", "list", "patch")
	o.place("web", replicated, goesAtOnce)
	o.drain("").expect("it "+o.Name, "forbidden", `cannot create resource "pods/eviction"`)
	assert.False(t, o.cordoned(o.Name))

	o = newNodeOperator(t, c, "*")
	o.place("web", replicated, goesAtOnce)
	o.Create("policy/v1/poddisruptionbudgets", budget, "one", 0)
	o.Create("policy/v1/poddisruptionbudgets", budget, "two", 0)
	o.drain("").expect("it "+o.Name, "rejected", "pod "+o.Name+"/web: it has more than one disruption budget (one, two)")
	assert.False(t, o.cordoned(o.Name))
}

func cordons(t *testing.T, c *kubelab.Cluster) {
	o := newNodeOperator(t, c, "*")
	row, path := "it "+o.Name, "/api/v1/nodes/"+o.Name
	kubectl := func(verb string) { require.Zero(t, o.Run("kubectl", verb, o.Name).Code) }
	uncordon := func() api.Target {
		ended := o.postUntilEnd("first", o.begin("run", o.save("block.yaml", `
targets: {nodes: [%s]}
stages:
  - name: roll
    targets: nodes
    stages:
      - {name: it, action: k8s.uncordon, with: {wait_sleep: 200ms}}
      - {name: next, action: k8s.wait, with: {kind: Node}}`, o.Name)))
		assert.Zero(t, ended.code, ended.log)
		ended.expect("next "+o.Name, "", "Ready")
		return ended.rows[row]
	}
	leftCordoned := func(by string) {
		result := uncordon()
		assert.Equal(t, api.Ignored, result.Status)
		assert.Equal(t, spec.ReasonLeftCordoned, result.Reason)
		assert.Equal(t, "Ready, but left cordoned, because "+by+" cordoned it", result.Message)
		assert.True(t, o.cordoned(o.Name))
	}

	kubectl("cordon")
	assert.False(t, o.drain("").expect(row, "", "kubectl had already cordoned the node").Changed)
	leftCordoned("kubectl")

	// A person lifts muster's cordon, and later cordons the node for a reason of their own.
	kubectl("uncordon")
	assert.True(t, o.drain("").expect(row, "", "drained").Changed)
	kubectl("uncordon")
	kubectl("cordon")
	leftCordoned("kubectl")

	// The node has no managedFields, as after an upgrade from an old release.
	kubectl("uncordon")
	o.Patch(path, "metadata: {managedFields: [{}]}")
	kubectl("cordon")
	leftCordoned("someone else")
	kubectl("uncordon")

	// Another program joins muster's cordon, and later withdraws.
	o.drain("")
	const repair = "{apiVersion: v1, kind: Node, metadata: {name: %s}, spec: {%s}}"
	o.Apply(path+"?fieldManager=repair", repair, o.Name, "unschedulable: true")
	leftCordoned("repair")
	o.Apply(path+"?fieldManager=repair", repair, o.Name, "")
	assert.Equal(t, map[string]any{"uncordoned": true}, uncordon().Changes)
	assert.False(t, o.cordoned(o.Name))
}

// deadNode has a pod whose eviction is accepted, but which no kubelet ever stops.
func deadNode(t *testing.T, c *kubelab.Cluster) {
	o := newNodeOperator(t, c, "*")
	o.place("web", replicated, "")
	end := o.begin("run", "--id", "dead", o.nodePlan("k8s.drain", o.Name, ""))
	o.awaitWhy("dead", "pod "+o.Name+"/web still terminating, and the node is not Ready")
	o.Patch("/api/v1/nodes/"+o.Name, "spec: {unschedulable: null}")
	end().expect("it "+o.Name, spec.ReasonUncordoned, "someone uncordoned the node")
	assert.False(t, o.cordoned(o.Name))

	// A pod of the same name on another node, as a StatefulSet would make, is neither awaited nor evicted.
	end = o.begin("retry", "dead")
	kubelab.Until(t, "the retry has cordoned the node", func() bool { return o.cordoned(o.Name) })
	o.Delete("pods/web?gracePeriodSeconds=0")
	o.pod("web", podReady)
	end().expect("it "+o.Name, "", "drained")
	assert.Nil(t, o.Get("pods/web").GetDeletionTimestamp())
	o.Delete("pods/web")
}

// newBudget has a budget that no controller has seen. The server then answers with Retry-After.
func newBudget(t *testing.T, c *kubelab.Cluster) {
	o := newNodeOperator(t, c, "*")
	o.place("web", replicated, goesAtOnce)
	o.Create("policy/v1/poddisruptionbudgets", budget, "new", 0)
	end := o.begin("run", "--id", "new", o.nodePlan("k8s.drain", o.Name, ""))
	o.awaitWhy("new", "cannot evict pod "+o.Name+"/web: the disruption budget new is still being processed by the server")
	o.Delete("policy/v1/poddisruptionbudgets/new")
	end().expect("it "+o.Name, "", "drained")
	assert.Empty(t, o.podNames())
}

// arrivals has pods that come to the node after it was cordoned.
func arrivals(t *testing.T, c *kubelab.Cluster) {
	o := newNodeOperator(t, c, "*")
	o.place("slow", replicated, "")
	end := o.begin("run", o.nodePlan("k8s.drain", o.Name, ""))
	o.awaitTerminating("slow")
	o.place("tolerant", replicated, goesAtOnce+", tolerations: [{operator: Exists}]")
	o.place("late", replicated, goesAtOnce)
	o.Delete("pods/slow?gracePeriodSeconds=0")
	end().expect("it "+o.Name, "", "drained; left pod "+o.Name+"/tolerant")
	assert.Equal(t, []string{"tolerant"}, o.podNames())

	o.place("pinned0", replicated, "")
	end = o.begin("run", o.nodePlan("k8s.drain", o.Name, ""))
	for i := range 3 {
		o.awaitTerminating(fmt.Sprint("pinned", i))
		o.place(fmt.Sprint("pinned", i+1), replicated, "")
	}
	end().expect("it "+o.Name, spec.ReasonPodsReturn, "new pods keep arriving")
}
