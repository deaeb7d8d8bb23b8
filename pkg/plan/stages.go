package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

var (
	// actionKeys say what is done to one target. flowKeys say which targets go when, and how many may fail.
	actionKeys = []string{
		"action", "with", "via", "timeout", "retries", "retry_delay", "try_timeout", "ignore_errors", "no_log",
	}
	flowKeys = []string{
		"targets", "after", "ignore", "max_fail_percentage", "limits", "barrier", "serial", "concurrency",
		"max_unavailable", "soak", "only_during", "approval",
	}
	stageKeys = slices.Concat([]string{"name", "when", "unless"}, actionKeys, flowKeys, blockParts)
)

// stageKind says which keys one kind of stage takes.
type stageKind struct {
	name     string
	required []string
	// wrong are keys of other kinds of stage. hint follows the error for such a key.
	wrong []string
	hint  string
}

var (
	plainStage = stageKind{
		"a stage", []string{"name", "action", "targets"}, blockParts, "it belongs to a block, which has stages and no action",
	}
	blockStage = stageKind{"a block", []string{"name", "targets"}, actionKeys, "set it on the stages inside the block"}
	innerStage = stageKind{
		"a stage inside a block", []string{"name", "action"}, slices.Concat(flowKeys, blockParts),
		"set it on the block. Blocks do not nest",
	}
)

// stageSource holds a stage's YAML nodes, for error messages, and its action.
type stageSource struct {
	node   *yaml.Node
	fields map[string]*yaml.Node
	params map[string]*yaml.Node
	action action.Action
	// never is true if `when` or `unless` has a fixed value that leaves every target out.
	never bool
}

// readStages reads the keys of each stage that do not refer to targets or to other stages. linkStages reads the rest.
func (p *parser) readStages(root, n *yaml.Node, maxFail Percent) {
	p.refuseVariable(n, "the stages")
	nodes := items(n)
	switch {
	case len(nodes) == 0 && !p.failed():
		p.fail(cmp.Or(n, root), "the plan has no stages")
	case len(nodes) > maxStages:
		p.fail(nodes[maxStages], "a plan may have at most %d stages", maxStages)
	case n != nil && n.Kind != yaml.SequenceNode:
		p.fail(n, "stages must be a list: start each stage with a dash")
	default:
		for _, node := range nodes {
			p.readStage(node, maxFail)
		}
	}
}

func (p *parser) readStage(n *yaml.Node, maxFail Percent) {
	kind := plainStage
	if p.isBlock(n) {
		kind = blockStage
	}
	source := stageSource{node: n, fields: p.stageFields(n, kind)}
	s := p.readFlow(source, maxFail)
	if kind.name == blockStage.name {
		p.readConditions(&s, &source)
		s.Name = p.token(source.fields["name"], "name")
		p.readBlock(s, source)
		return
	}
	p.addStage(p.readAction(s, &source), source)
}

// isBlock tells whether a stage's node has the key stages.
func (p *parser) isBlock(n *yaml.Node) bool {
	return n.Kind == yaml.MappingNode && p.value(n, api.PartStages) != nil
}

// stageFields returns a stage's values by key, and checks that it has the keys of its kind.
func (p *parser) stageFields(n *yaml.Node, kind stageKind) map[string]*yaml.Node {
	before := p.failures
	p.refuseVariable(n, "a stage")
	f := p.fields(n, "a stage", stageKeys...)
	for _, key := range kind.wrong {
		if f[key] != nil {
			p.fail(f[key], "%s cannot have %s; %s", kind.name, key, kind.hint)
			delete(f, key)
		}
	}
	for _, key := range kind.required {
		if f[key] == nil && p.failures == before {
			p.fail(n, "this stage has no %s", key)
		}
	}
	p.refuseEmptyLimits(n, "a stage")
	p.refuseBlank(n, "a stage", oneOf("via", "no_log", "when", "unless", "ignore", "after", api.PartRollback, api.PartAlways))
	return f
}

