package kubernetes_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/kubelab"
)

// kubectl runs kubectl on a manifest, and requires it to succeed.
func (o *operator) kubectl(manifest string, args ...string) {
	o.t.Helper()
	ended := o.Run("kubectl", append(args, "--validate=false", "-f", o.save("kubectl.yaml", "%s", manifest))...)
	require.Zero(o.t, ended.Code, ended.Err)
}

func secret(name, values string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {%s}}\n", name, values)
}

func (o *operator) keys(secret string) []string {
	data, _ := o.Get("secrets/" + secret).Object["data"].(map[string]any)
	return slices.Sorted(maps.Keys(data))
}

// droppedKeys creates Secrets with kubectl create, client-side apply and server-side apply. muster then applies
// manifests that lack one of the keys, and must remove that key.
func droppedKeys(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	const both = "kept: a, dropped: b"
	o.kubectl(secret("created", both+", never-in-a-manifest: c")+secret("reapplied", both), "create")
	o.kubectl(secret("client", both)+secret("reapplied", both)+secret("shared", both), "apply")
	o.kubectl(secret("server", both), "apply", "--server-side")
	o.Apply("secrets/shared?fieldManager=muster", "{apiVersion: v1, kind: Secret, data: {kept: YQ==}}")
	o.kubectl(secret("shared-server", both), "apply", "--server-side")
	o.Apply("secrets/shared-server?fieldManager=muster", "{apiVersion: v1, kind: Secret, data: {kept: YQ==}}")
	o.save("manifests/all.yaml", "%s", secret("created", both))
	assert.Empty(t, o.act("k8s.apply", "")().changes())
	o.Patch("secrets/client", "stringData: {added-by-another: d}")

	manifests, want := "", changes{}
	for _, name := range []string{"client", "server", "created", "reapplied", "shared", "shared-server"} {
		manifests += secret(name, "kept: a")
		want["do secret/"+name] = map[string]any{"updated": []any{"data.dropped"}}
	}
	o.save("manifests/all.yaml", "%s", manifests)
	before := o.List("secrets")
	assert.Equal(t, want, o.act("k8s.apply", "", "--check")().changes())
	assert.Equal(t, before, o.List("secrets"), "a check writes nothing")

	assert.Equal(t, want, o.act("k8s.apply", "")().changes())
	assert.Equal(t, []string{"added-by-another", "kept"}, o.keys("client"))
	for _, name := range []string{"server", "reapplied", "shared", "shared-server"} {
		assert.Equal(t, []string{"kept"}, o.keys(name), name)
	}
	assert.Equal(t, []string{"kept", "never-in-a-manifest"}, o.keys("created"))
	assert.Empty(t, o.Get("secrets/client").GetAnnotations(), "kubectl's copy of its manifest has the dropped value")

	before = o.List("secrets")
	assert.Empty(t, o.act("k8s.apply", "")().changes())
	assert.Equal(t, before, o.List("secrets"))
}

// sharedKeys removes a key from the manifest, when a program other than kubectl has also set that key.
func sharedKeys(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.Create("secrets?fieldManager=installer", "{metadata: {name: app}, stringData: {kept: a, dropped: b}}")
	o.save("manifests/all.yaml", "%s", secret("app", "kept: a, dropped: b"))
	o.act("k8s.apply", "")().expect("do secret/app", "", "exists")
	o.save("manifests/all.yaml", "%s", secret("app", "kept: a"))
	o.act("k8s.apply", "")().expect("do secret/app", "conflict", `drops .data.dropped, which "installer" has set too`)
	assert.Equal(t, []string{"dropped", "kept"}, o.keys("app"))
	o.act("k8s.apply", "force_conflicts: true")().expect("do secret/app", "", "exists")
	assert.Equal(t, []string{"kept"}, o.keys("app"))
}

