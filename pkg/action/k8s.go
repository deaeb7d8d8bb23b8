package action

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// The Kubernetes actions. A target's name says which object it is, as kind/namespace/name or kind/name, unless its
// parameters do.
var (
	// K8sApply applies a manifest on the server's side, and waits until the object is ready.
	K8sApply = Spec[K8sApplyParams]{
		Name: "k8s.apply", Service: kubeWatcher, Effect: Changes, Timeout: 2 * time.Minute,
		Defaults: K8sApplyParams{Wait: true, WaitSleep: k8sWaitSleep},
	}
	// K8sWait waits until an object, or enough of those that match a selector, is ready or gone.
	K8sWait = Spec[K8sWaitParams]{
		Name: "k8s.wait", Service: kubeWatcher, Effect: Waits, Timeout: 2 * time.Minute,
		Defaults: K8sWaitParams{State: K8sPresent, WaitSleep: k8sWaitSleep},
	}
	// K8sDelete deletes an object, and waits until it is gone.
	K8sDelete = Spec[K8sDeleteParams]{
		Name: "k8s.delete", Service: kubeWatcher, Effect: Changes, Timeout: 2 * time.Minute,
		Defaults: K8sDeleteParams{Wait: true, WaitSleep: k8sWaitSleep},
	}
	// K8sSource gives the objects that a cluster has when the run starts.
	K8sSource = SourceSpec[K8sQuery]{Name: "k8s", Service: kubeWatcher}
)

var (
	k8sActions = []Action{K8sApply.Action(), K8sWait.Action(), K8sDelete.Action()}
	k8sSources = []Source{K8sSource.Source()}
)

const k8sWaitSleep = Duration(5 * time.Second)

// The states that k8s.wait can wait for.
const (
	K8sPresent = "present" // it is ready, or shows the condition
	K8sExists  = "exists"  // it is there, ready or not
	K8sAbsent  = "absent"  // it is gone, or another has taken its name
)

// K8sApplyParams are the parameters of k8s.apply.
type K8sApplyParams struct {
	// Manifest is the text of one object. The manifests source sets it; a plan can give {file: PATH}.
	Manifest any `json:"manifest" reference:"only"`
	// Namespace is for an object that names none. It defaults to that of the kubeconfig's context.
	Namespace string `json:"namespace"`
	// ForceConflicts takes over the fields that another manager has set to something else.
	ForceConflicts bool         `json:"force_conflicts"`
	Wait           bool         `json:"wait"`
	Condition      K8sCondition `json:"condition"`
	// ReadyIfExists lists the kinds and objects whose status is not waited for: kind, kind/name or kind/namespace/name.
	ReadyIfExists []string `json:"ready_if_exists"`
	// WaitSleep is the pause between polls, where the cluster forbids watching.
	WaitSleep Duration `json:"wait_sleep"`
}

// Validate checks the parameters.
func (p *K8sApplyParams) Validate() error {
	if p.Manifest == nil {
		return badKey("manifest", "is missing; take the targets from {manifests: PATH}, or give {file: PATH}")
	}
	if !p.Wait && p.Condition != (K8sCondition{}) {
		return badKey("condition", "is not waited for under wait: false")
	}
	return cmp.Or(checkManifest(p.Manifest), p.Condition.normalize(),
		checkReadyIfExists(p.ReadyIfExists), checkWaitSleep(p.WaitSleep))
}

// K8sWaitParams are the parameters of k8s.wait.
type K8sWaitParams struct {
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

	State     string       `json:"state"`
	Condition K8sCondition `json:"condition"`
	// ReadyIfExists lists the kinds and objects whose status is not waited for: kind, kind/name or kind/namespace/name.
	ReadyIfExists []string `json:"ready_if_exists"`
	// WaitSleep is the pause between polls, where the cluster forbids watching.
	WaitSleep Duration `json:"wait_sleep"`
}

