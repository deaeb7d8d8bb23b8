package edits

import (
	"regexp"

	"github.com/muster-fleet/muster/pkg/api"
)

const mask = "***"

// quotedValue matches the value in the text `key: "value"`, with which an edit reports a cluster parameter.
var quotedValue = regexp.MustCompile(`(?s): ".*"`)

// maskValues masks the model's values in an edit's changes, and keeps their keys. Otherwise anyone who may edit could
// read any cluster parameter: an edit in check mode reports the parameter's old value.
func maskValues(edit *api.Edit) {
	for key, change := range edit.Changes {
		if text, isText := change.(string); isText {
			edit.Changes[key] = quotedValue.ReplaceAllString(text, `: "`+mask+`"`)
		} else if key == "Node" { // the classes and parameters that a classification wrote
			edit.Changes[key] = maskLeaves(change)
		}
	}
}

// maskLeaves masks every value in a tree of maps, except empty strings and the node's list of classes. That list is the
// only []string in the tree.
func maskLeaves(value any) any {
	switch value := value.(type) {
	case []string:
		return value
	case map[string]any:
		keys := make(map[string]any, len(value))
		for key, v := range value {
			keys[key] = maskLeaves(v)
		}
		return keys
	}
	if value == "" {
		return value
	}
	return mask
}
