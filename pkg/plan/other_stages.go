package plan

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/action"
)

// Several plans can share their targets, as a bring-up and a teardown do. A target then has parameters for stages that this
// plan lacks. A misspelt name looks the same, and would leave the target with the wrong parameters.

// stageForParams returns the stage that an entry of a target's `with` names. with is the map that has the entry. ok is
// false after an error, and if the parameters are for a stage of another plan.
func (p *parser) stageForParams(entry pair, with *yaml.Node) (index int, ok bool) {
	name := entry.key.Value
	index = p.stageIndex(name)
	if index >= 0 {
		if p.plan.Stages[index].IsBlock() {
			p.fail(entry.key, "%s is a block, which takes no parameters; name one of the stages inside it", name)
			return index, false
		}
		return index, true
	}
	p.scanForSecrets(entry.value, name)
	if slices.Contains(p.otherStages, name) {
		return index, false
	}
	switch meant := p.meantStage(entry, with); {
	case meant != "":
		p.fail(entry.key, "no stage is named %.80q; did you mean %q? If it is a stage of another plan, list it under other_stages",
			name, meant)
	case p.otherStages != nil:
		p.fail(entry.key, "no stage is named %.80q, and other_stages does not list it%s",
			name, suggest.Nearest(name, slices.Concat(p.stageNames(), p.otherStages)))
	case !p.lacking[name]:
		put(&p.lacking, name, true)
		p.warn(entry.key, "no stage is named %.80q, so the parameters for it are not used. "+
			"If it is a stage of another plan, list it under other_stages", name)
	}
	return index, false
}

// meantStage returns the stage that parameters under an unknown name were probably written for, or "". That is a stage for
// which the target has no parameters yet, and which either has a similar name and similar keys, or changes its targets and
// takes all of the keys.
func (p *parser) meantStage(entry pair, with *yaml.Node) (meant string) {
	var given []string
	if entry.value.Kind == yaml.MappingNode {
		for _, param := range p.pairs(entry.value, "with") {
			given = append(given, param.key.Value)
		}
	}
	for i, s := range p.plan.Stages {
		if s.IsBlock() || p.value(with, s.Name) != nil {
			continue
		}
		keys, _ := p.keysOf(p.stages[i].action.Type)
		p.visit(entry.key, len(given)*len(keys))
		isSimilar := func(key string) bool { return suggest.Closest(key, keys) != "" }
		isForeign := func(key string) bool { return !slices.Contains(keys, key) }
		if suggest.Closest(entry.key.Value, []string{s.Name}) != "" && (given == nil || slices.ContainsFunc(given, isSimilar)) {
			return s.Name
		}
		if meant == "" && given != nil && p.stages[i].action.Effect == action.Changes && !slices.ContainsFunc(given, isForeign) {
			meant = s.Name
		}
	}
	return meant
}