// Validate checks the parameters, and leaves State as one of the constants.
func (p *K8sWaitParams) Validate() error {
	switch strings.ToLower(p.State) {
	case K8sPresent, "ready":
		p.State = K8sPresent
	case K8sExists, K8sAbsent:
		p.State = strings.ToLower(p.State)
	default:
		return badKey("state", "%q is not present, exists or absent", p.State)
	}
	switch several := p.Selector != "" || p.MinReady != 0; {
	case p.MinReady < 0:
		return badKey("min_ready", "cannot be negative")
	case several && p.Kind == "":
		return badKey("kind", "is needed with selector or min_ready")
	case several && (p.Name != "" || p.ShortName || p.UID != "" || p.Owner != "" || p.Manifest != nil):
		return badKey("selector", "selector and min_ready are for several objects, and this target is one")
	case p.Owner != "" && len(objectPath(p.Owner)) != 2:
		return badKey("owner", "%.80q is not kind/name", p.Owner)
	case p.State == K8sAbsent && p.MinReady != 0:
		return badKey("min_ready", "does not go with state: absent")
	case p.State != K8sPresent && p.Condition != K8sCondition{}:
		return badKey("condition", "does not go with state: %s", p.State)
	}
	return cmp.Or(checkManifest(p.Manifest), p.Condition.normalize(),
		checkReadyIfExists(p.ReadyIfExists), checkWaitSleep(p.WaitSleep))
}

// K8sDeleteParams are the parameters of k8s.delete. Those that k8s.wait has too mean the same.
type K8sDeleteParams struct {
	Manifest  any      `json:"manifest" reference:"only"`
	Kind      string   `json:"kind"`
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	ShortName bool     `json:"short_name"`
	UID       string   `json:"uid"`
	Wait      bool     `json:"wait"`
	WaitSleep Duration `json:"wait_sleep"`
}

// Validate checks the parameters.
func (p *K8sDeleteParams) Validate() error {
	return cmp.Or(checkManifest(p.Manifest), checkWaitSleep(p.WaitSleep))
}

// K8sCondition is an entry of status.conditions to wait for, in place of the kind's own test of readiness.
type K8sCondition struct {
	Type string `json:"type"`
	// Status is True, False or Unknown. It defaults to True.
	Status string `json:"status"`
	Reason string `json:"reason"`
}

func (c *K8sCondition) normalize() error {
	if *c == (K8sCondition{}) {
		return nil
	}
	if c.Type == "" {
		return badKey("condition", "needs a type, such as Ready")
	}
	switch strings.ToLower(c.Status) {
	case "", "true", "yes":
		c.Status = "True"
	case "false", "no":
		c.Status = "False"
	case "unknown":
		c.Status = "Unknown"
	default:
		return badKey("condition", "its status %q is not True, False or Unknown", c.Status)
	}
	return nil
}

func checkManifest(manifest any) error {
	_, isText := manifest.(string)
	if _, isReference := AsReference(manifest); manifest != nil && !isText && !isReference {
		return badKey("manifest", "must be text, as {file: PATH} gives")
	}
	return nil
}

func checkReadyIfExists(entries []string) error {
	for _, entry := range entries {
		if objectPath(entry) == nil {
			return badKey("ready_if_exists", "%.80q is not kind, kind/name or kind/namespace/name", entry)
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

func checkWaitSleep(pause Duration) error {
	if pause < Duration(100*time.Millisecond) {
		return badKey("wait_sleep", "must be at least 100ms")
	}
	return nil
}

// K8sQuery is the query of the k8s source.
type K8sQuery struct {
	Kind string `json:"kind"`
	// Namespace defaults to that of the kubeconfig's context.
	Namespace     string `json:"namespace,omitempty"`
	AllNamespaces bool   `json:"all_namespaces"`
	// Selector is a label selector, such as "app=web,tier!=cache".
	Selector string `json:"selector,omitempty"`
}

// Validate checks the query.
func (q *K8sQuery) Validate() error {
	if q.Kind == "" {
		return badKey("kind", "is missing; give one such as Pod or Node")
	}
	if q.AllNamespaces && q.Namespace != "" {
		return badKey("namespace", "does not go with all_namespaces")
	}
	return nil
}
