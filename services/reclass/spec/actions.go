package spec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/model/classmap"
	"github.com/muster-fleet/muster/internal/model/modeltext"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// The actions that edit a reclass model. They take the same arguments as salt-formula-reclass's states. They escape any
// text that they write, so reclass never reads it as a reference.
var (
	// NodePresent creates a node's file, or updates the existing file with the given classes and parameters.
	NodePresent = modelEdit("reclass.node_present", NodePresentParams{})
	// DynamicNodePresent classifies a node: it applies rules to the node's data, and writes the classes and parameters
	// that the matching rules give.
	DynamicNodePresent = modelEdit("reclass.dynamic_node_present", DynamicNodePresentParams{})
	// NodeAbsent deletes a node's file. It also deletes each cluster parameter that was set by this node's classification
	// and by no other node's.
	NodeAbsent = modelEdit("reclass.node_absent", NodeAbsentParams{})
	// ClusterMetaPresent sets a parameter in a cluster's overrides file. A missing file is created, but you must include
	// its class in the model.
	ClusterMetaPresent = modelEdit("reclass.cluster_meta_present", ClusterMetaPresentParams{Value: noValue{}})
	// ClusterMetaAbsent removes a parameter from a cluster's overrides file.
	ClusterMetaAbsent = modelEdit("reclass.cluster_meta_absent", ClusterMetaAbsentParams{})
	// Generate writes the files of all nodes that the model declares in reclass:storage:node. The stage's target
	// does not matter. Values are written as they resolve on the declaring node, and dates become text. A node whose file
	// is outside nodes/_generated is left alone.
	//
	// If the model sets reclass:storage:reclass_nodes_cleanup, the other nodes in _generated are deleted. Nodes that declare
	// nodes are spared, and so are those that muster classified or registered. Nothing is deleted while a node that might
	// declare others does not resolve.
	Generate = modelEdit("reclass.generate", GenerateParams{})
)

func modelEdit[P any](name string, defaults P) action.Spec[P] {
	return action.Spec[P]{Name: name, Service: service, Effect: action.Changes, Timeout: time.Minute, Defaults: defaults}
}

// GenerateParams are the parameters of reclass.generate.
type GenerateParams struct {
	// DeclaredBy limits the action to the nodes that these nodes declare. Nothing is deleted then. The plan for one of a
	// model's several sites sets this key.
	DeclaredBy []string `json:"declared_by"`
}

// NodePresentParams are the parameters of reclass.node_present. If a parameter is left out, an existing file keeps its
// current value.
type NodePresentParams struct {
	// Name is the node's name. In a plan it defaults to the target's name.
	Name string `json:"name"`
	// Path is the directory for a new file, relative to the nodes directory. An existing file is not moved.
	Path string `json:"path"`
	// Cluster sets linux:system:cluster. In a new file it defaults to "default".
	Cluster string `json:"cluster"`
	// Environment sets linux:system:environment. In a new file it defaults to "prd".
	Environment string `json:"environment"`
	// Classes replaces the file's list of classes.
	Classes []string `json:"classes"`
	// Parameters holds the values to set under _param, whose other keys are kept. Each name is one key, with no colon
	// or space.
	Parameters map[string]any `json:"parameters"`
}

// UnmarshalJSON decodes numbers as json.Number, so that they reach the model exactly as they were written.
func (p *NodePresentParams) UnmarshalJSON(data []byte) error {
	type fields NodePresentParams
	return decodeExactly(data, (*fields)(p))
}

