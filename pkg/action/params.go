package action

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
)

// Params are an action's parameters as JSON, by key.
type Params map[string]json.RawMessage

// Merge returns a stage's parameters with a target's own parameters added. Where both have a key, the target's wins.
func Merge(stage, own Params) Params {
	merged := make(Params, len(stage)+len(own))
	maps.Copy(merged, stage)
	maps.Copy(merged, own)
	return merged
}

func decode[P any](data []byte, p P) (P, error) {
	if err := unmarshal(data, &p); err != nil {
		return p, err
	}
	if v, ok := any(&p).(interface{ Validate() error }); ok {
		return p, v.Validate()
	}
	return p, nil
}

// unmarshal is json.Unmarshal, except that it reports a value of the wrong type as a KeyError.
func unmarshal(data []byte, into any) error {
	err := json.Unmarshal(data, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		key, inner, _ := strings.Cut(wrong.Field, ".")
		got, _, _ := strings.Cut(wrong.Value, " ") // the rest is the value, which may be a secret
		return BadKey(key, "%s", strings.TrimLeft(inner+" cannot be a JSON "+got, " "))
	}
	return err
}

// KeyError is a validation error about one top-level key. The plan parser reports it with that key's line.
type KeyError struct {
	Key     string
	Message string
}

func (e *KeyError) Error() string { return e.Key + ": " + e.Message }

// BadKey returns a KeyError, for a Validate method.
func BadKey(key, format string, args ...any) error {
	return &KeyError{Key: key, Message: fmt.Sprintf(format, args...)}
}
