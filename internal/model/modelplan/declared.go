package modelplan

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/modeltext"
	"github.com/muster-fleet/muster/internal/model/reclass"
	"github.com/muster-fleet/muster/pkg/api"
)

// Declarations holds the nodes that one node declares in its reclass:storage parameter.
type Declarations struct {
	// Files maps each declared node's name to the content that its file should have. If the file has not been written yet,
	// Generate resolves the node from this content.
	Files map[string]*yaml.Node
	// Cleanup is reclass_nodes_cleanup, which asks to delete the generated nodes that are no longer declared.
	Cleanup bool
}

// Declared returns the declarations in a node's reclass:storage parameter.
func Declared(node *reclass.Node) (*Declarations, error) {
	var errs errorList
	storage := rootKey(node, &errs).at("reclass", "storage")
	d := &Declarations{Files: map[string]*yaml.Node{}, Cleanup: storage.at("reclass_nodes_cleanup").flag(false)}
	for name, file := range declarations(storage.at("node")) {
		content, err := file.content()
		if err != nil {
			storage.at("node").fail("%s: %v", name, err)
		}
		d.Files[name] = content
	}
	return d, errs.err()
}

// nodeFile is the content of the file that salt-formula-reclass writes to nodes/_generated for one declared node.
type nodeFile struct {
	classes    []string
	parameters any
}

// declarations turns the entries of reclass:storage:node into node files, by node name. Entries that name the same node
// are merged.
func declarations(entries key) map[string]*nodeFile {
	files := map[string]*nodeFile{}
	for _, entry := range entries.entries() {
		if !entry.at("name").exists() {
			continue
		}
		for _, inst := range instances(entry) {
			domain := entry.at("domain").required().text()
			name := inst.name + "." + domain
			if api.CheckName(name) != nil || strings.ContainsAny(name, "/:") {
				entry.fail("%.80q is not a valid node name", name)
				break
			}
			system := map[string]any{
				"name":        inst.name,
				"domain":      domain,
				"cluster":     cmp.Or(entry.at("cluster").text(), "default"),
				"environment": cmp.Or(entry.at("environment").text(), "prd"),
			}
			file := cmp.Or(files[name], &nodeFile{})
			files[name] = file
			file.classes = append(file.classes, entry.at("classes").texts()...)
			file.parameters = overlay(file.parameters, map[string]any{
				"_param": inst.params,
				cmp.Or(entry.at("kernel").text(), "linux"): map[string]any{"system": system},
			})
			if extra := entry.at("parameters"); extra.exists() {
				file.parameters = overlay(file.parameters, extra.value)
			}
		}
	}
	return files
}

// overlay merges later into earlier: maps are merged key by key, and lists are concatenated. For any other types, later
// replaces earlier.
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

// content returns the file as YAML. It escapes the values, so that reclass does not read any of them as a ${...}
// reference. Their references have already been resolved, and any ${ that remains may have come from a minion.
func (f *nodeFile) content() (*yaml.Node, error) {
	return modeltext.Literal(map[string]any{"classes": f.classes, "parameters": f.parameters})
}

// resolve resolves the node as if its file had been written to nodes/_generated.
func (f *nodeFile) resolve(model *reclass.Model, name string) (node *reclass.Node, err error) {
	var data []byte
	content, err := f.content()
	if err == nil {
		data, err = modeltext.Render(content)
	}
	if err == nil {
		node, err = model.Preview(filepath.Join("_generated", name+".yml"), data)
	}
	if err != nil {
		return nil, fmt.Errorf("as declared in reclass:storage:node: %w", err)
	}
	return node, nil
}
