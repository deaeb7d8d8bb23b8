package kubernetes_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/pkg/api"
)

// act starts a run with one stage, named "do", on the operator's manifests directory. The stage has ignore_errors set.
func (o *operator) act(action, with string, flags ...string) (end func() outcome) {
	return o.begin(append([]string{"run", o.save("plan.yaml", `
targets: {objects: {manifests: manifests}}
stages: [{name: do, action: %s, targets: objects, timeout: 10m, ignore_errors: true, with: {%s}}]
`, action, with)}, flags...)...)
}

type changes = map[string]map[string]any

func applyAndDelete(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	const manifests = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: app, namespace: %[1]s-new}, data: {%[2]s}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: adopted, uid: exported, resourceVersion: "1"}, data: {a: "1"}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s-new}}
`
	app, namespace := "do configmap/"+o.Name+"-new/app", "do namespace/"+o.Name+"-new"
	path := "/api/v1/namespaces/" + o.Name + "-new"
	o.Create("configmaps", `{metadata: {name: adopted}, data: {a: "1"}}`)
	o.save("manifests/all.yaml", manifests, o.Name, `a: "1", b: "2"`)

	checked := o.act("k8s.apply", "", "--check")().changes()
	assert.Len(t, checked, 2)
	assert.Contains(t, checked[app]["unchecked"], "not found")
	assert.Nil(t, o.Get(path))

	assert.Equal(t, changes{app: {"created": true}, namespace: {"created": true}}, o.act("k8s.apply", "")().changes())
	assert.Len(t, o.Get("configmaps/adopted").GetManagedFields(), 2)

	o.Patch(path+"/configmaps/app", "metadata: {annotations: {by: another}}")
	version := o.Get(path + "/configmaps/app").GetResourceVersion()
	o.save("manifests/all.yaml", manifests, o.Name, `a: "3"`)
	updated := changes{app: {"updated": []any{"data.a", "data.b"}}}
	assert.Equal(t, updated, o.act("k8s.apply", "", "--check")().changes())
	assert.Equal(t, version, o.Get(path+"/configmaps/app").GetResourceVersion())
	assert.Equal(t, updated, o.act("k8s.apply", "")().changes())
	assert.Equal(t, map[string]any{"a": "3"}, o.Get(path + "/configmaps/app").Object["data"])

	assert.Len(t, o.act("k8s.delete", "", "--check")().changes(), 3)
	assert.Nil(t, o.Get(path).GetDeletionTimestamp())
	o.Patch("configmaps/adopted", "metadata: {finalizers: [example.com/hold]}")
	o.Delete(path + "/configmaps/app")
	end := o.act("k8s.delete", "", "--limit", "configmap/*")
	o.Await(1, "watch", "configmaps")
	o.Patch("configmaps/adopted", "metadata: {finalizers: null}")
	ended := end()
	ended.expect(app, "", "gone")
	assert.Equal(t, changes{"do configmap/adopted": {"deleted": true}}, ended.changes())
}

func refusals(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.Create("configmaps", `{metadata: {name: theirs}, data: {a: "1"}}`)
	o.save("manifests/all.yaml", `
{apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}, data: {a: "2"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: misspelt}, date: {a: "2"}}
---
{apiVersion: v1, kind: Service, metadata: {name: invalid}, spec: {ports: [{port: 70000}]}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: quantity}, spec: {hard: {cpu: 1 core}}}
`)
	for _, flags := range [][]string{{"--check"}, nil} {
		ended := o.act("k8s.apply", "", flags...)()
		ended.expect("do configmap/theirs", "conflict", ".data.a; set force_conflicts: true to take these fields over")
		ended.expect("do configmap/misspelt", "rejected", ".date: field not declared in schema")
		ended.expect("do service/invalid", "rejected", "must be between 1 and 65535")
		ended.expect("do resourcequota/quantity", "rejected", "quantities must match")
		assert.Empty(t, ended.changes())
	}
	assert.True(t, o.act("k8s.apply", "force_conflicts: true")().expect("do configmap/theirs", "", "exists").Changed)

	reader := newOperator(t, c, "get", "list", "watch")
	reader.save("manifests/one.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}")
	reader.act("k8s.apply", "")().expect("do configmap/app", "forbidden", "lacks rights")
}

func customResources(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	const definition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]ss.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: %[1]ss, kind: %[2]s}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {%[3]s}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`
	o.save("definitions/database.yaml", definition, "database", "Database", "status: {}")
	o.save("definitions/note.yaml", definition, "note", "Note", "")
	o.save("manifests/all.yaml", `
{apiVersion: example.com/v1, kind: Database, metadata: {name: orders}, spec: {size: 1}}
---
{apiVersion: example.com/v1, kind: Note, metadata: {name: hello}}
`)
	plan := o.save("both.yaml", `
targets: {definitions: {manifests: definitions}, objects: {manifests: manifests}}
stages:
  - {name: define, action: k8s.apply, targets: definitions, timeout: 10m}
  - {name: do, action: k8s.apply, targets: objects, timeout: 10m}
`)
	checked := o.muster("run", plan, "--check")
	assert.Zero(t, checked.code)
	assert.Contains(t, checked.changes()["do note/hello"]["unchecked"], "no kind Note in example.com/v1")
	assert.Equal(t, "unchecked", checked.rows["do note/hello"].Reason)

	end := o.begin("run", plan)
	o.Await(1, "watch", "databases")
	kubelab.Until(t, "the group is listed", func() bool { return strings.Contains(fmt.Sprint(o.Get("/apis")), "example.com") })
	o.muster("wait", "k8s", "databases.example.com", "--timeout", "1").
		expect("wait database/orders", "timeout", "no controller")
	const ready = `status: {conditions: [{type: Ready, status: "True", reason: Up, observedGeneration: 1}]}`
	o.Patch("example.com/v1/databases/orders/status", ready)
	ended := end()
	ended.expect("do database/orders", "", "Ready is True: Up")
	ended.expect("do note/hello", "", "exists")

	o.Patch("example.com/v1/databases/orders", "spec: {size: 2}")
	o.muster("wait", "k8s", "database", "--timeout", "1").
		expect("wait database/orders", "timeout", "describes generation 1, not 2")

	ended = o.muster("run", o.save("remove.yaml", `
targets: {definitions: {manifests: definitions}, objects: {manifests: manifests}}
stages:
  - {name: undefine, action: k8s.delete, targets: definitions, timeout: 10m}
  - {name: do, action: k8s.delete, targets: objects, timeout: 10m}
`))
	assert.Equal(t, api.Succeeded, ended.Status)
	assert.False(t, ended.rows["do note/hello"].Changed)
}

