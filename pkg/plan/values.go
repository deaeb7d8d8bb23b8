package plan

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// This file reads and checks the values that depend on the target or on the run: templates in `with`, `when` and `unless`.

// maxPaths limits the different paths of one stage, because each task carries their values.
const maxPaths = 64

// pathUse is the first place where a stage uses a path.
type pathUse struct {
	stage int
	path  string
	node  *yaml.Node
}

// usePaths notes that a stage uses the paths of a template.
func (p *parser) usePaths(stage int, n *yaml.Node) {
	for _, piece := range p.templates[n] {
		if piece.Path == "" || slices.Contains(p.paths[stage], piece.Path) {
			continue
		}
		if len(p.paths[stage]) == maxPaths {
			p.giveUp(n, "a stage may use at most %d different values, not counting variables", maxPaths)
		}
		put(&p.paths, stage, append(p.paths[stage], piece.Path))
		p.uses = append(p.uses, pathUse{stage, piece.Path, n})
	}
}

// template returns the stored form of a parameter that is a template. t is the parameter's type, or nil for any type.
func (p *parser) template(n *yaml.Node, key string, t reflect.Type) any {
	if p.withOf == nil {
		return p.text(n, key) // which refuses it
	}
	p.usePaths(*p.withOf, n)
	stored := template{Parts: p.templates[n]}
	if t != nil && t.Kind() == reflect.Slice && !action.IsText(t) {
		t, stored.List = t.Elem(), true
	}
	switch {
	case t == nil || t.Kind() == reflect.Interface || (t.Kind() == reflect.Map && t.Elem().Kind() == reflect.Interface):
	case action.IsText(t) || t.Kind() == reflect.String:
		stored.As = textKind
	case t.Kind() == reflect.Bool:
		stored.As = flagKind
	case slices.Contains([]reflect.Kind{reflect.Struct, reflect.Map, reflect.Slice, reflect.Uint8}, t.Kind()):
		p.fail(n, "%s has keys of its own; write those keys in the plan, and use ${{ }} for their values", key)
	default:
		stored.As = numberKind
	}
	return map[string]any{templateKey: stored}
}

// field reads the value of one key of an action's parameters.
func (p *parser) field(n *yaml.Node, key string, field reflect.StructField) any {
	value := p.param(n, key, field.Type)
	if action.IsProgram(field) && (p.templates[n] != nil || p.filled[n].path != "" || p.filled[n].parts != nil) {
		p.fail(n, "%s takes no ${{ }}, because a value could become code; pass the value in env, and write $${{ for text", key)
	}
	if field.Tag.Get("script") != "true" {
		return value
	}
	for _, piece := range p.filled[n].parts {
		if piece.Variable != "" && !plainWord.MatchString(piece.Text) {
			p.fail(n, "%s: %s %v", key, piece.Variable, errNoPlainWord)
		}
	}
	if field.Tag.Get("query") == "true" {
		p.checkQuery(n, key)
	}
	if object, ok := value.(map[string]any); ok && p.templates[n] != nil {
		stored, _ := object[templateKey].(template)
		stored.As, stored.Script = textKind, true
		object[templateKey] = stored
	}
	return value
}

// readCondition reads `when` or `unless`. It returns the path that decides, or "" if the key is absent or has a fixed
// value. If that value is not the wanted one, the stage is never needed.
func (p *parser) readCondition(source *stageSource, key string, wanted bool) (path string) {
	n := source.fields[key]
	if n == nil {
		return ""
	}
	if path := (template{Parts: p.templates[n]}).wholePath(); path != "" {
		p.usePaths(len(p.stages), n)
		return path
	}
	value, ok := flags[strings.ToLower(n.Value)]
	if !ok {
		p.fail(n, "%s must be true, false, or one ${{ }} whose value is true or false. It takes no expression", key)
	}
	source.never = source.never || value != wanted
	return ""
}

func (p *parser) readConditions(s *Stage, source *stageSource) {
	s.When, s.Unless = p.readCondition(source, "when", true), p.readCondition(source, "unless", false)
}

