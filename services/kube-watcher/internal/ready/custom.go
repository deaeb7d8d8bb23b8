package ready

import (
	"fmt"
	"slices"
	"strings"
)

// NoStatus is the message for a custom resource whose controller has not written a status yet.
const NoStatus = "no controller has given it a status"

// Controllers report health in many different ways. These lists hold the widely used names whose meaning is clear.
var (
	// mustBeTrue lists the condition types that are True on a healthy object. The most informative type comes first,
	// because a verdict quotes only one condition.
	mustBeTrue = []string{
		"Ready", "Available", "Programmed", "Healthy", "Succeeded", "Established", "Synced", "Reconciled", "Accepted",
		"ResolvedRefs",
	}
	mustNotBeTrue = []string{"Degraded", "Failed", "NotReady"}
	unreadyPhases = []string{
		"pending", "creating", "initializing", "provisioning", "progressing", "updating",
		"notready", "degraded", "failed", "error",
	}
	// gatewayLists are the lists in a status whose items have their own conditions. Gateway API uses them for Gateways,
	// routes and policies respectively.
	gatewayLists = []string{"listeners", "parents", "ancestors"}
)

// builtinGroups are the built-in API groups that have a dot in their name, and so could be mistaken for groups of
// custom resources. An empty status is normal for their objects, so muster must not wait for a status.
var builtinGroups = []string{
	"admissionregistration.k8s.io", "apiextensions.k8s.io", "certificates.k8s.io", "flowcontrol.apiserver.k8s.io",
	"internal.apiserver.k8s.io", "networking.k8s.io", "resource.k8s.io", "scheduling.k8s.io", "storage.k8s.io",
}

// prometheusConfigKinds are the Prometheus operator's kinds that only hold configuration. By default the operator never
// writes their status.
var prometheusConfigKinds = []string{
	"ServiceMonitor", "PodMonitor", "Probe", "PrometheusRule", "ScrapeConfig", "AlertmanagerConfig",
}

// judgeGeneric judges a kind that has no rule of its own. The object is ready unless its status says otherwise, or it
// is a custom resource that is still waiting for its first status.
func judgeGeneric(o *object, hasStatus bool) Verdict {
	status, _ := o.Object["status"].(map[string]any)
	if hasStatus && isBlank(status) && expectsStatus(o) {
		return waiting(NoStatus)
	}
	verdicts := health(o)
	for _, key := range gatewayLists {
		for i, part := range list(o, "status", key) {
			for _, verdict := range health(&object{Object: map[string]any{"metadata": o.Object["metadata"], "status": part}}) {
				verdict.Message = fmt.Sprintf("status.%s[%d]: %s", key, i, verdict.Message)
				verdicts = append(verdicts, verdict)
			}
		}
	}
	if i := slices.IndexFunc(verdicts, func(v Verdict) bool { return v.State != Ready }); i >= 0 {
		return verdicts[i]
	}
	if len(verdicts) > 0 {
		return verdicts[0]
	}
	for _, key := range []string{"phase", "state"} {
		if phase := text(status, key); slices.Contains(unreadyPhases, strings.ToLower(phase)) {
			return waiting("status.%s is %s", key, phase)
		}
	}
	if status["ready"] == false {
		return waiting("status.ready is false")
	}
	return done("exists")
}

// health returns a verdict for each of an object's conditions that shows the object to be healthy or unhealthy.
func health(o *object) (verdicts []Verdict) {
	for _, conditionType := range mustBeTrue {
		if findCondition(o, conditionType).Type != "" {
			verdicts = append(verdicts, requireCondition(conditionType)(o))
		}
	}
	for _, conditionType := range mustNotBeTrue {
		if c := findCondition(o, conditionType); strings.EqualFold(c.Status, "True") {
			verdicts = append(verdicts, waiting("%s", join(c.Type+" is True", c.Reason, c.Message)))
		}
	}
	return verdicts
}

// isBlank reports whether a status is empty or holds only empty lists. The defaults of a CustomResourceDefinition can
// create such lists before any controller has run.
func isBlank(status map[string]any) bool {
	for _, value := range status {
		if entries, isList := value.([]any); !isList || len(entries) > 0 {
			return false
		}
	}
	return true
}

// expectsStatus reports whether an object is a custom resource whose controller should write a status.
func expectsStatus(o *object) bool {
	group := o.GroupVersionKind().Group
	if group == "monitoring.coreos.com" {
		return !slices.Contains(prometheusConfigKinds, o.GetKind())
	}
	return strings.Contains(group, ".") && !slices.Contains(builtinGroups, group)
}
