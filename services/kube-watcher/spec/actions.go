package spec

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// The Kubernetes actions. By default a target's name identifies its object, as kind/namespace/name or kind/name.
// Parameters can identify the object instead.
var (
	// Apply applies a manifest with server-side apply, and waits until the object is ready.
	//
	// The field manager is `muster`. The report lists the fields that changed, but never their values. A change of status
	// is no change.
	//
	// The try fails as `mismatch` if, during the wait, another object takes the name, or another writer changes what
	// muster applied to a pod template.
	//
	// All objects of a stage are applied at once. An object waits for a missing namespace, definition, service account,
	// priority class or runtime class. Put anything else that must come first in an earlier stage.
	Apply = action.Spec[ApplyParams]{
		Name: "k8s.apply", Service: service, Effect: action.Changes, Timeout: 2 * time.Minute,
		Defaults: ApplyParams{Wait: true, WaitSleep: k8sWaitSleep},
	}
	// Wait waits until an object is ready or gone. With a selector, it waits for the objects that match.
	Wait = action.Spec[WaitParams]{
		Name: "k8s.wait", Service: service, Effect: action.Waits, Timeout: 2 * time.Minute,
		Inputs:   []string{BootID, DrainedBootID},
		Defaults: WaitParams{State: StatePresent, WaitSleep: k8sWaitSleep},
	}
	// Delete deletes an object, and waits until it is gone.
	//
	// It deletes the object whoever made it, and leaves its dependents to the garbage collector.
	//
	// If a try ended without reading the object, as in an outage, a retry deletes only an object that is certainly older
	// than that try. Any other object fails as `mismatch`, and needs a new run.
	Delete = action.Spec[DeleteParams]{
		Name: "k8s.delete", Service: service, Effect: action.Changes, Timeout: 2 * time.Minute,
		Defaults: DeleteParams{Wait: true, WaitSleep: k8sWaitSleep},
	}
	// Source gives the objects that exist in a cluster when the run starts.
	//
	// If a rollout replaces a pod from this source, its target waits until all pods of its workload are ready. So one bad
	// replacement fails every target that the workload has replaced.
	Source = action.SourceSpec[Query]{
		Name: "k8s", Service: service,
		StandIn: func(_ string, name func(string) string) api.Found { return api.Found{Name: "pod/default/" + name("")} },
	}
)

const k8sWaitSleep = action.Duration(5 * time.Second)

// The states that k8s.wait can wait for.
const (
	StatePresent = "present" // the object is ready, or has the requested condition
	StateExists  = "exists"  // the object exists, ready or not
	StateAbsent  = "absent"  // the object is gone, or a new object has taken its name
)

// ApplyParams are the parameters of k8s.apply.
type ApplyParams struct {
	// Manifest is the YAML or JSON text of one object. The manifests source sets it, or a plan can give {file: PATH}.
	Manifest any `json:"manifest" reference:"only"`
	// Namespace is used if neither the manifest nor the target's name has a namespace. It defaults to the namespace of
	// the kubeconfig's context.
	Namespace string `json:"namespace"`
	// ForceConflicts takes over fields that another field manager has set to a different value, instead of failing.
	ForceConflicts bool `json:"force_conflicts"`
	// Wait waits until the object is ready. If it is false, the try succeeds as soon as the object is applied.
	Wait bool `json:"wait"`
	// Condition is an entry of status.conditions to wait for, instead of the usual readiness test for the kind. A condition
	// does not count if its `observedGeneration`, or the status's, is out of date. An object that has failed still fails
	// the try.
	Condition Condition `json:"condition"`
	// ReadyIfExists lists the kinds and objects that count as ready as soon as they exist, whatever their status. Each
	// entry is kind, kind/name or kind/namespace/name. The kind may be plural and may have its group, but cannot be a short
	// name.
	// The Prometheus operator's ServiceMonitor, PodMonitor, Probe, PrometheusRule, ScrapeConfig and AlertmanagerConfig
	// need no entry.
	ReadyIfExists []string `json:"ready_if_exists"`
	// WaitSleep is the pause between polls. It is only used if the cluster forbids watching.
	WaitSleep action.Duration `json:"wait_sleep"`
}