// quotePins adds an admission policy that rejects a Secret with the key "pin", and also sends a warning about it. Both
// the error and the warning quote the key's value.
func (o *operator) quotePins() {
	const policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
	o.Create(policies+"ies", `{metadata: {name: %[1]s}, spec: {
		matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
			resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]},
		validations: [{expression: "!has(object.data.pin)", reason: Forbidden,
			messageExpression: "'weak pin ' + string(object.data.pin)"}]}}`, o.Name)
	for _, how := range []string{"Warn", "Deny"} {
		o.Create(policies+"ybindings", "{metadata: {name: %[1]s-%[2]s}, spec: {policyName: %[1]s, validationActions: [%[3]s]}}",
			o.Name, strings.ToLower(how), how)
	}
	kubelab.Until(o.t, "the policy is in force", func() bool {
		return strings.Contains(o.Run("kubectl", "create", "secret", "generic", "probe", "--from-literal=pin=1",
			"--dry-run=server").Err, "denied request")
	})
}

func secrets(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	encode := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	o.Create("secrets", "{metadata: {name: changed}, stringData: {key: first-value}}")
	o.quotePins()
	o.save("manifests/all.yaml", `
{apiVersion: v1, kind: Secret, metadata: {name: changed}, stringData: {key: second-value, old: x}}
---
{apiVersion: v1, kind: Secret, metadata: {name: quoted}, stringData: {pin: q7z}}
---
{apiVersion: v1, kind: Secret, metadata: {name: number}, stringData: {pin: 908172635}}
---
{apiVersion: v1, kind: Secret, metadata: {name: plain}, data: {key: "not base64!"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: docker}, type: kubernetes.io/dockercfg, data: {.dockercfg: %s}}
`, encode("third-value"))
	o.Env = append(o.Env, "MUSTER_LOG_LEVEL=debug")
	ended := o.act("k8s.apply", "force_conflicts: true")()
	assert.Equal(t, changes{"do secret/changed": {"updated": []any{"data.key", "data.old"}}}, ended.changes())
	ended.expect("do secret/quoted", "forbidden", "ValidatingAdmissionPolicy '"+o.Name+"'")
	assert.Contains(t, ended.log, "the API server warns: (withheld")
	ended.expect("do secret/number", "rejected", ".stringData.pin: expected string")
	ended.expect("do secret/plain", "rejected", "illegal base64 data")
	ended.expect("do secret/docker", "rejected", "data[.dockercfg]")
	o.save("manifests/all.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: changed}, stringData: {key: second-value}}")
	assert.Equal(t, changes{"do secret/changed": {"updated": []any{"data.old"}}}, o.act("k8s.apply", "")().changes())

	said, streams := fmt.Sprint(ended.Report, ended.log), 0
	require.NoError(t, filepath.WalkDir(o.dir+"/data", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(entry.Name()) == ".blk" && !strings.Contains(path, api.BucketFiles) {
			var data []byte
			data, err = os.ReadFile(path)
			said, streams = said+string(data), streams+strings.Count(string(data), "secret/changed")
		}
		return err
	}))
	require.Positive(t, streams, "the streams can be read as they lie")
	for _, value := range []string{"first-value", "second-value", "third-value", "908172635", "not base64!", "weak pin"} {
		assert.False(t, strings.Contains(said, value) || strings.Contains(said, encode(value)), "%s has leaked", value)
	}
}

