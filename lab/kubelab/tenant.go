package kubelab

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Tenant is a namespace for one test, and a user of the same name whose requests go to the audit log. Tenant's methods
// make their own requests as the cluster's administrator.
//
// The methods take a path such as pods/web for the core API group, or apps/v1/deployments/web for another group. Both
// forms refer to the tenant's namespace. A path that starts with a slash is used unchanged.
//
// Create, Patch and Apply build their YAML with fmt.Sprintf(format, args...).
type Tenant struct {
	Name       string
	Kubeconfig string

	t       testing.TB
	cluster *Cluster
}

// Tenant creates a tenant whose user may use the given verbs on every resource in all namespaces.
func (c *Cluster) Tenant(t testing.TB, verbs ...string) *Tenant {
	t.Helper()
	name := fmt.Sprint("t", c.tenants.Add(1))
	n := &Tenant{Name: name, Kubeconfig: c.Kubeconfig(t, name, "tenants", name, certificateLifetime), t: t, cluster: c}
	n.Create("/api/v1/namespaces", "metadata: {name: %s}", name)
	if len(verbs) == 0 {
		return n
	}
	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	n.Create(rbac+"clusterroles", `{metadata: {name: %s}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["%s"]}]}`,
		name, strings.Join(verbs, `", "`))
	n.Create(rbac+"clusterrolebindings",
		"{metadata: {name: %[1]s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}", name)
	Until(t, "the role is in force", func() bool {
		review := n.Create("/apis/authorization.k8s.io/v1/subjectaccessreviews",
			"spec: {user: %s, resourceAttributes: {resource: pods, verb: %q}}", name, verbs[0])
		allowed, _, _ := unstructured.NestedBool(review.Object, "status", "allowed")
		return allowed
	})
	return n
}

// Create creates an object from YAML.
func (n *Tenant) Create(path, format string, args ...any) *unstructured.Unstructured {
	n.t.Helper()
	return n.do(http.MethodPost, path, "application/json", fmt.Sprintf(format, args...))
}

// Patch merges YAML into an object, or into its status if the path ends in /status. It returns nil if the object does
// not exist.
func (n *Tenant) Patch(path, format string, args ...any) *unstructured.Unstructured {
	n.t.Helper()
	return n.do(http.MethodPatch, path, "application/merge-patch+json", fmt.Sprintf(format, args...))
}

// Apply does a server-side apply of YAML. The path must have a fieldManager query parameter.
func (n *Tenant) Apply(path, format string, args ...any) *unstructured.Unstructured {
	n.t.Helper()
	return n.do(http.MethodPatch, path, "application/apply-patch+yaml", fmt.Sprintf(format, args...))
}

// Get returns an object, or nil if it does not exist.
func (n *Tenant) Get(path string) *unstructured.Unstructured {
	n.t.Helper()
	return n.do(http.MethodGet, path, "", "")
}

// List returns the objects under a path.
func (n *Tenant) List(path string) []unstructured.Unstructured {
	n.t.Helper()
	list, err := n.Get(path).ToList()
	require.NoError(n.t, err)
	return list.Items
}

// Watch calls changed for each object under a path, and then for each change, until stop is called. stop fails the test if
// the watch has ended by itself, so no change can have been missed.
func (n *Tenant) Watch(path string, changed func(o *unstructured.Unstructured, deleted bool)) (stop func()) {
	n.t.Helper()
	list, err := n.Get(path).ToList()
	require.NoError(n.t, err)
	for i := range list.Items {
		changed(&list.Items[i], false)
	}
	url := n.cluster.URL + n.absolutePath(path) + "?watch=true&resourceVersion=" + list.GetResourceVersion()
	request, err := http.NewRequestWithContext(n.t.Context(), http.MethodGet, url, nil)
	require.NoError(n.t, err)
	response, err := n.cluster.admin.Transport.RoundTrip(request) //nolint:bodyclose // stop closes it
	require.NoError(n.t, err)
	require.Equal(n.t, http.StatusOK, response.StatusCode)
	ended := make(chan error, 1)
	go func() {
		for events := json.NewDecoder(response.Body); ; {
			var event struct {
				Type   string
				Object unstructured.Unstructured
			}
			if err := events.Decode(&event); err != nil || event.Type == "ERROR" {
				ended <- cmp.Or(err, fmt.Errorf("%v", event.Object))
				return
			}
			changed(&event.Object, event.Type == "DELETED")
		}
	}()
	return func() {
		select {
		case err := <-ended:
			n.t.Errorf("the watch of %s ended early: %v", path, err)
		default:
			defer func() { <-ended }()
		}
		_ = response.Body.Close()
	}
}

// Delete deletes an object.
func (n *Tenant) Delete(path string) {
	n.t.Helper()
	n.do(http.MethodDelete, path, "", "")
}

func (n *Tenant) do(method, path, contentType, body string) *unstructured.Unstructured {
	n.t.Helper()
	path = n.absolutePath(path)
	if body != "" {
		data, err := yaml.ToJSON([]byte("---\n" + body))
		require.NoError(n.t, err, body)
		body = string(data)
	}
	code, answer, err := n.cluster.request(method, path, contentType, body)
	require.NoError(n.t, err)
	if code == http.StatusNotFound && method != http.MethodPost {
		return nil
	}
	require.Less(n.t, code, 300, "%s %s: %s", method, path, answer)
	object := &unstructured.Unstructured{}
	require.NoError(n.t, object.UnmarshalJSON(answer))
	return object
}

// absolutePath expands the short forms of a path that Tenant's comment describes.
func (n *Tenant) absolutePath(path string) string {
	if path[0] == '/' {
		return path
	}
	if group, rest, hasGroup := strings.Cut(path, "/v1/"); hasGroup {
		return "/apis/" + group + "/v1/namespaces/" + n.Name + "/" + rest
	}
	return "/api/v1/namespaces/" + n.Name + "/" + path
}

func (c *Cluster) request(method, path, contentType, body string) (code int, answer []byte, _ error) {
	request, err := http.NewRequest(method, c.URL+path, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", contentType)
	response, err := c.admin.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	return response.StatusCode, answer, err
}

// Requests returns how many requests the tenant's user has made with verb on resource, according to the audit log. A
// watch is counted as soon as the server starts its response.
func (n *Tenant) Requests(verb, resource string) int {
	log, err := os.ReadFile(filepath.Join(n.cluster.dir, "audit.log"))
	require.NoError(n.t, err)
	ids, user := map[string]bool{}, fmt.Appendf(nil, `"username":%q`, n.Name)
	for line := range bytes.Lines(log) {
		var event struct {
			AuditID, Verb string
			ObjectRef     struct{ Resource string }
		}
		// The last line may be half written.
		if bytes.Contains(line, user) && json.Unmarshal(line, &event) == nil &&
			event.Verb == verb && event.ObjectRef.Resource == resource {
			ids[event.AuditID] = true
		}
	}
	return len(ids)
}

// Await waits until the tenant's user has made at least count requests with verb on resource.
func (n *Tenant) Await(count int, verb, resource string) {
	n.t.Helper()
	what := fmt.Sprintf("%s has used %s on %s", n.Name, verb, resource)
	Until(n.t, what, func() bool { return n.Requests(verb, resource) >= count })
}
