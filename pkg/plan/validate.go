package plan

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/pkg/action"
)

// checkParams has the action validate each target's parameters, and gives the stage the longest default timeout among them.
func (p *parser) checkParams(s *Stage, source stageSource) {
	ignored := map[int]bool{}
	mark(ignored, s.Ignored)
	p.chargeShared(s, source)
	longest, sharedChecked := time.Duration(0), false
	for _, i := range s.Targets {
		t, written := &p.plan.Targets[i], p.targets[i]
		if source.action.NeedsParent && t.Parent == "" && !ignored[i] {
			p.fail(written.node, "%s has no parent, which %s needs in stage %s", t.Name, s.Action, s.Name)
			return
		}
		if ignored[i] || (sharedChecked && !t.DiffersIn(s)) {
			continue
		}
		sharedChecked = sharedChecked || !t.DiffersIn(s)
		place := func(key string) *yaml.Node { return cmp.Or(written.params[[2]string{s.Name, key}], source.params[key]) }
		timeout, err := p.validate(s, source.action, t, p.beforeRun(i), place("value"))
		if err != nil {
			p.fail(cmp.Or(place(keyOfError(err)), source.fields["with"], source.node), "stage %s, for %s: %v", s.Name, t.Name, err)
			return
		}
		longest = max(longest, timeout)
	}
	if !sharedChecked && p.awaitsService(s) {
		if _, err := p.validate(s, source.action, nil, findUnknown, source.params["value"]); err != nil {
			p.fail(cmp.Or(source.params[keyOfError(err)], source.fields["with"], source.node), "stage %s: %v", s.Name, err)
		}
	}
	s.Timeout = cmp.Or(s.Timeout, longest)
	s.ReadOnly = p.isReadOnly(s, source.action)
}

// isReadOnly tells whether every target's parameters make the action read-only. A value from the run does not count, since
// the target is locked before that value is known.
func (p *parser) isReadOnly(s *Stage, a action.Action) bool {
	mayWrite := func(t *Target) bool { return string(t.Params(s)[a.ReadOnlyIf]) != "true" }
	if a.ReadOnlyIf == "" || len(s.Targets) == 0 {
		return false
	}
	return !slices.ContainsFunc(s.Targets, func(i int) bool { return mayWrite(&p.plan.Targets[i]) })
}

// DiffersIn tells whether the target's parameters in a stage may differ from those of the other targets.
func (t *Target) DiffersIn(s *Stage) bool { return len(t.With[s.Name]) > 0 || len(s.Paths) > 0 }

// validate checks one target's parameters, and returns their default timeout. t is nil for a target that is not known yet.
//
// A value from the run is made up for this check. An error that such a value may have caused is left to the worker, which
// checks the real parameters before it acts.
func (p *parser) validate(s *Stage, a action.Action, t *Target, inRun Lookup, value *yaml.Node) (time.Duration, error) {
	params, madeUp, err := t.sampleParams(s, inRun)
	if err != nil {
		return 0, err
	}
	if t != nil && len(madeUp) > 0 && a.Service.Name == "" {
		return 0, action.BadKey(sortedKeys(madeUp)[0],
			"%s listens from the start of the run, so it cannot use a value from the run", a.Name)
	}
	p.checkNamedValue(params, value)
	timeout, err := a.Check(params)
	if err == nil && a.MinDuration != nil {
		return timeout, s.checkTimeouts(a.MinDuration(params))
	}
	if err == nil || len(madeUp) == 0 {
		return timeout, err
	}
	_, fields := p.keysOf(a.Type)
	maps.DeleteFunc(params, func(key string, raw json.RawMessage) bool {
		isFreeForm := slices.Contains([]reflect.Kind{reflect.Map, reflect.Interface}, fields[key].Type.Kind())
		return madeUp[key] && (!isFreeForm || raw[0] != '{') // any value will do within a free-form map
	})
	key := keyOfError(err)
	_, errWithout := a.Check(params)
	if (!madeUp[key] || params[key] != nil) && errWithout != nil && errWithout.Error() == err.Error() {
		return 0, err
	}
	return a.Timeout, nil
}

// checkTimeouts refuses a timeout that would end a try before it could succeed.
func (s *Stage) checkTimeouts(needed time.Duration) error {
	key, limit := "timeout", s.Timeout
	if s.TryTimeout > 0 && (limit == 0 || s.TryTimeout < limit) {
		key, limit = "try_timeout", s.TryTimeout
	}
	if limit == 0 || limit > needed {
		return nil
	}
	return fmt.Errorf("with these parameters %s takes at least %s, so it cannot pass within the %s of %s",
		s.Action, needed, key, limit)
}

func keyOfError(err error) string {
	if bad, ok := errors.AsType[*action.KeyError](err); ok {
		return bad.Key
	}
	return ""
}

// awaitsService tells whether the stage is still waiting for targets from a worker's source that gives them no parameters
// of their own. The stage's parameters must then be valid by themselves.
func (p *parser) awaitsService(s *Stage) bool {
	return slices.ContainsFunc(p.plan.Unanswered, func(source Source) bool {
		givesParams := source.Hosts != nil && source.Hosts.WithVars[s.Name] != nil
		return source.Service != "" && !givesParams && slices.Contains(s.Unanswered, source.Group)
	})
}

// chargeShared refuses a stage that would take too long to validate. The cost is the size of the stage's parameters, times
// the number of targets whose parameters differ, since each of those is validated separately.
func (p *parser) chargeShared(s *Stage, source stageSource) {
	size := 0
	for _, value := range s.With {
		size += len(value)
	}
	for _, i := range s.Targets {
		if !p.plan.Targets[i].DiffersIn(s) {
			continue
		}
		p.shared += size
		if p.shared > maxShared {
			p.giveUp(source.node, "stage %s has too large a `with` to validate again for each target that has its own `with` "+
				"or its own values; move large values into files, with {file: PATH}", s.Name)
		}
	}
}
