package plan

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/hostrange"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// MaxSize is the maximum size of a plan, in bytes.
const MaxSize = 16 << 20

const (
	maxExpanded  = 64 << 20   // bytes, with aliases and ranges written out
	maxShared    = 256 << 20  // bytes of stage parameters to validate; see chargeShared
	maxEntries   = 2_000_000  // entries of lists and maps, as countEntries estimates them
	maxVisits    = 20_000_000 // map keys read in all; merges and overrides read keys repeatedly
	maxDepth     = 40
	maxSources   = 1024
	maxQuery     = 512 << 10 // bytes of a source's query, which must fit in one message
	maxPath      = 8 << 10   // bytes
	maxTargets   = hostrange.MaxNames
	maxStages    = 256
	maxLimits    = 64 // limits in one stage, and also its concurrency entries
	maxOverrides = 256
	maxWork      = 1_000_000 // targets, summed over the stages
	maxDuration  = 365 * 24 * time.Hour
	maxErrors    = 10
)

var planKeys = []string{"name", "max_fail_percentage", "max_lost_percentage", "targets", "stages"}

// Parse reads and builds a plan in one step, with no inputs but the catalogue. See Read and Document.Build.
func Parse(catalog action.Catalog, filename string, data []byte, overrides ...string) (*Plan, error) {
	document, err := Read(filename, data, overrides...)
	if err != nil {
		return nil, err
	}
	return document.Build(Inputs{Catalog: catalog})
}

// Document is the parsed text of a plan, with its overrides applied. Its keys and values have not been checked yet.
type Document struct {
	root *yaml.Node
	// reader and budget are the state after the overrides. Each Build starts from a copy.
	reader reader
	budget int
}

// Inputs are what a plan refers to outside its own text.
type Inputs struct {
	// Catalog holds the actions and sources that the plan may use.
	Catalog action.Catalog
	// Attached holds what has been read already: the targets of sources, and the hashes of files. It may be nil only if
	// AttachSource and AttachFile are nil too.
	Attached *api.Attachments
	// AttachSource, if set, is called for each file-based source, such as an inventory, that is not in Attached yet. It
	// must add the source's targets to Attached. The stages have their names, actions and parameters, but no targets
	// yet.
	AttachSource func(source Source, stages []Stage) error
	// AttachFile, if set, is called for each {file: PATH} that is not in Attached yet. It must add the file's hash there.
	AttachFile func(path string) error
}

// Read parses a plan in YAML or JSON, and applies overrides of the form [STAGE.]KEY=VALUE. The filename is only used in
// errors.
func Read(filename string, data []byte, overrides ...string) (*Document, error) {
	if len(data) > MaxSize {
		return nil, &Error{File: filename, Message: fmt.Sprintf("a plan may have at most %d MiB", MaxSize>>20)}
	}
	if len(overrides) > maxOverrides {
		return nil, &Error{File: "--set", Message: fmt.Sprintf("at most %d keys may be overridden", maxOverrides)}
	}
	if countEntries(string(data))+countEntries(strings.Join(overrides, ",")) > maxEntries {
		return nil, &Error{File: filename, Message: fmt.Sprintf("a plan may have at most %d lines and entries", maxEntries)}
	}
	root, mistake := yamldoc.Read(data)
	if mistake != nil {
		return nil, &Error{File: filename, Line: mistake.Line, Message: bounded(mistake.Message)}
	}
	if root == nil {
		return nil, &Error{File: filename, Line: 1, Message: "the plan is empty; it needs targets and stages"}
	}
	p := &parser{reader: reader{file: filename, origin: map[*yaml.Node]string{}}, budget: maxExpanded}
	p.applyOverrides(root, overrides)
	if p.failed() {
		return nil, errors.Join(p.errs...)
	}
	return &Document{root, p.reader, p.budget}, nil
}

// Build checks the document and returns its plan. The error joins one *Error for each mistake, up to ten.
//
// Sources and files that are missing from the inputs are not errors. The plan lists them in Unanswered and Unread, and the
// checks that depend on them are skipped. Once a worker has given a source's targets, attach them and call Build again.
func (d *Document) Build(inputs Inputs) (*Plan, error) {
	if inputs.Attached == nil {
		inputs.Attached = &api.Attachments{}
	}
	p := &parser{reader: d.reader, budget: d.budget, inputs: inputs}
	p.build(d.root)
	if p.failed() {
		return nil, errors.Join(p.errs...)
	}
	return &p.plan, nil
}

// countEntries returns an upper bound for the number of list and map entries in a text, by counting the characters that
// can precede an entry. It runs before the YAML parser, which would need gigabytes for 16 MiB of tiny entries.
func countEntries(text string) int {
	count := -strings.Count(text, "\r\n")
	for _, mark := range []string{",", "[", "{", "?", "- ", "-\t", "\n", "\r", "\u0085", "\u2028", "\u2029"} {
		count += strings.Count(text, mark)
	}
	return count
}

func (p *parser) applyOverrides(root *yaml.Node, overrides []string) {
	defer catchGivingUp()
	p.charge(root, 1, 0)
	for _, override := range overrides {
		p.override(root, override)
	}
}

func (p *parser) build(root *yaml.Node) {
	defer catchGivingUp()
	fields := p.fields(root, "the plan", planKeys...)
	p.refuseEmptyLimits(root, "the plan")
	p.plan.Name = p.text(fields["name"], "name")
	if len(p.plan.Name) > 200 || strings.ContainsFunc(p.plan.Name, unicode.IsControl) {
		p.fail(fields["name"], "name must be one line of at most 200 bytes")
	}
	p.plan.MaxLost = p.percent(fields["max_lost_percentage"], "max_lost_percentage")
	p.readStages(root, fields["stages"], p.percent(fields["max_fail_percentage"], "max_fail_percentage"))
	// Each step depends on the previous one. After a mistake, the next step would only report its consequences.
	for _, step := range []func(){func() { p.readGroups(fields["targets"]) }, p.checkParents, p.linkStages, p.checkClaims} {
		if !p.failed() {
			step()
		}
	}
}

// parser builds a Plan, and remembers where each part of it was written.
type parser struct {
	reader
	inputs  Inputs
	plan    Plan
	budget  int // bytes left of maxExpanded
	shared  int // bytes used of maxShared
	sources int // sources read so far; see maxSources
	stages  []stageSource
	targets []targetSource
	byName  map[string]int // targets, by name in lower case
	structs map[reflect.Type]structKeys
	finder  *finder // set once the targets have been read
}

// charge subtracts a node's size, times copies, from the budget, and gives up if the budget runs out. An alias counts as
// the full size of its anchor.
func (p *parser) charge(n *yaml.Node, copies, depth int) {
	const overhead = 8
	p.budget -= copies * (len(yamldoc.Unalias(n).Value) + overhead)
	if p.budget < 0 {
		p.giveUp(n, "the plan has more than %d MiB once its aliases and ranges are expanded", maxExpanded>>20)
	}
	if depth > maxDepth {
		p.giveUp(n, "nested more than %d deep; flatten these lists or maps", maxDepth)
	}
	for _, child := range yamldoc.Unalias(n).Content {
		p.charge(child, copies, depth+1)
	}
}
