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

	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

const renderFirst = "muster does not run Kustomize; name a file that holds the output of `kubectl kustomize`"

var (
	apiVersion = regexp.MustCompile(`^([a-z0-9][a-z0-9.-]*/)?[a-z][a-z0-9-]*$`)
	kindName   = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)

	// bookkeeping is the metadata in the output of `kubectl get` that ties an object to one cluster at one moment.
	bookkeeping = []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"}

	// flags are the words that kubectl, which reads YAML 1.1, takes for true and false.
	flags = map[string]bool{
		"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
		"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
	}
)

func faultAt(n *yaml.Node, format string, args ...any) *yamldoc.Fault {
	return &yamldoc.Fault{Line: n.Line, Message: fmt.Sprintf(format, args...)}
}

// parser gathers the objects of one file.
type parser struct {
	objects []Object
	room    int // bytes
}

func parse(data []byte, room int) ([]Object, *yamldoc.Fault) {
	if len(data) > room {
		return nil, tooMuch(&yaml.Node{Line: 1})
	}
	roots, fault := documents(data)
	p := parser{room: room}
	for _, root := range roots {
		if fault == nil {
			fault = asKubectl(root)
		}
		if fault == nil {
			fault = p.add(root, "", "")
		}
	}
	return p.objects, fault
}

// documents reads YAML, or JSON objects that follow one another, as jq prints them.
func documents(data []byte) (roots []*yaml.Node, _ *yamldoc.Fault) {
	text := bytes.TrimPrefix(data, []byte("\uFEFF"))
	decoder := json.NewDecoder(bytes.NewReader(text))
	for start, linesBefore := int64(0), 0; ; start = decoder.InputOffset() {
		switch err := decoder.Decode(new(json.RawMessage)); {
		case errors.Is(err, io.EOF):
			return roots, nil
		case err != nil:
			return yamldoc.ReadAll(data)
		}
		one := text[start:decoder.InputOffset()]
		found, fault := yamldoc.ReadAll(one)
		if fault != nil {
			fault.Line += linesBefore
			return nil, fault
		}
		shift(found, linesBefore)
		roots, linesBefore = append(roots, found...), linesBefore+bytes.Count(one, []byte("\n"))
	}
}

func shift(nodes []*yaml.Node, lines int) {
	for _, n := range nodes {
		n.Line += lines
		shift(n.Content, lines)
	}
}

func tooMuch(n *yaml.Node) *yamldoc.Fault {
	return faultAt(n, "the manifests of one group may hold %d MiB in all", maxTotalBytes>>20)
}

// asKubectl gives each scalar the type that kubectl would give it, and refuses what has no form in JSON.
func asKubectl(n *yaml.Node) *yamldoc.Fault {
	flag, isFlag := flags[n.Value]
	_, notWhole := strconv.ParseInt(n.Value, 10, 64)
	switch {
	case n.Kind != yaml.ScalarNode:
	case isFlag && n.Style == 0:
		n.Tag, n.Value = "!!bool", strconv.FormatBool(flag)
	case n.Tag == "!!timestamp":
		n.Tag = "!!str"
	case n.Tag == "!!float" && n.Style == 0 && notWhole == nil:
		n.Tag = "" // from JSON, which has one kind of number
	}
	keys := map[string]bool{}
	for i, child := range n.Content {
		if n.Kind != yaml.MappingNode || i%2 == 1 {
			if fault := asKubectl(child); fault != nil {
				return fault
			}
			continue
		}
		switch {
		case child.Kind != yaml.ScalarNode:
			return faultAt(child, "a key must be text; if this is a template, render it first")
		case keys[child.Value]:
			return faultAt(child, "%.80q is given twice; is a --- missing?", yamldoc.Key(child.Value))
		case !yamldoc.IsMergeKey(child):
			child.Tag = "!!str"
		}
		keys[child.Value] = true
	}
	return nil
}

// add reads an object, or the items of a list. Those of a PodList may leave their version and kind to it.
func (p *parser) add(n *yaml.Node, version, kind string) *yamldoc.Fault {
	var body map[string]any
	if n.Kind != yaml.MappingNode {
		return faultAt(n, "this is not a Kubernetes object, which is a map with apiVersion, kind and metadata")
	}
	if n.Decode(&body) != nil {
		return faultAt(n, "a tag, an alias or a << of this object cannot be followed")
	}
	o := Object{APIVersion: cmp.Or(text(body["apiVersion"]), version), Kind: cmp.Or(text(body["kind"]), kind), line: n.Line}
	if itemKind, isList := strings.CutSuffix(o.Kind, "List"); isList && field(n, "items") != n {
		return p.addItems(field(n, "items"), o.APIVersion, itemKind)
	}
	metadata, _ := body["metadata"].(map[string]any)
	o.Name, o.Namespace = text(metadata["name"]), text(metadata["namespace"])
	switch at := field(n, "metadata"); {
	case o.group() == "kustomize.config.k8s.io":
		return faultAt(n, renderFirst)
	case !kindName.MatchString(o.Kind):
		return faultAt(field(n, "kind"), "an object needs a kind, such as Deployment")
	case !apiVersion.MatchString(o.APIVersion):
		return faultAt(field(n, "apiVersion"), "this %s needs an apiVersion, such as v1 or apps/v1", o.Kind)
	case metadata["name"] == nil && metadata["generateName"] != nil:
		return faultAt(at, "this %s needs a name: with generateName, each run would make another", o.Kind)
	case o.Name == "":
		return faultAt(field(at, "name"), "this %s needs a metadata.name, in quotes if it looks like a number", o.Kind)
	case o.Namespace == "" && metadata["namespace"] != nil && metadata["namespace"] != "":
		return faultAt(field(at, "namespace"), "a namespace must be text; put it in quotes")
	}
	body["apiVersion"], body["kind"] = o.APIVersion, o.Kind
	for _, key := range bookkeeping {
		delete(metadata, key)
	}
	labels := map[string]string{}
	given, _ := metadata["labels"].(map[string]any)
	for key, value := range given {
		if labels[key] = text(value); value != nil && value != labels[key] {
			return faultAt(field(field(field(n, "metadata"), "labels"), key), "label %.80q must be text; put it in quotes", key)
		}
	}
	o.Target, o.Labels = TargetName(o.Kind, o.Namespace, o.Name), TargetLabels(o.Kind, o.Namespace, labels)

	var err error
	o.Text, err = json.Marshal(body)
	switch p.room -= len(o.Text); {
	case err != nil:
		return faultAt(n, "%s holds .inf or .nan, which JSON does not have", o.Target)
	case len(o.Text) > maxObjectBytes:
		return faultAt(n, "%s is larger than the %d MiB that the API server takes", o.Target, maxObjectBytes>>20)
	case p.room < 0:
		return tooMuch(n)
	}
	p.objects = append(p.objects, o)
	return nil
}

func (p *parser) addItems(items *yaml.Node, version, kind string) *yamldoc.Fault {
	if items.Kind != yaml.SequenceNode && items.Tag != "!!null" {
		return faultAt(items, "items must be a list of objects")
	}
	if kind == "" {
		version = ""
	}
	for _, item := range items.Content {
		if fault := p.add(item, version, kind); fault != nil {
			return fault
		}
	}
	return nil
}

// field returns the value of a key, or the map itself if it has no such key.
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