// readFlow reads the flowKeys, except those that linkStages reads.
func (p *parser) readFlow(source stageSource, maxFail Percent) Stage {
	f := source.fields
	windows := func(key string) []Window { return each(f[key], func(n *yaml.Node) Window { return p.window(n, key) }) }
	s := Stage{
		MaxFail:        cmp.Or(p.percent(f["max_fail_percentage"], "max_fail_percentage"), maxFail, "100"),
		Barrier:        p.flag(f["barrier"], "barrier"),
		Limits:         each(f["limits"], p.limit),
		Serial:         each(f["serial"], p.batch),
		Concurrency:    windows("concurrency"),
		MaxUnavailable: windows("max_unavailable"),
		Soak:           p.duration(f["soak"], "soak", 0),
		OnlyDuring:     each(f["only_during"], p.hours),
	}
	s.Approval = p.approval(f["approval"], s.Serial)
	if max(len(s.Limits), len(s.Concurrency), len(s.MaxUnavailable), len(s.OnlyDuring)) > maxLimits {
		p.fail(source.node, "a stage may have at most %d limits, and as many entries under concurrency, max_unavailable and "+
			"only_during", maxLimits)
	}
	if s.Soak > 0 && f["serial"] == nil {
		p.fail(f["soak"], "soak is the pause between batches, so it needs serial")
	}
	return s
}

// readAction adds a stage's name and its actionKeys to s.
func (p *parser) readAction(s Stage, source *stageSource) Stage {
	f := source.fields
	s.Name = p.token(f["name"], "name")
	s.Action = strings.ToLower(p.text(f["action"], "action"))
	s.Via = p.token(f["via"], "via")
	s.Timeout = p.duration(f["timeout"], "timeout", time.Millisecond)
	s.TryTimeout = p.duration(f["try_timeout"], "try_timeout", time.Millisecond)
	s.RetryDelay = p.duration(f["retry_delay"], "retry_delay", 0)
	s.Retries = p.count(f["retries"], "retries", 0)
	s.IgnoreErrors = p.flag(f["ignore_errors"], "ignore_errors")
	s.NoLog = p.flag(f["no_log"], "no_log")

	p.readConditions(&s, source)

	var known bool
	source.action, known = p.inputs.Catalog.Action(s.Action)
	if known {
		put(&p.plan.Actions, s.Action, source.action.Traits)
		s.With, source.params = p.params(f["with"], source.action, len(p.stages))
	} else if f["action"] != nil {
		p.fail(f["action"], "unknown action %.80q%s", s.Action, p.actionHint(s.Action))
	}
	if known && s.Via != "" && source.action.Service.Name == "" {
		p.fail(f["via"], "%s has no backend to choose, so it takes no via", s.Action)
	}
	return s
}

func (p *parser) addStage(s Stage, source stageSource) {
	if len(p.stages) == maxStages {
		p.giveUp(source.node, "a plan may have at most %d stages, including those inside blocks", maxStages)
	}
	if first := p.stageIndex(s.Name); first >= 0 && s.Name != "" {
		p.fail(source.fields["name"], "two stages are named %s; the first is on line %d", s.Name, p.stages[first].node.Line)
	}
	p.plan.Stages, p.stages = append(p.plan.Stages, s), append(p.stages, source)
}

// actionHint suggests the action that may have been meant. If no worker has an action with this prefix, the worker itself
// may be missing from the settings.
func (p *parser) actionHint(unknown string) string {
	var names []string
	for _, a := range p.inputs.Catalog.Actions() {
		names = append(names, a.Name)
	}
	hint := suggest.Nearest(unknown, names)
	prefix, _, hasPrefix := strings.Cut(unknown, ".")
	samePrefix := func(name string) bool { return strings.HasPrefix(name, prefix+".") }
	if hasPrefix && !slices.ContainsFunc(names, samePrefix) && !strings.HasSuffix(hint, "?") {
		return "; if it belongs to an outside worker, list that worker under `workers` in muster.yaml"
	}
	return cmp.Or(hint, "; the choices are "+strings.Join(names, ", ")+".")
}