// Validate checks the parameters.
func (p *ApplyParams) Validate() error {
	if p.Manifest == nil {
		return action.BadKey("manifest", "is missing; take the targets from {manifests: PATH}, or give {file: PATH}")
	}
	if !p.Wait && p.Condition != (Condition{}) {
		return action.BadKey("condition", "cannot be used with wait: false")
	}
	return cmp.Or(checkManifest(p.Manifest), p.Condition.normalize(),
		checkReadyIfExists(p.ReadyIfExists), checkWaitSleep(p.WaitSleep))
}

// WaitParams are the parameters of k8s.wait.
type WaitParams struct {
	// Manifest, if given, identifies the object by its kind, namespace and name.
	Manifest any `json:"manifest" reference:"only"`
	// Kind is the object's kind, in any form that kubectl accepts: Node, nodes, no, deployments.apps.
	Kind string `json:"kind"`
	// Namespace is used if neither the manifest nor the target's name has a namespace. It defaults to the namespace of
	// the kubeconfig's context.
	Namespace string `json:"namespace"`
	// Name is the object's name. It defaults to the target's name, in lower case.
	Name string `json:"name"`
	// ShortName cuts the target's name at its first dot, so the host cmp01.dc1.example means the object cmp01.
	ShortName bool `json:"short_name"`
	// UID identifies the object that must disappear under state: absent. By default it is the first object that
	// the try finds under the name.
	UID string `json:"uid"`
	// Owner is the workload that owns a pod, as kind/name. If the workload replaces the pod, the try waits for the
	// workload's other pods instead. The k8s source sets this parameter.
	Owner string `json:"owner"`

	// Selector is a label selector. It makes the target stand for all matching objects of the kind, including objects that
	// appear during the wait. Under `state: absent`, nothing may match.
	Selector string `json:"selector"`
	// MinReady is how many matching objects must be ready. By default at least one object must match, and every match must
	// be ready.
	MinReady int `json:"min_ready"`

	// State is present (ready), exists (ready or not), or absent (gone, or replaced by an object with another UID).
	State string `json:"state"`
	// Condition is an entry of status.conditions to wait for, instead of the usual readiness test for the kind. A condition
	// does not count if its `observedGeneration`, or the status's, is out of date. An object that has failed still fails
	// the try.
	Condition Condition `json:"condition"`
	// ReadyIfExists lists the kinds and objects that count as ready as soon as they exist, whatever their status. Each
	// entry is kind, kind/name or kind/namespace/name. The kind may be plural and may have its group, but cannot be a short
	// name.
	// The Prometheus operator's ServiceMonitor, PodMonitor, Probe, PrometheusRule, ScrapeConfig and AlertmanagerConfig
	// need no entry.
	ReadyIfExists []string `json:"ready_if_exists"`
	// IgnoreBootID accepts a Node whose boot id differs from the boot_id that an earlier stage gave.
	IgnoreBootID bool `json:"ignore_boot_id"`
	// WaitSleep is the pause between polls. It is only used if the cluster forbids watching.
	WaitSleep action.Duration `json:"wait_sleep"`
}

// Validate checks the parameters, and normalises State to one of the State constants.
func (p *WaitParams) Validate() error {
	switch strings.ToLower(p.State) {
	case StatePresent, "ready":
		p.State = StatePresent
	case StateExists, StateAbsent:
		p.State = strings.ToLower(p.State)
	default:
		return action.BadKey("state", "%q is not present, exists or absent", p.State)
	}
	switch several := p.Selector != "" || p.MinReady != 0; {
	case p.MinReady < 0:
		return action.BadKey("min_ready", "cannot be negative")
	case several && p.Kind == "":
		return action.BadKey("kind", "is needed with selector or min_ready")
	case several && (p.Name != "" || p.ShortName || p.UID != "" || p.Owner != "" || p.Manifest != nil):
		return action.BadKey("selector", "selector and min_ready are for several objects, "+
			"so they cannot be used with name, short_name, uid, owner or manifest")
	case p.Owner != "" && len(objectPath(p.Owner)) != 2:
		return action.BadKey("owner", "%.80q is not kind/name", p.Owner)
	case p.State == StateAbsent && p.MinReady != 0:
		return action.BadKey("min_ready", "cannot be used with state: absent")
	case p.State != StatePresent && p.Condition != Condition{}:
		return action.BadKey("condition", "cannot be used with state: %s", p.State)
	}
	return cmp.Or(checkManifest(p.Manifest), p.Condition.normalize(),
		checkReadyIfExists(p.ReadyIfExists), checkWaitSleep(p.WaitSleep))
}

