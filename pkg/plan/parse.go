package plan

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// MaxSize is the size of the largest plan, in bytes.
const MaxSize = 16 << 20

const (
	maxExpanded = 64 << 20 // bytes, with aliases and ranges written out
	maxDepth    = 40
	maxTargets  = 100_000
	maxStages   = 256
	maxWork     = 1_000_000 // targets, summed over the stages
	maxDuration = 365 * 24 * time.Hour
	maxFaults   = 10
)

var planKeys = []string{"name", "max_fail_percentage", "max_lost_percentage", "targets", "stages"}

// Parse reads a plan in YAML or JSON, after applying overrides of the form [STAGE.]KEY=VALUE. filename serves only
// in errors, which join one *Error for each of the first faults.
func Parse(filename string, data []byte, overrides ...string) (*Plan, error) {
	p := &parser{reader: reader{file: filename, origin: map[*yaml.Node]string{}}, budget: maxExpanded}
	root, err := p.load(data)
	if err != nil {
		return nil, err
	}
	for _, override := range overrides {
		p.override(root, override)
	}
	fields := p.fields(root, "the plan", planKeys...)
	p.plan.Name = p.text(fields["name"], "name")
	if len(p.plan.Name) > 200 || strings.ContainsFunc(p.plan.Name, func(r rune) bool { return r < ' ' }) {
		p.fail(fields["name"], "name must be one line of at most 200 bytes")
	}
	p.plan.MaxLost = p.percent(fields["max_lost_percentage"], "max_lost_percentage")
	p.readStages(root, fields["stages"], p.percent(fields["max_fail_percentage"], "max_fail_percentage"))
	// Each step builds on the one before, whose faults would only echo through it.
	for _, step := range []func(){func() { p.readGroups(fields["targets"]) }, p.checkParents, p.linkStages} {
		if !p.failed() {
			step()
		}
	}
	if p.failed() {
		return nil, errors.Join(p.faults...)
	}
	return &p.plan, nil
}

// parser builds a Plan, and remembers where each part of it was written.
type parser struct {
	reader
	plan    Plan
	budget  int // bytes left of maxExpanded
	stages  []stageSource
	targets []targetSource
	byName  map[string]int // targets, by name in lower case
}

func (p *parser) load(data []byte) (*yaml.Node, error) {
	if len(data) > MaxSize {
		return nil, &Error{File: p.file, Message: fmt.Sprintf("a plan may have at most %d MiB", MaxSize>>20)}
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, &Error{File: p.file, Line: 1, Message: "the plan is empty; it needs targets and stages"}
		case errors.Is(err, io.EOF):
			p.weigh(root, 1, 0)
			return root, errors.Join(p.faults...)
		case err != nil:
			return nil, p.syntaxError(err, data)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, &Error{File: p.file, Line: document.Line, Message: "a second document begins; a file holds one plan"}
		default:
			root = document.Content[0]
		}
	}
}

var (
	yamlError     = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	unquotedRange = regexp.MustCompile(`[\[{,][^"'\n#]*\w\[\w+:\w+`)
)

func (p *parser) syntaxError(err error, data []byte) error {
	fault := &Error{File: p.file, Line: 1, Message: err.Error()}
	if m := yamlError.FindStringSubmatch(fault.Message); m != nil {
		line, _ := strconv.Atoi(m[1])
		fault.Line, fault.Message = max(line, 1), fault.Message[len(m[0]):]
	}
	switch {
	case strings.Contains(fault.Message, "expected ','") && unquotedRange.Match(data):
		fault.Message += `; within [ ] or { }, a range needs quotes: "cmp[01:09]"`
	case strings.Contains(fault.Message, "cannot start any token") && bytes.Contains(data, []byte("\n\t")):
		fault.Message += "; YAML is indented with spaces, not tabs"
	}
	return fault
}

// weigh charges the budget for a number of copies of a node, with its aliases written out.
func (p *parser) weigh(n *yaml.Node, copies, depth int) bool {
	const overhead = 8
	if p.budget -= copies * (len(n.Value) + overhead); p.budget < 0 {
		p.fail(n, "with its aliases and ranges written out, the plan has more than %d MiB", maxExpanded>>20)
		return false
	}
	if depth > maxDepth {
		p.fail(n, "nested more than %d deep", maxDepth)
		return false
	}
	for _, child := range unalias(n).Content {
		if !p.weigh(child, copies, depth+1) {
			return false
		}
	}
	return true
}
