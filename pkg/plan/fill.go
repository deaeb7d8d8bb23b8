package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/muster-fleet/muster/pkg/action"
)

// Params returns a target's parameters in a stage; see Target.Params.
func (p *Plan) Params(stage, target int) action.Params {
	return p.Targets[target].Params(&p.Stages[stage])
}

// Params returns the target's parameters in a stage: the stage's parameters, overridden by the target's own, with values
// such as ${{ target.name }} filled in. It leaves out each key that needs a value from the run, such as an output.
// References to secrets and files are not resolved. t may be nil, for a target that is not known yet.
func (t *Target) Params(s *Stage) action.Params {
	params, madeUp, _ := t.sampleParams(s, findUnknown)
	for key := range madeUp {
		delete(params, key)
	}
	return params
}

// References returns the references in the target's parameters, including the keys that Params leaves out.
func (t *Target) References(s *Stage) []action.Reference {
	params, _, _ := t.sampleParams(s, findUnknown)
	if t == nil { // the name of a secret may depend on the target
		params = t.Params(s)
	}
	return params.References()
}

func findUnknown(string) (any, error) { return unknown{}, nil }

// sampleParams returns the target's parameters before the run has started. madeUp holds the keys for which inRun was asked.
// After an error, the parameters lack the key that caused it.
func (t *Target) sampleParams(s *Stage, inRun Lookup) (params action.Params, madeUp map[string]bool, err error) {
	var own action.Params
	if t != nil {
		own = t.With[s.Name]
	}
	params = action.Merge(s.With, own)
	if len(s.Paths) == 0 {
		return params, nil, nil
	}
	for _, key := range sortedKeys(params) {
		filled, keyErr := fillParam(key, params[key], t.lookup(func(path string) (any, error) {
			put(&madeUp, key, true)
			return inRun(path)
		}))
		if params[key] = filled; keyErr != nil {
			delete(params, key)
			err = keyErr
		}
	}
	return params, madeUp, err
}

// Values returns the value of each path in the target's parameters, for Fill. It returns an error if a value is missing, or
// does not suit its parameter.
func (t *Target) Values(s *Stage, inRun Lookup) (values map[string]any, err error) {
	if len(s.Paths) == 0 {
		return nil, nil
	}
	find := t.lookup(inRun)
	_, err = fillParams(action.Merge(s.With, t.With[s.Name]), func(path string) (any, error) {
		value, err := find(path)
		put(&values, path, value)
		return value, err
	})
	return values, err
}

// Fill returns a task's parameters with the values filled in. The values come from Target.Values.
func Fill(params action.Params, values map[string]any) (action.Params, error) {
	return fillParams(params, func(path string) (any, error) {
		if value, ok := values[path]; ok {
			return value, nil
		}
		return nil, fmt.Errorf("the task has no value for %.80s", path)
	})
}

// Needed tells whether the stage's `when` and `unless` let the target take part. If one of them leaves the target out, the
// other need not have a value.
func (t *Target) Needed(s *Stage, inRun Lookup) (bool, error) {
	var errs []error
	for _, c := range s.conditions() {
		value, err := template{Parts: []part{{Path: c.path}}, As: flagKind}.fill(t.lookup(inRun))
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", c.key, err))
		} else if value != c.wanted {
			return false, nil
		}
	}
	if errs != nil {
		return false, errs[0]
	}
	return true, nil
}

type condition struct {
	key, path string
	wanted    bool
}

func (s *Stage) conditions() (all []condition) {
	if s.When != "" {
		all = append(all, condition{"when", s.When, true})
	}
	if s.Unless != "" {
		all = append(all, condition{"unless", s.Unless, false})
	}
	return all
}

func fillParams(params action.Params, find Lookup) (_ action.Params, err error) {
	filled := make(action.Params, len(params))
	for _, key := range sortedKeys(params) { // sorted, so that the same mistake is reported each time
		if filled[key], err = fillParam(key, params[key], find); err != nil {
			return nil, err
		}
	}
	return filled, nil
}

func fillParam(key string, raw json.RawMessage, find Lookup) (json.RawMessage, error) {
	if !bytes.Contains(raw, []byte(templateKey)) {
		return raw, nil
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	if err == nil {
		value, err = (&filler{find: find}).fill(value)
	}
	if err == nil {
		raw, err = json.Marshal(value)
	}
	if err != nil {
		return nil, fmt.Errorf("%w%w", &action.KeyError{Key: key}, err)
	}
	return raw, nil
}

// filler replaces the templates in a decoded JSON value.
type filler struct {
	find Lookup
	// fromRun counts the values that have come from the run.
	fromRun int
}

func (f *filler) fill(value any) (_ any, err error) {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			if value[i], err = f.fill(item); err != nil {
				return nil, err
			}
		}
	case map[string]any:
		if stored, isTemplate := value[templateKey]; isTemplate {
			return f.fillTemplate(stored)
		}
		before := f.fromRun
		for _, key := range sortedKeys(value) {
			if value[key], err = f.fill(value[key]); err != nil {
				return nil, err
			}
		}
		switch ref, isReference := action.AsReference(value); {
		case isReference && f.fromRun > before:
			return nil, errors.New("a value from the run cannot choose a secret or a value of the model")
		case ref.Secret != "" && !filepath.IsLocal(ref.Secret):
			return nil, errors.New(secretMustBeLocal)
		}
	}
	return value, nil
}

func (f *filler) fillTemplate(stored any) (any, error) {
	var t template
	data, _ := json.Marshal(stored) // cannot fail: it was decoded from JSON
	if err := json.Unmarshal(data, &t); err != nil {
		return nil, err
	}
	return t.fill(func(path string) (any, error) {
		if isRunPath(path) {
			f.fromRun++
		}
		return f.find(path)
	})
}