// readsLikeKubectl checks that muster and kubectl create the same object from a manifest that YAML 1.1 and YAML 1.2
// parse differently.
func readsLikeKubectl(t *testing.T, c *kubelab.Cluster) {
	const manifest = "\uFEFF" + `---
# nothing
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web
      annotations: {since: 2024-01-02, time: 12:30:45, word: "no"}
    spec:
      enableServiceLinks: no
      activeDeadlineSeconds: 1_000
      volumes: [{name: keys, secret: {secretName: keys, defaultMode: 0440}}]
      containers:
        - &app
          name: app
          image: app
          stdin: On
          args:
            - >
              folded
                kept

              text
        - {<<: *app, name: twin}
`
	var applied []string
	for _, program := range []string{"muster", "kubectl"} {
		o := newOperator(t, c, "*")
		path := o.save("manifests/pod.yaml", "%s", strings.ReplaceAll(manifest, "\n", "\r\n"))
		if program == "muster" {
			o.act("k8s.apply", "wait: false")().expect("do pod/web", "", "applied")
		} else {
			ended := o.Run("kubectl", "create", "--validate=false", "-f", path)
			require.Zero(t, ended.Code, ended.Err)
		}
		pod := o.Get("pods/web")
		text, err := json.Marshal([]any{pod.Object["spec"], pod.GetAnnotations()})
		require.NoError(t, err)
		applied = append(applied, string(text))
	}
	assert.JSONEq(t, applied[1], applied[0])
}

// killed resumes a run after SIGKILL. At the kill, one object has been applied, and a finalizer blocks another's
// deletion.
func killed(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.Create("configmaps", "metadata: {name: old, finalizers: [example.com/hold]}")
	o.save("pod.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: web}, %s}", podSpec)
	process := o.Start("muster", "run", "--id", "killed", o.save("plan.yaml", `
targets: {new: [web], old: [cm/old]}
stages:
  - {name: apply, action: k8s.apply, targets: new, with: {manifest: {file: pod.yaml}}, timeout: 10m}
  - {name: delete, action: k8s.delete, targets: old, timeout: 10m, after: []}
`))
	o.Await(1, "watch", "pods")
	o.Await(1, "watch", "configmaps")
	process.Kill()
	uid, watches := o.Get("pods/web").GetUID(), o.Requests("watch", "configmaps")
	end := o.begin("resume", "killed")
	o.Await(watches+1, "watch", "configmaps")
	o.Patch("configmaps/old", "metadata: {finalizers: null}")
	o.Patch("pods/web/status", podReady)
	ended := end()
	ended.expect("apply web", "", "running and ready")
	ended.expect("delete cm/old", "", "gone")
	assert.Equal(t, uid, o.Get("pods/web").GetUID())
	assert.Equal(t, 1, o.Requests("delete", "configmaps"))
}

// prerequisites applies a pod before its PriorityClass and RuntimeClass exist. That can happen in any stage that
// applies all three.
func prerequisites(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.save("manifests/pod.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: web},
  spec: {priorityClassName: %[1]s, runtimeClassName: %[1]s, containers: [{name: app, image: app}]}}`, o.Name)
	end := o.act("k8s.apply", "wait: false")
	o.Await(1, "patch", "pods")
	o.Create("/apis/scheduling.k8s.io/v1/priorityclasses", "{metadata: {name: %s}, value: 1}", o.Name)
	o.Await(o.Requests("patch", "pods")+1, "patch", "pods")
	o.Create("/apis/node.k8s.io/v1/runtimeclasses", "{metadata: {name: %s}, handler: runc}", o.Name)
	end().expect("do pod/web", "", "applied")
}