// othersKeys checks that muster keeps the keys that other programs have written. Neither the current manifest nor an
// earlier version of it set those keys to their current values.
func othersKeys(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	const placeholder = "kept: a, theirs: placeholder"
	o.kubectl(secret("edited", placeholder)+secret("filled", placeholder), "apply")
	o.kubectl(secret("server", placeholder), "apply", "--server-side")
	for name, manager := range map[string]string{"edited": "kubectl-edit", "filled": "issuer", "server": "kubectl-edit"} {
		o.Patch("secrets/"+name+"?fieldManager="+manager, "stringData: {theirs: real}")
	}
	// A Kubernetes operator has created this Secret, and copied the annotations of its custom resource to it.
	o.Create("secrets?fieldManager=operator", `{stringData: {theirs: real}, metadata: {name: child, annotations: {
		kubectl.kubernetes.io/last-applied-configuration: '{"kind": "Vault", "metadata": {"name": "child"}}'}}}`)
	const extended = "{apiVersion: v1, kind: Secret, metadata: {name: extended}, data: {%s: YQ==, dropped: Yg==}}"
	o.Apply("secrets/extended?fieldManager=muster", extended, "kept")
	o.Apply("secrets/extended?fieldManager=kubectl", extended, "theirs")

	names, manifests := []string{"edited", "filled", "server", "child", "extended"}, ""
	for _, name := range names {
		manifests += secret(name, "kept: a")
	}
	o.save("manifests/all.yaml", "%s", manifests)
	assert.Equal(t, changes{
		"do secret/child": {"updated": []any{"data.kept"}}, "do secret/extended": {"updated": []any{"data.dropped"}},
	}, o.act("k8s.apply", "", "--check")().changes())
	for range 2 {
		ended := o.act("k8s.apply", "")()
		for _, name := range names {
			ended.expect("do secret/"+name, "", "exists")
			assert.Equal(t, []string{"kept", "theirs"}, o.keys(name), name)
		}
	}
}

// afterKubectl applies Deployments that kubectl applied first. kubectl therefore owns their fields, including the
// defaults.
func afterKubectl(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	deployment := func(name, spec, container string) string {
		return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {%[2]s selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, ports: [{containerPort: 80}], %[3]s}]}}}}
`, name, spec, container)
	}
	// The server adds a default value inside fieldRef, and tracks the ownership of fieldRef as a whole. So this manifest
	// seems to change fieldRef, even though it is the same manifest that kubectl applied.
	same := deployment("same", "", "image: v1, env: [{name: ME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]")
	o.kubectl(same+deployment("image", "", "image: v1")+deployment("env", "", "image: v1, env: [{name: A}, {name: B}]")+
		deployment("strategy", "", "image: v1")+deployment("scaled", "replicas: 1,", "image: v1"), "apply")
	o.Patch("apps/v1/deployments/scaled/scale?fieldManager=kubectl", "spec: {replicas: 5}")
	scaled, unchanged := o.Get("apps/v1/deployments/scaled"), o.Get("apps/v1/deployments/same")

	o.save("manifests/all.yaml", "%s", same+deployment("image", "", "image: v2")+
		deployment("env", "", "image: v1, env: [{name: A}]")+deployment("scaled", "replicas: 1,", "image: v2"))
	containers := map[string]any{"updated": []any{"spec.template.spec.containers"}}
	for _, flags := range [][]string{{"--check"}, nil} {
		ended := o.act("k8s.apply", "wait: false", flags...)()
		ended.expect("do deployment/same", "", "applied")
		ended.expect("do deployment/scaled", "conflict", ".spec.replicas")
		assert.Equal(t, changes{"do deployment/image": containers, "do deployment/env": containers}, ended.changes(), flags)
	}
	assert.Equal(t, unchanged.Object["spec"], o.Get("apps/v1/deployments/same").Object["spec"])
	assert.NotContains(t, fmt.Sprint(o.Get("apps/v1/deployments/env").Object["spec"]), "name:B")
	assert.Equal(t, scaled, o.Get("apps/v1/deployments/scaled"), "a conflict changes nothing")

	// The server gave this Deployment a default rollingUpdate, which kubectl owns. The strategy Recreate is only valid
	// once muster has removed that field.
	o.save("manifests/all.yaml", "%s", deployment("strategy", "strategy: {type: Recreate},", "image: v1"))
	assert.Equal(t, changes{"do deployment/strategy": {"updated": []any{"spec.strategy.rollingUpdate", "spec.strategy.type"}}},
		o.act("k8s.apply", "wait: false")().changes())
}