// DeleteParams are the parameters of k8s.delete. They identify the object in the same way as the parameters of
// k8s.wait.
type DeleteParams struct {
	// Manifest identifies the object by its kind, namespace and name, if it is given.
	Manifest any `json:"manifest" reference:"only"`
	// Kind is the object's kind, in any form that kubectl accepts.
	Kind string `json:"kind"`
	// Namespace is used if neither the manifest nor the target's name has a namespace. It defaults to the namespace of the
	// kubeconfig's context.
	Namespace string `json:"namespace"`
	// Name is the object's name. It defaults to the target's name, in lower case.
	Name string `json:"name"`
	// ShortName cuts the target's name at its first dot.
	ShortName bool `json:"short_name"`
	// UID identifies the object to delete. By default it is the first object that the stage finds under the name. The k8s
	// source sets this parameter.
	UID string `json:"uid"`
	// Wait waits until the object is gone. If it is false, the try succeeds as soon as the deletion has begun.
	Wait bool `json:"wait"`
	// WaitSleep is the pause between polls. It is only used if the cluster forbids watching.
	WaitSleep action.Duration `json:"wait_sleep"`
}

// Validate checks the parameters.
func (p *DeleteParams) Validate() error {
	return cmp.Or(checkManifest(p.Manifest), checkWaitSleep(p.WaitSleep))
}

// Condition is an entry of status.conditions to wait for, instead of the usual readiness test for the kind.
type Condition struct {
	// Type is the condition's type, such as Ready or Available.
	Type string `json:"type"`
	// Status is True, False or Unknown. It defaults to True.
	Status string `json:"status"`
	// Reason, if given, must equal the condition's reason.
	Reason string `json:"reason"`
}

func (c *Condition) normalize() error {
	if *c == (Condition{}) {
		return nil
	}
	if c.Type == "" {
		return action.BadKey("condition", "needs a type, such as Ready")
	}
	switch strings.ToLower(c.Status) {
	case "", "true", "yes":
		c.Status = "True"
	case "false", "no":
		c.Status = "False"
	case "unknown":
		c.Status = "Unknown"
	default:
		return action.BadKey("condition", "the status %q is not True, False or Unknown", c.Status)
	}
	return nil
}

func checkManifest(manifest any) error {
	_, isText := manifest.(string)
	if _, isReference := action.AsReference(manifest); manifest != nil && !isText && !isReference {
		return action.BadKey("manifest", "must be text; use {file: PATH} to read the manifest from a file")
	}
	return nil
}

func checkReadyIfExists(entries []string) error {
	for _, entry := range entries {
		if objectPath(entry) == nil {
			return action.BadKey("ready_if_exists", "%.80q is not kind, kind/name or kind/namespace/name", entry)
		}
	}
	return nil
}

// objectPath splits kind, kind/name or kind/namespace/name. It returns nil for anything else.
func objectPath(path string) []string {
	if parts := strings.Split(path, "/"); len(parts) <= 3 && !slices.Contains(parts, "") {
		return parts
	}
	return nil
}

func checkWaitSleep(pause action.Duration) error {
	if pause < action.Duration(100*time.Millisecond) {
		return action.BadKey("wait_sleep", "must be at least 100ms")
	}
	return nil
}

// Query selects the objects that the k8s source turns into targets.
type Query struct {
	// Kind is the objects' kind, in any form that kubectl accepts. It is required.
	Kind string `json:"kind"`
	// Namespace defaults to the namespace of the kubeconfig's context.
	Namespace string `json:"namespace,omitempty"`
	// AllNamespaces selects objects from every namespace.
	AllNamespaces bool `json:"all_namespaces"`
	// Selector is a label selector, such as "app=web,tier!=cache".
	Selector string `json:"selector,omitempty"`
}

// Validate checks the query.
func (q *Query) Validate() error {
	if q.Kind == "" {
		return action.BadKey("kind", "is missing; give a kind such as Pod or Node")
	}
	if q.AllNamespaces && q.Namespace != "" {
		return action.BadKey("namespace", "cannot be used with all_namespaces")
	}
	return nil
}
