package ready

import (
	"fmt"
	"slices"
	"strings"
)

// NoStatus is the message for a custom resource whose controller has written nothing yet.
const NoStatus = "no controller has given it a status"

// Controllers do not agree on how to report health. These are the words in wide use whose meaning is clear.
var (
	// mustBeTrue has the most telling condition first.
	mustBeTrue = []string{
		"Ready", "Available", "Programmed", "Healthy", "Succeeded", "Established", "Synced", "Reconciled", "Accepted",
		"ResolvedRefs",
	}
	mustNotBeTrue = []string{"Degraded", "Failed", "NotReady"}
	unreadyPhases = []string{
		"pending", "creating", "initializing", "provisioning", "progressing", "updating",
		"notready", "degraded", "failed", "error",
	}
	// parts are the lists in which Gateway API keeps conditions: of a Gateway, a route and a policy.
	parts = []string{"listeners", "parents", "ancestors"}
)

// builtinGroups are those with a dot whose kinds are no custom resources, and may have an empty status for ever.
var builtinGroups = []string{
	"admissionregistration.k8s.io", "apiextensions.k8s.io", "certificates.k8s.io", "flowcontrol.apiserver.k8s.io",
	"internal.apiserver.k8s.io", "networking.k8s.io", "resource.k8s.io", "scheduling.k8s.io", "storage.k8s.io",
}

// prometheusSettings are the Prometheus operator's kinds that only configure a server. By default it gives them no status.
var prometheusSettings = []string{
	"ServiceMonitor", "PodMonitor", "Probe", "PrometheusRule", "ScrapeConfig", "AlertmanagerConfig",
}

// other judges a kind that has no rule of its own. Nothing in its status may say that it does not work.
func other(o *object, hasStatus bool) Verdict {
	status, _ := o.Object["status"].(map[string]any)
	if hasStatus && isBlank(status) && expectsStatus(o) {
		return waiting(NoStatus)
	}
	verdicts := health(o)
	for _, key := range parts {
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

// health returns a verdict for each of an object's conditions that speaks for or against it.
func health(o *object) (verdicts []Verdict) {
	for _, conditionType := range mustBeTrue {
		if find(o, conditionType).Type != "" {
			verdicts = append(verdicts, needs(conditionType)(o))
		}
	}
	for _, conditionType := range mustNotBeTrue {
		if c := find(o, conditionType); strings.EqualFold(c.Status, "True") {
			verdicts = append(verdicts, waiting("%s", join(c.Type+" is True", c.Reason, c.Message)))
		}
	}
	return verdicts
}

// isBlank tells whether a status holds nothing but empty lists, as a definition's defaults can leave it.
func isBlank(status map[string]any) bool {
	for _, value := range status {
		if entries, isList := value.([]any); !isList || len(entries) > 0 {
			return false
		}
	}
	return true
}

func expectsStatus(o *object) bool {
	group := o.GroupVersionKind().Group
	if group == "monitoring.coreos.com" {
		return !slices.Contains(prometheusSettings, o.GetKind())
	}
	return strings.Contains(group, ".") && !slices.Contains(builtinGroups, group)
}
