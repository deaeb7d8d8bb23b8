package modelplan

import (
	"bytes"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/brief"
)

const (
	// header is the comment at the top of every generated plan.
	header = `Generated from a reclass model. Each {model: ...} is looked up there when it is needed.
Any share of the hosts may fail; set max_fail_percentage, or limits per role, to stop sooner.`
	// lineWidth is the greatest length at which a list or a map is still written on one line.
	lineWidth = 100
)

type target struct {
	Name    string            `yaml:"name"`
	Address string            `yaml:"address,omitempty"`
	Parent  string            `yaml:"parent,omitempty"`
	Labels  map[string]string `yaml:"labels"`
	With    map[string]params `yaml:"with,omitempty"`
}

// sectionStart matches the lines that render puts a blank line before: "targets:", "stages:" and a stage's comment.
var sectionStart = regexp.MustCompile(`(?m)^(targets:|stages:)$|^  # .*$`)

func (s *site) render(dir string) ([]byte, error) {
	groups := map[string][]*host{}
	for _, h := range s.sortedHosts() {
		groups[h.group()] = append(groups[h.group()], h)
	}
	var b builder
	stages := &yaml.Node{Kind: yaml.SequenceNode}
	for _, st := range s.stages(groups) {
		n := b.node(st)
		n.HeadComment = st.comment
		stages.Content = append(stages.Content, n)
	}
	targets := &yaml.Node{Kind: yaml.MappingNode}
	if s.declarers != nil {
		targets.Content = append(targets.Content, b.node(groupConfig), b.node(s.declarers[:1]))
	}
	for _, group := range groupOrder {
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, h := range groups[group] {
			labels := map[string]string{"role": h.role()}
			list.Content = append(list.Content, b.node(target{h.name, h.address, h.parent, labels, h.with}))
		}
		if list.Content != nil {
			targets.Content = append(targets.Content, b.node(group), list)
		}
	}
	document := &yaml.Node{Kind: yaml.MappingNode, HeadComment: s.header(), Content: []*yaml.Node{
		b.node("name"), b.node(s.name(dir)), b.node("targets"), targets, b.node("stages"), stages,
	}}
	if b.err != nil {
		return nil, b.err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(document); err != nil {
		return nil, err
	}
	spaced := sectionStart.ReplaceAll(out.Bytes(), []byte("\n$0"))
	return bytes.Replace(spaced, []byte("\nstages:\n\n"), []byte("\nstages:\n"), 1), nil
}

// header returns the comment at the top of the plan. A saved plan outlives its warnings, so the comment repeats the
// warning that hosts may be missing.
func (s *site) header() string {
	if s.doubtful == nil {
		return header
	}
	return header + "\nThis plan may be incomplete. It lacks any machines and VMs that only these nodes describe, " +
		fmt.Sprintf("because they did not resolve:\n%q", brief.Join(s.doubtful, maxSubjects))
}

// name returns the plan's name: the first _param:cluster_name among the hosts, or else the name of the model's
// directory.
func (s *site) name(dir string) string {
	for _, h := range s.sortedHosts() {
		if node := s.node(h.name); node != nil {
			if name, ok := s.key(node, "_param", "cluster_name").value.(string); ok {
				return name
			}
		}
	}
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	return filepath.Base(dir)
}

// builder encodes values as YAML nodes. It keeps the first error in err.
type builder struct{ err error }

func (b *builder) node(value any) *yaml.Node {
	n := &yaml.Node{}
	if b.err == nil {
		b.err = n.Encode(value)
	}
	if n.Kind != yaml.MappingNode {
		return n
	}
	// Each key of a stage or a target keeps its own line, so only the values are compacted.
	for entry := range slices.Chunk(n.Content, 2) {
		name, value := entry[0].Value, entry[1]
		compact(value)
		if name == "targets" && len(value.Content) == 1 {
			*value = *value.Content[0] // write "targets: vms" instead of "targets: [vms]"
		}
	}
	return n
}

// compact marks short lists and maps in n to be written on one line. It does the same for {model: ...} references of
// any length. It returns the approximate width of n on one line.
func compact(n *yaml.Node) int {
	width := len(n.Value) + len(", ")
	for _, child := range n.Content {
		width += compact(child)
	}
	isReference := n.Kind == yaml.MappingNode && len(n.Content) == 2 && n.Content[0].Value == "model"
	if n.Kind != yaml.ScalarNode && (width <= lineWidth || isReference) {
		n.Style = yaml.FlowStyle
	}
	return width
}