// Validate checks the parameters.
func (p *NodePresentParams) Validate() error {
	for _, class := range p.Classes {
		if !modelClass.MatchString(class) {
			return action.BadKey("classes", "%.80q is not the name of a class", class)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(p.Parameters)) {
		if end := strings.IndexAny(key, ": "); end >= 0 {
			// Quote the key only up to its first colon or space. The rest may be a misplaced value, such as a password.
			return action.BadKey("parameters", "%.80q… is not the name of a parameter in _param: it has a colon or a space",
				key[:end+1])
		}
	}
	return cmp.Or(checkNodeName(p.Name), checkModelDir("path", p.Path), checkLiteral("cluster", p.Cluster),
		checkLiteral("environment", p.Environment), checkLiteral("parameters", p.Parameters))
}

// DynamicNodePresentParams are the parameters of reclass.dynamic_node_present.
type DynamicNodePresentParams struct {
	// Name is the node's name. In a plan it defaults to the target's name.
	Name string `json:"name"`
	// NodeData holds the values for the <<key>> placeholders in the rules.
	NodeData map[string]any `json:"node_data"`
	// ClassMapping is a map from rule names to rules, or a list of such maps. The rules apply in the order written. It
	// defaults to the model's reclass:storage:class_mapping.
	ClassMapping json.RawMessage `json:"class_mapping,omitempty"`
}

// UnmarshalJSON decodes numbers as json.Number, so that they reach the model exactly as they were written.
func (p *DynamicNodePresentParams) UnmarshalJSON(data []byte) error {
	type fields DynamicNodePresentParams
	return decodeExactly(data, (*fields)(p))
}

// Validate checks the parameters.
func (p *DynamicNodePresentParams) Validate() error {
	if string(p.ClassMapping) == "null" {
		p.ClassMapping = nil
	}
	if p.ClassMapping != nil {
		if _, err := classmap.Parse(p.ClassMapping); err != nil {
			return action.BadKey("class_mapping", "%v", err)
		}
	}
	return checkNodeName(p.Name)
}

// NodeAbsentParams are the parameters of reclass.node_absent.
type NodeAbsentParams struct {
	// Name is the node's name. In a plan it defaults to the target's name.
	Name string `json:"name"`
}

// Validate checks the parameters.
func (p *NodeAbsentParams) Validate() error { return checkNodeName(p.Name) }

// ClusterMetaPresentParams are the parameters of reclass.cluster_meta_present.
type ClusterMetaPresentParams struct {
	// Name is the parameter's key under _param. In a plan it defaults to the target's name.
	Name string `json:"name"`
	// Value is the value to set. It is required, but may be null.
	Value any `json:"value"`
	// FileName is the name of the file to edit. It defaults to overrides.yml.
	FileName string `json:"file_name"`
	// Cluster is the subdirectory of classes/cluster that holds the file. By default the file is in classes/cluster itself.
	Cluster string `json:"cluster"`
}

// noValue is the default for Value. It lets Validate tell a missing value from an explicit null.
type noValue struct{}

// UnmarshalJSON decodes numbers as json.Number, so that they reach the model exactly as they were written.
func (p *ClusterMetaPresentParams) UnmarshalJSON(data []byte) error {
	type fields ClusterMetaPresentParams
	return decodeExactly(data, (*fields)(p))
}

// Validate checks the parameters.
func (p *ClusterMetaPresentParams) Validate() error {
	if _, missing := p.Value.(noValue); missing {
		return action.BadKey("value", "is missing")
	}
	where := ClusterMetaAbsentParams{Name: p.Name, FileName: p.FileName, Cluster: p.Cluster}
	return cmp.Or(where.Validate(), checkLiteral("value", p.Value))
}

// ClusterMetaAbsentParams are the parameters of reclass.cluster_meta_absent.
type ClusterMetaAbsentParams struct {
	// Name is the parameter's key under _param. In a plan it defaults to the target's name.
	Name string `json:"name"`
	// FileName is the name of the file to edit. It defaults to overrides.yml.
	FileName string `json:"file_name"`
	// Cluster is the subdirectory of classes/cluster that holds the file. By default the file is in classes/cluster itself.
	Cluster string `json:"cluster"`
}

// Validate checks the parameters.
func (p *ClusterMetaAbsentParams) Validate() error {
	if p.Name != "" && (api.CheckName(p.Name) != nil || strings.Contains(p.Name, ":")) {
		return action.BadKey("name", "%.80q is not the name of a parameter: use letters, digits, _ and -", p.Name)
	}
	if p.FileName != "" && !modelFile.MatchString(p.FileName) {
		return action.BadKey("file_name", "%.80q must be a plain name that ends in .yml or .yaml", p.FileName)
	}
	return checkModelDir("cluster", p.Cluster)
}

const modelName = `[\pL\pN_][\pL\pN_.+@-]*`

var (
	modelClass = regexp.MustCompile(`^` + modelName + `$`)
	modelFile  = regexp.MustCompile(`^` + modelName + `\.ya?ml$`)
)

func checkNodeName(name string) error {
	if name != "" && (api.CheckName(name) != nil || strings.ContainsAny(name, "/:")) {
		return action.BadKey("name",
			"%.80q is not the name of a node: use letters, digits, - and _, with single dots between parts", name)
	}
	return nil
}

// checkModelDir accepts only a directory that is inside the model and that reclass reads. reclass skips hidden
// directories, CVS and SCCS.
func checkModelDir(key, dir string) error {
	for name := range strings.SplitSeq(strings.TrimSuffix(dir, "/"), "/") {
		if dir != "" && (!modelClass.MatchString(name) || name == "CVS" || name == "SCCS") {
			return action.BadKey(key, "%.80q must be a relative path of plain names, with no .. and no hidden directory", dir)
		}
	}
	return nil
}

// checkLiteral rejects a value that cannot be written to a model so that reclass reads it back unchanged.
func checkLiteral(key string, value any) error {
	if _, err := modeltext.Literal(value); err != nil {
		return action.BadKey(key, "%v", err)
	}
	return nil
}

func decodeExactly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(into)
}
