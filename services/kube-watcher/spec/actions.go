package spec

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// The Kubernetes actions. A target's name says which object it is, as kind/namespace/name or kind/name, unless its
// parameters do.
var (
	// Apply applies a manifest on the server's side, and waits until the object is ready.
	Apply = action.Spec[ApplyParams]{
		Name: "k8s.apply", Service: service, Effect: action.Changes, Timeout: 2 * time.Minute,
		Defaults: ApplyParams{Wait: true, WaitSleep: k8sWaitSleep},
	}
	// Wait waits until an object, or enough of those that match a selector, is ready or gone.
	Wait = action.Spec[WaitParams]{
		Name: "k8s.wait", Service: service, Effect: action.Waits, Timeout: 2 * time.Minute,
		Defaults: WaitParams{State: StatePresent, WaitSleep: k8sWaitSleep},
	}
	// Delete deletes an object, and waits until it is gone.
	Delete = action.Spec[DeleteParams]{
		Name: "k8s.delete", Service: service, Effect: action.Changes, Timeout: 2 * time.Minute,
		Defaults: DeleteParams{Wait: true, WaitSleep: k8sWaitSleep},
	}
	// Source gives the objects that a cluster has when the run starts.
	Source = action.SourceSpec[Query]{
		Name: "k8s", Service: service,
		StandIn: func(_ string, name func(string) string) api.Found { return api.Found{Name: "pod/default/" + name("")} },
	}
)

const k8sWaitSleep = action.Duration(5 * time.Second)

// The states that k8s.wait can wait for.
const (
	StatePresent = "present" // it is ready, or shows the condition
	StateExists  = "exists"  // it is there, ready or not
	StateAbsent  = "absent"  // it is gone, or another has taken its name
)

// ApplyParams are the parameters of k8s.apply.
type ApplyParams struct {
	// Manifest is the text of one object. The manifests source sets it; a plan can give {file: PATH}.
	Manifest any `json:"manifest" reference:"only"`
	// Namespace is for an object that names none. It defaults to that of the kubeconfig's context.
	Namespace string `json:"namespace"`
	// ForceConflicts takes over the fields that another manager has set to something else.
	ForceConflicts bool      `json:"force_conflicts"`
	Wait           bool      `json:"wait"`
	Condition      Condition `json:"condition"`
	// ReadyIfExists lists the kinds and objects whose status is not waited for: kind, kind/name or kind/namespace/name.
	ReadyIfExists []string `json:"ready_if_exists"`
	// WaitSleep is the pause between polls, where the cluster forbids watching.
	WaitSleep action.Duration `json:"wait_sleep"`
}

// Validate checks the parameters.
func (p *ApplyParams) Validate() error {
	if p.Manifest == nil {
		return action.BadKey("manifest", "is missing; take the targets from {manifests: PATH}, or give {file: PATH}")
	}
	if !p.Wait && p.Condition != (Condition{}) {
		return action.BadKey("condition", "is not waited for under wait: false")
	}
	return cmp.Or(checkManifest(p.Manifest), p.Condition.normalize(),
		checkReadyIfExists(p.ReadyIfExists), checkWaitSleep(p.WaitSleep))
}

// WaitParams are the parameters of k8s.wait.
type WaitParams struct {
	// Manifest, if there is one, says which object is meant.
	Manifest any `json:"manifest" reference:"only"`
	// Kind is spelt in any way that kubectl takes: Node, nodes, no, deployments.apps.
	Kind string `json:"kind"`
	// Namespace is for an object that names none. It defaults to that of the kubeconfig's context.
	Namespace string `json:"namespace"`
	// Name defaults to the target's name, or under ShortName to what comes before its first dot.
	Name      string `json:"name"`
	ShortName bool   `json:"short_name"`
	// UID is that of the object which is to be absent. It defaults to the first that the try sees.
	UID string `json:"uid"`
	// Owner is a pod's workload, as kind/name. If that replaces the pod, its other pods are awaited. The k8s source sets it.
	Owner string `json:"owner"`

	// Selector and MinReady make the target stand for all objects of the kind that match, whenever they appear.
	// Without MinReady there must be one, and every one must be ready.
	Selector string `json:"selector"`
	MinReady int    `json:"min_ready"`

	State     string    `json:"state"`
	Condition Condition `json:"condition"`
	// ReadyIfExists lists the kinds and objects whose status is not waited for: kind, kind/name or kind/namespace/name.
	ReadyIfExists []string `json:"ready_if_exists"`
	// WaitSleep is the pause between polls, where the cluster forbids watching.
	WaitSleep action.Duration `json:"wait_sleep"`
}

// Validate checks the parameters, and leaves State as one of the constants.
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
		return action.BadKey("selector", "selector and min_ready are for several objects, and this target is one")
	case p.Owner != "" && len(objectPath(p.Owner)) != 2:
		return action.BadKey("owner", "%.80q is not kind/name", p.Owner)
	case p.State == StateAbsent && p.MinReady != 0:
		return action.BadKey("min_ready", "does not go with state: absent")
	case p.State != StatePresent && p.Condition != Condition{}:
		return action.BadKey("condition", "does not go with state: %s", p.State)
	}
	return cmp.Or(checkManifest(p.Manifest), p.Condition.normalize(),
		checkReadyIfExists(p.ReadyIfExists), checkWaitSleep(p.WaitSleep))
}

// DeleteParams are the parameters of k8s.delete. Those that k8s.wait has too mean the same.
type DeleteParams struct {
	Manifest  any             `json:"manifest" reference:"only"`
	Kind      string          `json:"kind"`
	Namespace string          `json:"namespace"`
	Name      string          `json:"name"`
	ShortName bool            `json:"short_name"`
	UID       string          `json:"uid"`
	Wait      bool            `json:"wait"`
	WaitSleep action.Duration `json:"wait_sleep"`
}

// Validate checks the parameters.
func (p *DeleteParams) Validate() error {
	return cmp.Or(checkManifest(p.Manifest), checkWaitSleep(p.WaitSleep))
}

// Condition is an entry of status.conditions to wait for, in place of the kind's own test of readiness.
type Condition struct {
	Type string `json:"type"`
	// Status is True, False or Unknown. It defaults to True.
	Status string `json:"status"`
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
		return action.BadKey("condition", "its status %q is not True, False or Unknown", c.Status)
	}
	return nil
}

func checkManifest(manifest any) error {
	_, isText := manifest.(string)
	if _, isReference := action.AsReference(manifest); manifest != nil && !isText && !isReference {
		return action.BadKey("manifest", "must be text, as {file: PATH} gives")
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

// Query is the query of the k8s source.
type Query struct {
	Kind string `json:"kind"`
	// Namespace defaults to that of the kubeconfig's context.
	Namespace     string `json:"namespace,omitempty"`
	AllNamespaces bool   `json:"all_namespaces"`
	// Selector is a label selector, such as "app=web,tier!=cache".
	Selector string `json:"selector,omitempty"`
}

// Validate checks the query.
func (q *Query) Validate() error {
	if q.Kind == "" {
		return action.BadKey("kind", "is missing; give one such as Pod or Node")
	}
	if q.AllNamespaces && q.Namespace != "" {
		return action.BadKey("namespace", "does not go with all_namespaces")
	}
	return nil
}
