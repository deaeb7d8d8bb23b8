package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

const kustomizeAdvice = "muster does not run Kustomize; name a file that holds the output of `kubectl kustomize`"

var (
	apiVersion = regexp.MustCompile(`^([a-z0-9][a-z0-9.-]*/)?[a-z][a-z0-9-]*$`)
	kindName   = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)

	// serverMetadata lists the fields in the output of `kubectl get` that are valid only for one cluster at one moment.
	// They are removed from each object.
	serverMetadata = []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"}

	// yaml11Booleans are the extra words that kubectl reads as true and false, because it follows YAML 1.1.
	yaml11Booleans = map[string]bool{
		"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
		"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
	}
)

func problemAt(n *yaml.Node, format string, args ...any) *yamldoc.Problem {
	return &yamldoc.Problem{Line: n.Line, Message: fmt.Sprintf(format, args...)}
}

// parser gathers the objects of one file.
type parser struct {
	objects   []Object
	bytesLeft int // how many more bytes of objects are allowed
}

func parse(data []byte, bytesLeft int) ([]Object, *yamldoc.Problem) {
	if len(data) > bytesLeft {
		return nil, tooLarge(&yaml.Node{Line: 1})
	}
	roots, problem := documents(data)
	p := parser{bytesLeft: bytesLeft}
	for _, root := range roots {
		if problem == nil {
			problem = applyKubectlTypes(root)
		}
		if problem == nil {
			problem = p.add(root, "", "")
		}
	}
	return p.objects, problem
}

// documents parses a YAML file, or a series of JSON objects such as jq prints.
func documents(data []byte) (roots []*yaml.Node, _ *yamldoc.Problem) {
	text := textfile.Decode(data)
	decoder := json.NewDecoder(bytes.NewReader(text))
	for start, linesBefore := int64(0), 0; ; start = decoder.InputOffset() {
		switch err := decoder.Decode(new(json.RawMessage)); {
		case errors.Is(err, io.EOF):
			return roots, nil
		case err != nil:
			return yamldoc.ReadAll(data)
		}
		one := text[start:decoder.InputOffset()]
		found, problem := yamldoc.ReadAll(one)
		if problem != nil {
			problem.Line += linesBefore
			return nil, problem
		}
		shiftLines(found, linesBefore)
		roots, linesBefore = append(roots, found...), linesBefore+bytes.Count(one, []byte("\n"))
	}
}

func shiftLines(nodes []*yaml.Node, lines int) {
	for _, n := range nodes {
		n.Line += lines
		shiftLines(n.Content, lines)
	}
}

func tooLarge(n *yaml.Node) *yamldoc.Problem {
	return problemAt(n, "the manifests are too large; one group may hold %d MiB in all, so split them between several groups",
		maxTotalBytes>>20)
}

// applyKubectlTypes gives each scalar the type that kubectl would give it. It refuses repeated keys, and keys that JSON
// cannot represent. Merge keys are left for the YAML library to resolve.
func applyKubectlTypes(n *yaml.Node) *yamldoc.Problem {
	boolean, isBoolean := yaml11Booleans[n.Value]
	_, intErr := strconv.ParseInt(n.Value, 10, 64)
	switch {
	case n.Kind != yaml.ScalarNode:
	case isBoolean && n.Style == 0:
		n.Tag, n.Value = "!!bool", strconv.FormatBool(boolean)
	case n.Tag == "!!timestamp":
		n.Tag = "!!str"
	case n.Tag == "!!float" && n.Style == 0 && intErr == nil:
		n.Tag = "" // the JSON reader tags every number as a float; let this one decode as an integer
	}
	keys := map[string]bool{}
	for i, child := range n.Content {
		if n.Kind != yaml.MappingNode || i%2 == 1 {
			if problem := applyKubectlTypes(child); problem != nil {
				return problem
			}
			continue
		}
		switch {
		case child.Kind != yaml.ScalarNode:
			return problemAt(child, "a key must be text; if this is a template, render it first")
		case keys[child.Value]:
			return problemAt(child, "%.80q is given twice; is a --- missing?", yamldoc.Key(child.Value))
		case !yamldoc.IsMergeKey(child):
			child.Tag = "!!str"
		}
		keys[child.Value] = true
	}
	return nil
}

