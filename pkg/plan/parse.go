package plan

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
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

var planKeys = []string{"name", "vars", "max_fail_percentage", "max_lost_percentage", "targets", "stages", "other_stages"}

// Parse reads and builds a plan in one step, with no inputs but the catalogue. See Read and Document.Build.
func Parse(catalog action.Catalog, filename string, data []byte, overrides ...string) (*Plan, error) {
	document, err := Read(filename, data, api.Options{Set: overrides})
	if err != nil {
		return nil, err
	}
	return document.Build(Inputs{Catalog: catalog})
}

// Document is the parsed text of a plan, with its options applied. Its keys and values have not been checked yet.
type Document struct {
	root    *yaml.Node
	text    []byte
	options []api.Options
	// reader and budget are the state after the options. Each Build starts from a copy.
	reader reader
	budget int
	// plan has only the variables and the warnings.
	plan Plan
}

// Inputs are what a plan refers to outside its own text.
type Inputs struct {
	// Catalog holds the actions and sources that the plan may use.
	Catalog action.Catalog
	// Attached holds what has been read already: the targets of sources, and the hashes of files. It may be nil only if
	// AttachSource and AttachFile are nil too.
	Attached *api.Attachments
	// Answers holds the targets that sources gave an earlier run, as in a Submission. Such a source is not asked again.
	Answers map[string][]api.Found
	// AttachSource, if set, is called for each file-based source, such as an inventory, that is not in Attached yet. It must
	// add the source's targets to Attached. The stages have their names, actions and parameters, but no targets yet.
	AttachSource func(source Source, stages []Stage) error
	// AttachFile, if set, is called for each {file: PATH} that is not in Attached yet. It must add the file's hash there.
	AttachFile func(path string) error
}

// Read parses a plan in YAML or JSON, and applies the options in order. The filename is only used in errors.
//
// All but the last of the options are those of earlier runs, which this plan corrects. So they may name a stage or a
// variable that the plan no longer has.
func Read(filename string, data []byte, options ...api.Options) (*Document, error) {
	if err := checkSize(filename, data, options); err != nil {
		return nil, err
	}
	root, mistake := yamldoc.Read(data)
	if mistake != nil {
		return nil, &Error{File: filename, Line: mistake.Line, Message: bounded(mistake.Message)}
	}
	if root == nil {
		return nil, &Error{File: filename, Line: 1, Message: "the plan is empty; it needs targets and stages"}
	}
	p := &parser{reader: reader{file: filename, origin: map[*yaml.Node]string{}}, budget: maxExpanded}
	root = p.applyOptions(root, options)
	if p.failed() {
		return nil, errors.Join(p.errs...)
	}
	begun := Plan{Vars: p.plan.Vars, Warnings: slices.Clip(p.plan.Warnings)}
	return &Document{root, data, options, p.reader, p.budget, begun}, nil
}

func checkSize(filename string, data []byte, options []api.Options) error {
	size, entries, overrides := len(data), countEntries(string(data)), 0
	for _, o := range options {
		overrides += len(o.Set)
		entries += countEntries(strings.Join(o.Set, ",")) + len(o.Vars)
		for _, value := range o.Vars {
			size, entries = size+len(value), entries+countEntries(string(value))
		}
		for _, file := range o.VarFiles {
			size, entries = size+len(file.Text), entries+countEntries(file.Text)
		}
	}
	switch {
	case size > MaxSize:
		return &Error{File: filename, Message: fmt.Sprintf("a plan may have at most %d MiB, with its variables", MaxSize>>20)}
	case overrides > maxOverrides:
		return &Error{File: "--set", Message: fmt.Sprintf("at most %d keys may be overridden", maxOverrides)}
	case entries > maxEntries:
		return &Error{File: filename, Message: fmt.Sprintf("a plan may have at most %d lines and entries", maxEntries)}
	}
	return nil
}

// Build checks the document and returns its plan. The error joins one *Error for each mistake, up to ten.
//
// Sources and files that are missing from the inputs are not errors. The plan lists them in Unanswered and Unread, and the
// checks that depend on them are skipped. Once a worker has given a source's targets, attach them and call Build again.
func (d *Document) Build(inputs Inputs) (*Plan, error) {
	if inputs.Attached == nil {
		inputs.Attached = &api.Attachments{}
	}
	p := &parser{reader: d.reader, budget: d.budget, plan: d.plan, inputs: inputs}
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

func (p *parser) applyOptions(root *yaml.Node, options []api.Options) *yaml.Node {
	defer catchGivingUp()
	p.charge(root, 1, 0)
	for i, o := range options {
		for _, override := range o.Set {
			p.override(root, override, i < len(options)-1)
		}
	}
	p.readVars(root, options)
	if !p.failed() {
		root = p.substitute(root)
	}
	if !p.failed() {
		p.plan.Vars = p.usedVars()
	}
	return root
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
	if n := fields["other_stages"]; n != nil {
		p.otherStages = append([]string{}, each(n, func(n *yaml.Node) string { return p.token(n, "other_stages") })...)
	}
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

	vars map[string]*variable // only while the options are applied
	// withOf is the index of the stage whose parameters are being read. It is nil elsewhere, where no template may stand.
	withOf   *int
	paths    map[int][]string // by stage
	uses     []pathUse
	memberOf map[string]map[int]bool // the targets of a stage, by its name; a cache

	hostGroups map[string][]string // the hosts in each group of the sources' inventories

	otherStages []string        // nil unless the plan has the key other_stages
	lacking     map[string]bool // the unknown stage names that have had a warning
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
