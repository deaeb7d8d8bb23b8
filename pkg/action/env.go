package action

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Env is a parameter that holds environment variables. A value may be a reference to a secret. Any other value stays the
// text that the plan has, so 1.10 does not become 1.1, nor yes true.
type Env map[string]any

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// Check returns an error for a variable that no process could be given. key is the parameter's key.
func (e Env) Check(key string) error {
	for _, name := range slices.Sorted(maps.Keys(e)) {
		if !variableName.MatchString(name) {
			return BadKey(key, "%.80q is not a variable's name, which has only letters, digits and _", name)
		}
		if _, isReference := AsReference(e[name]); isReference {
			continue
		}
		switch e[name].(type) {
		case nil, []any, map[string]any:
			return BadKey(key, `%s needs a single value; for an empty one, write ""`, name)
		}
		if strings.Contains(e.Text(name), "\x00") {
			return BadKey(key, "%s has a NUL character", name)
		}
	}
	return nil
}

// Text returns a variable's value. A ${{ }} may have given a number or a flag, which Text writes as JSON does.
func (e Env) Text(name string) string {
	if text, isText := e[name].(string); isText {
		return text
	}
	data, _ := json.Marshal(e[name]) // it came from JSON
	return string(data)
}