// add reads one object, or each item of a list such as a PodList. The items of such a list may omit apiVersion and
// kind, so the version and kind arguments give their defaults.
func (p *parser) add(n *yaml.Node, version, kind string) *yamldoc.Problem {
	var body map[string]any
	if n.Kind != yaml.MappingNode {
		return problemAt(n, "this is not a Kubernetes object, which is a map with apiVersion, kind and metadata")
	}
	if n.Decode(&body) != nil {
		return problemAt(n, "this object has a YAML tag, an alias or a << that cannot be resolved")
	}
	o := Object{APIVersion: cmp.Or(text(body["apiVersion"]), version), Kind: cmp.Or(text(body["kind"]), kind), line: n.Line}
	if itemKind, isList := strings.CutSuffix(o.Kind, "List"); isList && field(n, "items") != n {
		return p.addItems(field(n, "items"), o.APIVersion, itemKind)
	}
	metadata, _ := body["metadata"].(map[string]any)
	o.Name, o.Namespace = text(metadata["name"]), text(metadata["namespace"])
	switch at := field(n, "metadata"); {
	case o.group() == "kustomize.config.k8s.io":
		return problemAt(n, kustomizeAdvice)
	case !kindName.MatchString(o.Kind):
		return problemAt(field(n, "kind"), "an object needs a kind, such as Deployment")
	case !apiVersion.MatchString(o.APIVersion):
		return problemAt(field(n, "apiVersion"), "this %s needs an apiVersion, such as v1 or apps/v1", o.Kind)
	case metadata["name"] == nil && metadata["generateName"] != nil:
		return problemAt(at, "this %s needs a name: with generateName, each run would create a new object", o.Kind)
	case o.Name == "":
		return problemAt(field(at, "name"), "this %s needs a metadata.name, in quotes if it looks like a number", o.Kind)
	case o.Namespace == "" && metadata["namespace"] != nil && metadata["namespace"] != "":
		return problemAt(field(at, "namespace"), "a namespace must be text; put it in quotes")
	}
	body["apiVersion"], body["kind"] = o.APIVersion, o.Kind
	for _, key := range serverMetadata {
		delete(metadata, key)
	}
	labels := map[string]string{}
	given, _ := metadata["labels"].(map[string]any)
	for key, value := range given {
		labels[key] = text(value)
		if value != nil && value != labels[key] {
			return problemAt(field(field(field(n, "metadata"), "labels"), key), "label %.80q must be text; put it in quotes", key)
		}
	}
	o.Target, o.Labels = TargetName(o.Kind, o.Namespace, o.Name), TargetLabels(o.Kind, o.Namespace, labels)

	var err error
	o.Text, err = json.Marshal(body)
	p.bytesLeft -= len(o.Text)
	switch {
	case err != nil:
		return problemAt(n, "%s holds .inf or .nan, which JSON cannot represent", o.Target)
	case len(o.Text) > maxObjectBytes:
		return problemAt(n, "%s is larger than the %d MiB that the API server accepts", o.Target, maxObjectBytes>>20)
	case p.bytesLeft < 0:
		return tooLarge(n)
	}
	p.objects = append(p.objects, o)
	return nil
}

func (p *parser) addItems(items *yaml.Node, version, kind string) *yamldoc.Problem {
	if items.Kind != yaml.SequenceNode && items.Tag != "!!null" {
		return problemAt(items, "items must be a list of objects")
	}
	if kind == "" {
		version = ""
	}
	for _, item := range items.Content {
		if problem := p.add(item, version, kind); problem != nil {
			return problem
		}
	}
	return nil
}

// field returns the value of a key. If the key is missing it returns the map itself, so that an error still has a line
// to point to.
func field(n *yaml.Node, key string) *yaml.Node {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return n.Content[i+1]
		}
	}
	return n
}

func text(value any) string {
	s, _ := value.(string)
	return s
}
