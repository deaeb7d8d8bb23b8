package kubelab

import (
	"bytes"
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

// Tenant is one test's namespace, and a user of the same name whose requests are recorded.
// Its methods act as the administrator.
//
// A path is a resource of the core group, such as pods/web, or starts with its group, as apps/v1/deployments/web does.
// Either is in the tenant's namespace. A path that starts with a slash is taken as it is.
type Tenant struct {
	Name       string
	Kubeconfig string

	t       testing.TB
	cluster *Cluster
}

// Tenant makes a tenant whose user may use those verbs on every kind, in all namespaces.
func (c *Cluster) Tenant(t testing.TB, verbs ...string) *Tenant {
	t.Helper()
	name := fmt.Sprint("t", c.tenants.Add(1))
	n := &Tenant{Name: name, Kubeconfig: c.Kubeconfig(t, name, "tenants", name, certificateLife), t: t, cluster: c}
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

// Create posts an object, written as a format of YAML.
func (n *Tenant) Create(path, format string, args ...any) *unstructured.Unstructured {
	n.t.Helper()
	return n.do(http.MethodPost, path, "application/json", fmt.Sprintf(format, args...))
}

// Patch merges a format of YAML into an object, or into its status if the path ends in /status.
// Like Get, it returns nil if there is no such object.
func (n *Tenant) Patch(path, format string, args ...any) *unstructured.Unstructured {
	n.t.Helper()
	return n.do(http.MethodPatch, path, "application/merge-patch+json", fmt.Sprintf(format, args...))
}

// Apply applies a format of YAML on the server's side. The path must name a fieldManager in its query.
func (n *Tenant) Apply(path, format string, args ...any) *unstructured.Unstructured {
	n.t.Helper()
	return n.do(http.MethodPatch, path, "application/apply-patch+yaml", fmt.Sprintf(format, args...))
}

// Get returns an object, or nil.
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

// Delete deletes an object.
func (n *Tenant) Delete(path string) {
	n.t.Helper()
	n.do(http.MethodDelete, path, "", "")
}

func (n *Tenant) do(method, path, contentType, body string) *unstructured.Unstructured {
	n.t.Helper()
	switch group, rest, grouped := strings.Cut(path, "/v1/"); {
	case path[0] == '/':
	case grouped:
		path = "/apis/" + group + "/v1/namespaces/" + n.Name + "/" + rest
	default:
		path = "/api/v1/namespaces/" + n.Name + "/" + path
	}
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

// Requests counts those that the tenant's user has made with a verb on a resource, by the server's audit log.
// A watch counts from when it was answered.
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

// Await returns once the tenant's user has made at least so many such requests.
func (n *Tenant) Await(count int, verb, resource string) {
	n.t.Helper()
	what := fmt.Sprintf("%s has used %s on %s", n.Name, verb, resource)
	Until(n.t, what, func() bool { return n.Requests(verb, resource) >= count })
}
