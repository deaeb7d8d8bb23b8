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

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/muster-fleet/muster/internal/model/classmap"
	"github.com/muster-fleet/muster/internal/model/modeltext"
	"github.com/muster-fleet/muster/pkg/api"
)

// The actions that edit a reclass model, with the arguments of salt-formula-reclass's states. In a plan, a Name that
// is left out is the target's. Whatever text they are given is written as text, never as a reference.
var (
	// NodePresent creates a node's file, or brings what it is given into the file that exists.
	NodePresent = modelEdit("reclass.node_present", NodePresentParams{})
	// DynamicNodePresent gives a node the classes and parameters that rules derive from what is known of it.
	DynamicNodePresent = modelEdit("reclass.dynamic_node_present", DynamicNodePresentParams{})
	// NodeAbsent deletes a node's file, and the cluster parameters that only its classification set.
	NodeAbsent = modelEdit("reclass.node_absent", NodeAbsentParams{})
	// ClusterMetaPresent sets a parameter in a cluster's overrides.
	ClusterMetaPresent = modelEdit("reclass.cluster_meta_present", ClusterMetaPresentParams{Value: noValue{}})
	// ClusterMetaAbsent removes a parameter from a cluster's overrides.
	ClusterMetaAbsent = modelEdit("reclass.cluster_meta_absent", ClusterMetaAbsentParams{})
	// Generate writes the files of all nodes that the model declares in reclass:storage:node.
	Generate = modelEdit("reclass.generate", struct{}{})
)

func modelEdit[P any](name string, defaults P) action.Spec[P] {
	return action.Spec[P]{Name: name, Service: service, Effect: action.Changes, Timeout: time.Minute, Defaults: defaults}
}

// NodePresentParams are the parameters of reclass.node_present. What is left out stays as the file has it.
type NodePresentParams struct {
	Name string `json:"name"`
	// Path is the directory of a new file, below the nodes directory.
	Path string `json:"path"`
	// Cluster and Environment go to linux:system. A new file has default and prd.
	Cluster     string `json:"cluster"`
	Environment string `json:"environment"`
	// Classes replaces the file's list.
	Classes []string `json:"classes"`
	// Parameters are set in _param, whose other keys stay.
	Parameters map[string]any `json:"parameters"`
}

// UnmarshalJSON keeps numbers as they were written.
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
		if end := strings.IndexAny(key, ": "); end >= 0 { // what follows may be a value, and a secret
			return action.BadKey("parameters", "%.80q… is not the name of a parameter in _param: it has a colon or a space", key[:end+1])
		}
	}
	return cmp.Or(checkNodeName(p.Name), checkModelDir("path", p.Path), checkLiteral("cluster", p.Cluster),
		checkLiteral("environment", p.Environment), checkLiteral("parameters", p.Parameters))
}

// DynamicNodePresentParams are the parameters of reclass.dynamic_node_present.
type DynamicNodePresentParams struct {
	Name string `json:"name"`
	// NodeData fills each <<key>> of the rules.
	NodeData map[string]any `json:"node_data"`
	// ClassMapping is the rules by their names, in order, or a list of such maps. It defaults to the model's own
	// reclass:storage:class_mapping.
	ClassMapping json.RawMessage `json:"class_mapping,omitempty"`
}

// UnmarshalJSON keeps numbers as they were written.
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
	Name string `json:"name"`
}

// Validate checks the parameters.
func (p *NodeAbsentParams) Validate() error { return checkNodeName(p.Name) }

// ClusterMetaPresentParams are the parameters of reclass.cluster_meta_present.
type ClusterMetaPresentParams struct {
	// Name is the key in _param.
	Name  string `json:"name"`
	Value any    `json:"value"`
	// The file is cluster/<Cluster>/<FileName> in the classes directory. FileName defaults to overrides.yml.
	FileName string `json:"file_name"`
	Cluster  string `json:"cluster"`
}

// noValue tells a value that was left out from null.
type noValue struct{}

// UnmarshalJSON keeps numbers as they were written.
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

// ClusterMetaAbsentParams are the parameters of reclass.cluster_meta_absent, as for reclass.cluster_meta_present.
type ClusterMetaAbsentParams struct {
	Name     string `json:"name"`
	FileName string `json:"file_name"`
	Cluster  string `json:"cluster"`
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
		return action.BadKey("name", "%.80q is not the name of a node: use letters, digits, - and _, with single dots between", name)
	}
	return nil
}

// checkModelDir admits only directories that are inside the model, and that reclass looks into.
func checkModelDir(key, dir string) error {
	for name := range strings.SplitSeq(strings.TrimSuffix(dir, "/"), "/") {
		if dir != "" && (!modelClass.MatchString(name) || name == "CVS" || name == "SCCS") {
			return action.BadKey(key, "%.80q must be a relative path of plain names, with no .. and no hidden directory", dir)
		}
	}
	return nil
}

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
