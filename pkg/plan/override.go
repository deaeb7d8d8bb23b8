package plan

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// override applies one [STAGE.]KEY=VALUE to the document. Without STAGE, a stage's key is set in every stage that
// can have it. inherited is true for the override of an earlier run, whose stage this plan may lack.
func (p *parser) override(root *yaml.Node, text string, inherited bool) {
	name, value, hasValue := strings.Cut(text, "=")
	here := &yaml.Node{}
	p.origin[here] = overrideName(text)
	node, mistake := yamldoc.Read([]byte(value))
	if !hasValue || mistake != nil || (node == nil && value != "null" && value != "~") {
		p.fail(here, "write [STAGE.]KEY=VALUE, where VALUE is YAML as in a plan")
		return
	}
	if node == nil {
		node = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
		put(&p.removed, node, true)
	}
	path := strings.Split(name, ".")
	p.markOrigin(node, p.origin[here])
	p.charge(node, 1, len(path))
	if len(path) == 1 && slices.Contains(planKeys, name) {
		*root = *p.with(root, path, node)
		return
	}
	if len(path) == 1 && !slices.Contains(stageKeys, name) {
		p.fail(here, "unknown key%s", suggest.Nearest(name, slices.Concat(planKeys, stageKeys)))
		return
	}
	o := &stageOverride{path: path, value: node}
	*root = *p.overrideStages(o, root, "stages", false)
	hasNoStage := len(path) > 1 && !slices.Contains(o.names, path[0])
	fitsNoStage := len(path) == 1 && len(o.names) > 0 && !o.applied
	switch {
	case inherited && (hasNoStage || fitsNoStage):
		p.warn(here, "the earlier run had this option, but it fits no stage of the corrected plan, and is left out")
	case hasNoStage && path[0] == "vars":
		p.fail(here, "to set a variable, write --var NAME=VALUE")
	case hasNoStage:
		p.fail(here, "no stage is named %.80q%s", yamldoc.Key(path[0]), suggest.Nearest(path[0], o.names))
	case fitsNoStage:
		p.fail(here, "no stage of this plan can have %s", name)
	}
}

// overrideName returns what a message calls an override. It leaves out the value, which may be a secret.
func overrideName(text string) string {
	key, _, _ := strings.Cut(text, "=")
	return bounded(fmt.Sprintf("--set %.200s", yamldoc.Key(key)))
}

// stageOverride is an override of one stage's key, or of a key in every stage.
type stageOverride struct {
	path  []string
	value *yaml.Node
	names []string // of the stages that have been visited
	// applied is set once a key without a stage's name has been set in some stage.
	applied bool
}

// overrideStages returns a copy of the plan or of a block, in which the stages under a key are overridden.
func (p *parser) overrideStages(o *stageOverride, parent *yaml.Node, key string, areInner bool) *yaml.Node {
	stages := items(p.value(parent, key))
	for i, stage := range stages {
		kind := plainStage
		if areInner {
			kind = innerStage
		} else if p.isBlock(stage) {
			kind = blockStage
			for _, part := range blockParts {
				if list := p.value(stage, part); list != nil && list.Kind == yaml.SequenceNode {
					stage = p.overrideStages(o, stage, part, true)
				}
			}
		}
		name := p.text(p.value(stage, "name"), "name")
		o.names = append(o.names, name)
		if len(o.path) == 1 && !slices.Contains(kind.wrong, o.path[0]) {
			o.applied = true
			p.charge(o.value, 1, 0)
			stage = p.with(stage, o.path, o.value)
		} else if len(o.path) > 1 && name == o.path[0] {
			stage = p.with(stage, o.path[1:], o.value)
		}
		stages[i] = stage
	}
	return p.with(parent, []string{key}, &yaml.Node{Kind: yaml.SequenceNode, Line: parent.Line, Content: stages})
}

// markOrigin records which override a node and its children came from.
func (p *parser) markOrigin(n *yaml.Node, origin string) {
	p.origin[n] = origin
	for _, child := range n.Content {
		p.markOrigin(child, origin)
	}
}

func (p *parser) value(n *yaml.Node, key string) *yaml.Node {
	for _, entry := range p.pairs(n, "the part of the plan that --set changes") {
		if entry.key.Value == key {
			return entry.value
		}
	}
	return nil
}

// with returns a copy of a map in which path leads to value. It must copy, because an alias may share the original.
func (p *parser) with(n *yaml.Node, path []string, value *yaml.Node) *yaml.Node {
	if len(path) == 0 {
		return value
	}
	key, result := &yaml.Node{Kind: yaml.ScalarNode, Value: path[0]}, &yaml.Node{Kind: yaml.MappingNode}
	p.origin[key] = p.origin[value]
	if n == nil || p.origin[n] != "" {
		p.origin[result] = p.origin[value]
	} else {
		result.Line = n.Line
	}
	for _, entry := range p.pairs(n, "the part of the plan that --set changes") {
		if entry.key.Value != key.Value {
			result.Content = append(result.Content, entry.key, entry.value)
		}
	}
	result.Content = append(result.Content, key, p.with(p.value(n, key.Value), path[1:], value))
	return result
}