// checkPaths refuses the paths that can have no value in their stages, whatever the target.
func (p *parser) checkPaths() {
	for _, use := range p.uses {
		s := &p.plan.Stages[use.stage]
		s.Paths = p.paths[use.stage]
		if use.path == PathFailed && s.Part != api.PartAlways {
			p.fail(use.node, "%s has a value only in a block's `always` stages", PathFailed)
		}
		if name, output, ok := StagePath(use.path); ok {
			if err := p.checkStagePath(use.stage, name, output); err != nil {
				p.fail(use.node, "%.200s: %v", use.path, err)
			}
		}
	}
}

func (p *parser) checkStagePath(user int, name, output string) error {
	i := p.stageIndex(name)
	if i < 0 {
		return fmt.Errorf("no stage is named %.80q%s", name, suggest.Nearest(name, p.stageNames()))
	}
	s, offered := &p.plan.Stages[i], p.stages[i].action.Outputs
	top, ownTop := p.plan.topLevel(i), p.plan.topLevel(user)
	isEarlier := p.plan.Earlier(ownTop)[top] || (top == ownTop && top < i && i < user)
	switch {
	case !isEarlier:
		return fmt.Errorf("stage %s does not end before stage %s begins", name, p.plan.Stages[user].Name)
	case output == "" || slices.Contains(offered, output) || slices.Contains(offered, action.AnyOutput):
		return nil
	case s.IsBlock():
		return fmt.Errorf("%s is a block, which has no outputs; name one of the stages inside it", name)
	case len(offered) == 0:
		return fmt.Errorf("%s has no outputs", s.Action)
	}
	return fmt.Errorf("%s has no output %.80q%s", s.Action, output, suggest.Nearest(output, offered))
}

// beforeRun returns the Lookup for checking a target's values. It refuses the result of a stage that the target is not in.
func (p *parser) beforeRun(target int) Lookup {
	return func(path string) (any, error) {
		name, _, isStage := StagePath(path)
		if !isStage {
			return unknown{}, nil
		}
		if p.memberOf[name] == nil {
			members := map[int]bool{}
			mark(members, p.plan.Stages[p.stageIndex(name)].Targets)
			put(&p.memberOf, name, members)
		}
		if !p.memberOf[name][target] && len(p.plan.Unanswered) == 0 {
			return nil, fmt.Errorf("the target is not in stage %s", name)
		}
		return unknown{}, nil
	}
}

var errNotYet = errors.New("the value comes from the run")

// leaveOutNotNeeded ignores the targets that `when` or `unless` leaves out whatever happens in the run. Such targets take
// no place in a batch, so a canary is always a target that does the work.
func (p *parser) leaveOutNotNeeded(index int) {
	s, source := &p.plan.Stages[index], p.stages[index]
	if source.never {
		s.Unanswered = nil
	} else if len(s.conditions()) == 0 {
		return
	}
	var leftOut []int
	ignored, decidedInRun := map[int]bool{}, false
	mark(ignored, s.Ignored)
	for _, i := range s.Targets {
		if ignored[i] {
			continue
		}
		t, needed, err := &p.plan.Targets[i], false, error(nil)
		if !source.never {
			needed, err = t.Needed(s, func(path string) (any, error) {
				_, err := p.beforeRun(i)(path)
				return nil, cmp.Or(err, errNotYet)
			})
		}
		switch {
		case errors.Is(err, errNotYet):
			decidedInRun = true
		case err != nil:
			key, _, _ := strings.Cut(err.Error(), ":")
			p.fail(source.fields[key], "stage %s, for %s: %v", s.Name, t.Name, err)
			return
		case !needed:
			leftOut = append(leftOut, i)
		}
	}
	s.Ignored, s.NotNeeded = slices.Concat(s.Ignored, leftOut), slices.Concat(s.NotNeeded, leftOut)
	if decidedInRun && len(s.Serial) > 1 {
		p.warn(source.node, "the batches of stage %s are made before its `when` or `unless` is known, so the first batch may "+
			"have no target that does the work", s.Name)
	}
}
