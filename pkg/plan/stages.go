package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/action"
)

var stageKeys = []string{
	"name", "action", "targets", "with", "after", "timeout", "retries", "retry_delay", "try_timeout",
	"max_fail_percentage", "limits", "barrier", "serial", "concurrency", "ignore", "ignore_errors", "via",
}

// stageSource holds a stage's YAML nodes, for error messages, and its action.
type stageSource struct {
	node   *yaml.Node
	fields map[string]*yaml.Node
	params map[string]*yaml.Node
	action action.Action
}

// readStages reads the keys of each stage that do not refer to targets or to other stages. linkStages reads the rest.
func (p *parser) readStages(root, n *yaml.Node, maxFail Percent) {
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
	before := p.failures
	f := p.fields(n, "a stage", stageKeys...)
	for _, key := range []string{"name", "action", "targets"} {
		if f[key] == nil && p.failures == before {
			p.fail(n, "this stage has no %s", key)
		}
	}
	p.refuseEmptyLimits(n, "a stage")
	p.refuseBlank(n, "a stage", oneOf("via", "ignore", "after"))
	s := Stage{
		Name:         p.token(f["name"], "name"),
		Action:       strings.ToLower(p.text(f["action"], "action")),
		Via:          p.token(f["via"], "via"),
		Timeout:      p.duration(f["timeout"], "timeout", time.Millisecond),
		TryTimeout:   p.duration(f["try_timeout"], "try_timeout", time.Millisecond),
		RetryDelay:   p.duration(f["retry_delay"], "retry_delay", 0),
		Retries:      p.count(f["retries"], "retries", 0),
		MaxFail:      cmp.Or(p.percent(f["max_fail_percentage"], "max_fail_percentage"), maxFail, "100"),
		IgnoreErrors: p.flag(f["ignore_errors"], "ignore_errors"),
		Barrier:      p.flag(f["barrier"], "barrier"),
		Limits:       each(f["limits"], p.limit),
		Serial:       each(f["serial"], p.batch),
		Concurrency:  each(f["concurrency"], p.window),
	}
	if len(s.Limits) > maxLimits || len(s.Concurrency) > maxLimits {
		p.fail(n, "a stage may have at most %d limits, and at most %[1]d entries under concurrency", maxLimits)
	}
	if first := p.stageIndex(s.Name); first >= 0 && s.Name != "" {
		p.fail(f["name"], "two stages are named %s; the first is on line %d", s.Name, p.stages[first].node.Line)
	}
	source := stageSource{node: n, fields: f}
	var known bool
	source.action, known = p.inputs.Catalog.Action(s.Action)
	if known {
		put(&p.plan.Actions, s.Action, source.action.Traits)
		s.With, source.params = p.params(f["with"], source.action)
	} else if f["action"] != nil {
		p.fail(f["action"], "unknown action %.80q%s", s.Action, p.actionHint(s.Action))
	}
	if known && s.Via != "" && source.action.Service.Name == "" {
		p.fail(f["via"], "%s has no backend to choose, so it takes no via", s.Action)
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
		var names []string
		for _, s := range p.plan.Stages {
			names = append(names, s.Name)
		}
		p.fail(n, "no stage is named %.80q%s", n.Value, suggest.Nearest(n.Value, names))
	}
	return index, index >= 0
}

func (p *parser) limit(n *yaml.Node) Limit {
	before := p.failures
	f := p.fields(n, "a limit", "per", "where", "count", "max_fail_percentage", "max_failures", "min_succeeded")
	p.refuseEmptyKeys(n, "a limit")
	l := Limit{
		Per:          p.per(f["per"]),
		Where:        p.where(f["where"]),
		MaxFail:      p.percent(f["max_fail_percentage"], "max_fail_percentage"),
		MinSucceeded: p.count(f["min_succeeded"], "min_succeeded", 0),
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
		p.fail(n, "per has %d bytes, but a target's labels may have at most %d", len(label), maxLabels)
	}
	return label
}

func (p *parser) where(n *yaml.Node) map[string]string {
	labels, size := p.labels(n, "where"), 0
	for label, value := range labels {
		size += len(label) + len(value)
	}
	if size > maxLabels {
		p.fail(n, "where has %d bytes, but a target's labels may have at most %d", size, maxLabels)
	}
	return labels
}

func (p *parser) batch(n *yaml.Node) Batch {
	if strings.HasSuffix(n.Value, "%") {
		return Batch{Percent: p.percent(n, "serial")}
	}
	return Batch{Count: p.count(n, "serial", 0)}
}

func (p *parser) window(n *yaml.Node) Window {
	if n.Kind != yaml.MappingNode {
		return Window{Max: p.count(n, "concurrency", 1)}
	}
	f := p.fields(n, "concurrency", "per", "max")
	p.refuseEmptyKeys(n, "concurrency")
	if f["max"] == nil {
		p.fail(n, "concurrency needs a max, as in {per: rack, max: 2}")
	}
	return Window{Per: p.per(f["per"]), Max: p.count(f["max"], "max", 1)}
}