func each[T any](n *yaml.Node, read func(*yaml.Node) T) []T {
	var list []T
	for _, item := range items(n) {
		list = append(list, read(item))
	}
	return list
}

func (p *parser) stageIndex(name string) int {
	return slices.IndexFunc(p.plan.Stages, func(s Stage) bool { return s.Name == name })
}

// stage looks up the stage that a node names.
func (p *parser) stage(n *yaml.Node) (index int, ok bool) {
	index = p.stageIndex(p.text(n, "a stage's name"))
	if index < 0 {
		p.fail(n, "no stage is named %.80q%s", n.Value, suggest.Nearest(n.Value, p.stageNames()))
	}
	return index, index >= 0
}

func (p *parser) stageNames() (names []string) {
	for _, s := range p.plan.Stages {
		names = append(names, s.Name)
	}
	return names
}

func (p *parser) limit(n *yaml.Node) Limit {
	before := p.failures
	f := p.fields(n, "a limit", "per", "where", "count", "max_fail_percentage", "max_failures", "min_succeeded")
	p.refuseEmptyKeys(n, "a limit")
	l := Limit{
		Per:          p.per(f["per"]),
		Where:        p.where(f["where"]),
		MinSucceeded: p.count(f["min_succeeded"], "min_succeeded", 0),
	}
	if maxFail := f["max_fail_percentage"]; maxFail != nil && maxFail.Kind == yaml.MappingNode {
		l.MaxFailLabel = p.text(p.fields(maxFail, "max_fail_percentage", "label")["label"], "label")
	} else {
		l.MaxFail = p.percent(maxFail, "max_fail_percentage")
	}
	if f["max_failures"] != nil {
		l.MaxFailures = new(p.count(f["max_failures"], "max_failures", 0))
	}
	switch strings.ToLower(p.text(f["count"], "count")) {
	case "parent":
		l.CountParents = true
	case "target", "":
	default:
		p.fail(f["count"], "count must be parent or target; for a separate limit on each value of a label, use per")
	}
	if cmp.Or(f["max_fail_percentage"], f["max_failures"], f["min_succeeded"]) == nil && p.failures == before {
		p.fail(n, "a limit needs max_failures, max_fail_percentage or min_succeeded")
	}
	return l
}

func (p *parser) per(n *yaml.Node) string {
	label := p.text(n, "per")
	if len(label) > maxLabels {
		p.fail(n, "the label name under per has %d bytes, but a target's labels may total at most %d", len(label), maxLabels)
	}
	return label
}

func (p *parser) where(n *yaml.Node) map[string]string {
	labels, size := p.labels(n, "where"), 0
	for label, value := range labels {
		size += len(label) + len(value)
	}
	if size > maxLabels {
		p.fail(n, "the labels under where have %d bytes, but a target's labels may total at most %d", size, maxLabels)
	}
	return labels
}

func (p *parser) batch(n *yaml.Node) Batch {
	if strings.HasSuffix(n.Value, "%") {
		return Batch{Percent: p.percent(n, "serial")}
	}
	return Batch{Count: p.count(n, "serial", 0)}
}

// window reads one entry of concurrency or max_unavailable.
func (p *parser) window(n *yaml.Node, key string) Window {
	if n.Kind != yaml.MappingNode {
		return p.windowSize(n, key)
	}
	f := p.fields(n, key, "per", "max")
	p.refuseEmptyKeys(n, key)
	if f["max"] == nil {
		p.fail(n, "%s needs a max, as in {per: rack, max: 2}", key)
		return Window{}
	}
	w := p.windowSize(f["max"], "max")
	w.Per = p.per(f["per"])
	return w
}

func (p *parser) windowSize(n *yaml.Node, key string) Window {
	if !strings.HasSuffix(n.Value, "%") {
		return Window{Max: p.count(n, key, 1)}
	}
	percent := p.percent(n, key)
	if percent == "0" { // rounding it up to one target would do what the plan forbids
		p.fail(n, "%s must be more than 0%%, or no target could start", key)
	}
	return Window{Percent: percent}
}
