package help

import (
	_ "embed"
	"encoding/json"
	"reflect"

	"github.com/muster-fleet/muster/pkg/action"
)

// texts.json holds the comments of the built-in workers' declarations, by action and key. An action's own comment has the
// key "". `make reference` writes the file.
//
//go:embed texts.json
var textsFile []byte

// Actions returns the help for every action of a catalogue. An outside worker's actions have their keys, but no comments.
func Actions(catalog action.Catalog) (all []Action) {
	var texts map[string]map[string]string
	_ = json.Unmarshal(textsFile, &texts) // the file is generated, and tested
	for _, a := range catalog.Actions() {
		described := Describe(catalog, a, func(key string, _ reflect.Type, _ string) string { return texts[a.Name][key] })
		described.Summary = texts[a.Name][""]
		all = append(all, described)
	}
	return all
}
