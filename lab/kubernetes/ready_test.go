package kubernetes_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/lab/kubelab"
)

// define creates a custom resource definition with a status subresource, and returns the API path of its objects.
func (o *operator) define(group, kind string) string {
	plural := strings.ToLower(kind) + "s"
	o.Create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{metadata: {name: %[1]s.%[2]s}, spec: {
		group: %[2]s, scope: Namespaced, names: {plural: %[1]s, kind: %[3]s},
		versions: [{name: v1, served: true, storage: true, subresources: {status: {}},
			schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, plural, group, kind)
	kubelab.Until(o.t, "the kind is served and listed", func() bool {
		return o.Get(group+"/v1/"+plural) != nil && o.Get("/apis/"+group+"/v1") != nil &&
			strings.Contains(fmt.Sprint(o.Get("/apis")), group)
	})
	return group + "/v1/" + plural
}

// verdict is the expected result of waiting for one target.
type verdict struct{ target, reason, message string }

// expectWaits runs k8s.wait on objects that never change, and checks each result. Only the targets that should time out
// get a short timeout.
func (o *operator) expectWaits(verdicts []verdict) {
	o.t.Helper()
	stage := func(v verdict) string { return map[bool]string{true: "stuck", false: "settled"}[v.reason == "timeout"] }
	groups := map[string][]string{}
	for _, v := range verdicts {
		groups[stage(v)] = append(groups[stage(v)], v.target)
	}
	ended := o.muster("run", o.save("plan.yaml", `
targets: {stuck: [%s], settled: [%s]}
stages:
  - {name: stuck, action: k8s.wait, targets: stuck, timeout: 2s, ignore_errors: true}
  - {name: settled, action: k8s.wait, targets: settled, timeout: 10m, ignore_errors: true, after: []}
`, strings.Join(groups["stuck"], ", "), strings.Join(groups["settled"], ", ")))
	for _, v := range verdicts {
		ended.expect(stage(v)+" "+v.target, v.reason, v.message)
	}
}

// customStatuses tests the ways other than Ready=False in which controllers report that an object does not work.
func customStatuses(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	path := o.define("statuses.example", "Gadget")
	conditions := func(pairs ...string) string {
		for i, pair := range pairs {
			conditionType, status, _ := strings.Cut(pair, "=")
			pairs[i] = fmt.Sprintf("{type: %s, status: %q}", conditionType, status)
		}
		return "conditions: [" + strings.Join(pairs, ", ") + "]"
	}
	var verdicts []verdict
	for _, one := range []struct{ name, status, reason, message string }{
		{"unavailable", conditions("Available=False", "Reconciled=True"), "timeout", "Available is False"},
		{"available", conditions("Available=True", "Reconciled=True", "Degraded=False", "Paused=False"), "", "Available is True"},
		{"unprogrammed", conditions("Accepted=True", "Programmed=Unknown"), "timeout", "Programmed is Unknown"},
		{"programmed", conditions("Accepted=True", "Programmed=True"), "", "Programmed is True"},
		{"unsynced", conditions("Ready=True", "Synced=False"), "timeout", "Synced is False"},
		{"degraded", conditions("Available=True", "Degraded=True"), "timeout", "Degraded is True"},
		{"outdated", `conditions: [{type: Available, status: "True", observedGeneration: 1}]`, "timeout", "generation 1, not 2"},
		{"refused-route", "parents: [{" + conditions("Accepted=True") + "}, {" + conditions("Accepted=False") + "}]",
			"timeout", "status.parents[1]: Accepted is False"},
		{"accepted-route", "parents: [{" + conditions("Accepted=True", "ResolvedRefs=True") + "}]", "", "Accepted is True"},
		{"unseen-route", "parents: []", "timeout", "no controller has given it a status"},
		{"pending", "phase: Pending", "timeout", "status.phase is Pending"},
		{"running", "phase: Running", "", "exists"},
	} {
		o.Create(path, "{apiVersion: statuses.example/v1, kind: Gadget, metadata: {name: %s}}", one.name)
		o.Patch(path+"/"+one.name, "spec: {size: 2}")
		o.Patch(path+"/"+one.name+"/status", "status: {%s}", one.status)
		verdicts = append(verdicts, verdict{"gadgets.statuses.example/" + one.name, one.reason, one.message})
	}
	o.expectWaits(verdicts)
}

func lateClaims(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	for class, mode := range map[string]string{"late": "WaitForFirstConsumer", "early": "Immediate"} {
		o.Create("/apis/storage.k8s.io/v1/storageclasses",
			"{metadata: {name: %s}, provisioner: example.com/disks, volumeBindingMode: %s}", class, mode)
	}
	for name, class := range map[string]string{"unused": "late", "used": "late", "eager": "early", "classless": "missing"} {
		o.Create("persistentvolumeclaims", `{metadata: {name: %s},
			spec: {storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name, class)
	}
	o.Create("pods", `{metadata: {name: db},
		spec: {containers: [{name: app, image: app}], volumes: [{name: data, persistentVolumeClaim: {claimName: used}}]}}`)
	o.expectWaits([]verdict{
		{"pvc/unused", "", "it will be bound when a pod uses it"},
		{"pvc/used", "timeout", "pod db needs it"},
		{"pvc/eager", "timeout", "not Bound"},
		{"pvc/classless", "timeout", "there is no storage class missing"},
	})
}

func statusNeverWritten(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.define("silent.example", "Rule")
	o.define("monitoring.coreos.com", "ServiceMonitor")
	o.save("manifests/all.yaml", `
{apiVersion: silent.example/v1, kind: Rule, metadata: {name: one}}
---
{apiVersion: silent.example/v1, kind: Rule, metadata: {name: two}}
---
{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: web}}
`)
	o.act("k8s.apply", "wait: false")()
	o.expectWaits([]verdict{
		{"servicemonitor/web", "", "exists"},
		{"rule/one", "timeout",
			"no controller has given it a status (if no controller ever will, give the stage ready_if_exists: [Rule])"},
	})
	for _, exempt := range []string{"Rule", "rules.silent.example", "rule/one, rule/" + o.Name + "/two"} {
		assert.Zero(t, o.act("k8s.apply", "ready_if_exists: ["+exempt+"]")().Lost, exempt)
	}
	ended := o.muster("wait", "k8s", "rules", "--timeout", "2", "--max-fail-percentage", "100",
		"--ready-if-exists", "rule/one,rule/elsewhere/two,rules.other.example")
	ended.expect("wait rule/one", "", "exists")
	ended.expect("wait rule/two", "timeout", "no controller")
}
