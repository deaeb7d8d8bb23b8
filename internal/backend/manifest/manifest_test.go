package manifest_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/muster-fleet/muster/internal/backend/manifest"
	"github.com/muster-fleet/muster/pkg/api"
)

func tree(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestADirectoryGivesEachObjectInOrder(t *testing.T) {
	dir := tree(t, map[string]string{
		"10-base.yaml": `---
# nothing but a comment
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop, labels: {tier: front, csrf-token: x1}}}
  - {apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: web, namespace: shop}}
  - {apiVersion: v1, kind: List, items: []}
---
`,
		"20-more/pods.JSON": `{"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "one", "uid": "u"}}]}`,
		"30-rbac.yml":       `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "system:node"}}`,
		"40-custom.yaml":    `{apiVersion: example.com/v1, kind: AllowList, metadata: {name: office}}`,
		"empty.yaml":        "", "README.md": "# Notes", ".git/config.yaml": "[", ".swap.yaml": "[",
	})
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(dir, link))
	objects, err := manifest.Load(link)
	require.NoError(t, err)
	var names []string
	for _, o := range objects {
		names = append(names, o.Target)
	}
	require.Equal(t, []string{
		"namespace/shop", "service/shop/web", "service.serving.knative.dev/shop/web", "pod/one", "clusterrole/system:node",
		"allowlist/office",
	}, names)
	assert.Equal(t, map[string]string{"kind": "Service", "namespace": "shop", "tier": "front"}, objects[1].Labels)
	assert.JSONEq(t, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"}}`, string(objects[3].Text))
}

func TestJSONObjectsMayFollowOneAnother(t *testing.T) {
	const pod = "{\"apiVersion\": \"v1\", \"kind\": \"Pod\",\r\n \"metadata\": {\"name\": %s}}\r\n"
	objects, err := manifest.Load(tree(t, map[string]string{"a.json": fmt.Sprintf("\uFEFF"+pod+pod, `"a"`, `"b"`)}))
	require.NoError(t, err)
	assert.Len(t, objects, 2)
	_, err = manifest.Load(tree(t, map[string]string{"a.json": fmt.Sprintf(pod+pod+pod, `"a"`, `"b"`, "3")}))
	assert.ErrorContains(t, err, "a.json:6: this Pod needs a metadata.name")
}

// The CLI parses a manifest and sends the object's Text to the worker, which parses that text again. Both parses must give
// the same object.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"apiVersion: v1\nkind: Pod\nmetadata: &m {name: a, namespace: b, labels: {c: d}}\nspec: {<<: *m, e: [yes, 0644, 1.5e3]}",
		"---\n{apiVersion: v1, kind: PodList, items: [{metadata: {name: 'a b'}, x: 2024-01-02, y: !!binary aGk=}]}\n---\n",
		`{"apiVersion": "a.b/v1", "kind": "AllowList", "metadata": {"name": "\u00e9"}, "n": [-0.0, 1e21, 9007199254740993]} null`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		o, err := manifest.Parse(text)
		if err != nil {
			require.Regexp(t, `^(line [1-9]\d*: |it holds \d+ objects)`, err.Error())
			return
		}
		require.NoError(t, api.CheckName(o.Target))
		again, err := manifest.Parse(string(o.Text))
		require.NoError(t, err, "%s", o.Text)
		assert.Equal(t, []any{o.Target, o.Labels, o.Name}, []any{again.Target, again.Labels, again.Name})
		assert.JSONEq(t, string(o.Text), string(again.Text))
	})
}

func TestTheTextDoesNotDependOnHowTheFileWasSaved(t *testing.T) {
	const (
		written = "apiVersion: v1\nkind: Thing\nmetadata:\n  name: a\nspec:\n  big: 9007199254740993\n  day: 2024-01-02\n" +
			"  flag: yes\n  mode: 0644\n  80: \"no\"\n  script: |\n    one\n    ---\n    two\n"
		want = `{"apiVersion":"v1","kind":"Thing","metadata":{"name":"a"},"spec":{"80":"no","big":9007199254740993,` +
			`"day":"2024-01-02","flag":true,"mode":420,"script":"one\n---\ntwo\n"}}`
	)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(written)
	require.NoError(t, err)
	for _, text := range []string{
		written, "\uFEFF" + strings.ReplaceAll(written, "\n", "\r\n"), "\n---\n" + written + "...\n", wide, want, "\uFEFF" + want,
	} {
		o, err := manifest.Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, string(o.Text))
	}
}

func TestErrorsGiveTheLineAndNoValue(t *testing.T) {
	const secret = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\nstringData:\n"
	for text, want := range map[string]string{
		secret + "  key: *hunter2":                    "a.yaml:6: this alias has no anchor",
		secret + "  key: !vault hunter2":              "a.yaml:6: YAML tags are not supported",
		secret + "  key: !!int hunter2":               "a.yaml:1: this object has a YAML tag, an alias or a <<",
		secret + "  key: {{ .Values.hunter2 }}":       "a.yaml:6: a key must be text",
		secret + "  key: .inf":                        "a.yaml:1: secret/a holds .inf",
		secret + secret:                               `a.yaml:6: "apiVersion" is given twice`,
		secret + "---\n" + secret:                     "a.yaml:7: secret/a is already defined at",
		secret + "  k: " + strings.Repeat("x", 3<<20): "a.yaml:1: secret/a is larger than the 3 MiB",
		"hunter2":                                          "a.yaml:1: this is not a Kubernetes object",
		"\nreplicas: 2":                                    "a.yaml:2: an object needs a kind",
		"kind: Pod\napiVersion: ../v1":                     "a.yaml:2: this Pod needs an apiVersion",
		"kind: List\nitems:\n- {kind: Pod}":                "a.yaml:3: this Pod needs an apiVersion",
		"kind: List\nitems: hunter2":                       "a.yaml:2: items must be a list",
		strings.Replace(secret, "name: a", "name: 1", 1):   "a.yaml:4: this Secret needs a metadata.name",
		strings.Replace(secret, "name", "generateName", 1): "a.yaml:4: this Secret needs a name: with generateName",
		strings.Replace(secret, "name: a", "name: a\n  namespace: 2024", 1):   "a.yaml:5: a namespace must be text",
		strings.Replace(secret, "name: a", "name: a\n  labels: {v: 1.10}", 1): `a.yaml:5: label "v" must be text`,
	} {
		_, err := manifest.Load(tree(t, map[string]string{"a.yaml": text}))
		require.ErrorContains(t, err, want, "%.100s", text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	_, err := manifest.Load(tree(t, map[string]string{"kustomization.yaml": "resources: []"}))
	assert.ErrorContains(t, err, "does not run Kustomize")
	_, err = manifest.Load(filepath.Join(t.TempDir(), "none"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestEveryObjectGetsATargetNameOfItsOwn(t *testing.T) {
	random, owners := rand.New(rand.NewPCG(1, 1)), map[string]string{}
	pieces := []string{"a", "B", ".", ":", " ", "*", ">", "é", "_", strings.Repeat("x", 120)}
	for range 5000 {
		name := ""
		for range 1 + random.IntN(5) {
			name += pieces[random.IntN(len(pieces))]
		}
		target := manifest.TargetName("Role", "shop", name)
		require.NoError(t, api.CheckName(target))
		if owner, taken := owners[target]; taken {
			require.Equal(t, owner, name)
		}
		owners[target] = name
	}
}
