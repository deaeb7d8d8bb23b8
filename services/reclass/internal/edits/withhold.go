package edits

import (
	"regexp"

	"github.com/muster-fleet/muster/pkg/api"
)

const mask = "***"

// quotedValue matches the value in the formula's `key: "value"`.
var quotedValue = regexp.MustCompile(`(?s): ".*"`)

// withhold takes the model's values out of an edit's changes, and leaves their keys. Otherwise whoever may edit could
// read any cluster parameter, by asking under check what it would be changed from.
func withhold(edit *api.Edit) {
	for key, change := range edit.Changes {
		if text, isText := change.(string); isText {
			edit.Changes[key] = quotedValue.ReplaceAllString(text, `: "`+mask+`"`)
		} else if key == "Node" { // what the rules of a classification gave
			edit.Changes[key] = onlyKeys(change)
		}
	}
}

// onlyKeys masks all values but the list of a node's classes, which is the only one of that type.
func onlyKeys(value any) any {
	switch value := value.(type) {
	case []string:
		return value
	case map[string]any:
		keys := make(map[string]any, len(value))
		for key, v := range value {
			keys[key] = onlyKeys(v)
		}
		return keys
	}
	if value == "" {
		return value
	}
	return mask
}
