package modelplan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/reclass"
)

// nodeFile is what salt-formula-reclass writes to nodes/_generated for the entries of one node.
type nodeFile struct {
	Classes    []string `json:"classes"`
	Parameters any      `json:"parameters"`
}

// declarations returns the files that the entries of reclass:storage:node stand for, by node name.
func declarations(entries key) map[string]*nodeFile {
	files := map[string]*nodeFile{}
	for _, entry := range entries.entries() {
		if !entry.at("name").exists() {
			continue
		}
		for _, one := range instances(entry) {
			domain := entry.at("domain").required().text()
			name := one.name + "." + domain
			if api.CheckName(name) != nil || strings.Contains(name, "/") {
				entry.fail("%.80q is not a node name", name)
				break
			}
			system := map[string]any{
				"name":        one.name,
				"domain":      domain,
				"cluster":     cmp.Or(entry.at("cluster").text(), "default"),
				"environment": cmp.Or(entry.at("environment").text(), "prd"),
			}
			file := cmp.Or(files[name], &nodeFile{})
			files[name] = file
			file.Classes = append(file.Classes, entry.at("classes").texts()...)
			file.Parameters = overlay(file.Parameters, map[string]any{
				"_param": one.params,
				cmp.Or(entry.at("kernel").text(), "linux"): map[string]any{"system": system},
			})
			if extra := entry.at("parameters"); extra.exists() {
				file.Parameters = overlay(file.Parameters, extra.value)
			}
		}
	}
	return files
}

// overlay merges maps by key and appends lists. Any other later value wins.
func overlay(earlier, later any) any {
	if first, ok := earlier.([]any); ok {
		if second, ok := later.([]any); ok {
			return slices.Concat(first, second)
		}
	}
	merged, over := copyMap(earlier), copyMap(later)
	if merged == nil || over == nil {
		return later
	}
	for name, value := range over {
		merged[name] = overlay(merged[name], value)
	}
	return merged
}

func copyMap(value any) map[string]any {
	switch m := value.(type) {
	case map[string]any:
		return maps.Clone(m)
	case *reclass.Map:
		return maps.Collect(m.All())
	}
	return nil
}

func (f *nodeFile) resolve(model *reclass.Model, name string) (*reclass.Node, error) {
	data, err := json.Marshal(f) // which is YAML, with every string quoted
	var node *reclass.Node
	if err == nil {
		node, err = model.Preview(filepath.Join("_generated", name+".yml"), data)
	}
	if err != nil {
		return nil, fmt.Errorf("as declared in reclass:storage:node: %w", err)
	}
	return node, nil
}
