package api

// Requests to the reclass service; see also SubjectModelValue and SubjectModelPlan. A request that edits the model takes
// the parameters of the action with the same name, plus `check`.
const (
	SubjectModelNode = "muster.api.reclass.node" // NodeRequest → Node, with its passwords

	SubjectModelNodePresent        = "muster.api.reclass.node_present"         // parameters → Edit
	SubjectModelDynamicNodePresent = "muster.api.reclass.dynamic_node_present" // parameters → Edit
	SubjectModelNodeAbsent         = "muster.api.reclass.node_absent"          // parameters → Edit
	SubjectModelClusterMetaPresent = "muster.api.reclass.cluster_meta_present" // parameters → Edit
	SubjectModelClusterMetaAbsent  = "muster.api.reclass.cluster_meta_absent"  // parameters → Edit
	SubjectModelGenerate           = "muster.api.reclass.generate"             // parameters → Edit
)

// ModelService is the name of the worker that answers these requests.
const ModelService = "reclass"

// The noun of the events about a model.
const (
	NounModel = "model" // reclass
)

// The <what> of events about the model, and about minions that ask to be added to the model or removed from it.
const (
	WhatClassify   = "classify"   // minion: a Classification, for Salt's reclass/minion/classify
	WhatDeclassify = "declassify" // minion: an empty Classification, for reclass/minion/declassify

	WhatNode         = "node"         // model: a ModelChange to the named node
	WhatClusterMeta  = "cluster_meta" // model: a ModelChange to the named cluster parameter
	WhatClassified   = "classified"   // model: a Classified, which answers a classify
	WhatDeclassified = "declassified" // model: a Classified, which answers a declassify

	WhatClassification = "classification" // model: a ClassificationSwitch, under the name `minions`
)

// Classification is the data that a minion sends when it asks to be classified. The event's name is the minion's id, as
// the Salt master knows it.
type Classification struct {
	NodeData map[string]any `json:"node_data,omitempty"`
}

// ClassificationSwitch records whether the reclass service classifies minions. The service reads it when it starts.
// After a plain restart, the service carries out the requests that arrived meanwhile. If classification has just been
// switched on, the service skips the older requests.
type ClassificationSwitch struct {
	Enabled bool `json:"enabled"`
	// After is the last sequence of StreamEvents from before classification was switched on.
	After uint64 `json:"after,omitempty"`
}

// Classified answers a minion's request, whether or not that succeeded. Its Changes are left empty.
type Classified struct {
	Sequence uint64 `json:"sequence"` // the request's sequence in StreamEvents
	Edit
}

// ModelChange says that a node or a cluster parameter was written. It leaves out the values, which might be secret.
type ModelChange struct {
	State string `json:"state"` // created, updated or deleted
	File  string `json:"file"`  // relative to the model's directory
}

// Edit is the outcome of an action that edits the model. Name, Result, Comment and Changes mean the same as in the
// return of a Salt state.
type Edit struct {
	Name string `json:"name"`
	// Result is null if the request was a check and a change would be made.
	Result  *bool          `json:"result" jsonschema:"nullable"`
	Comment string         `json:"comment"`
	Changes map[string]any `json:"changes"`
	// Changed is true if the model was changed or, in a check, would be changed.
	Changed  bool     `json:"changed"`
	Warnings []string `json:"warnings,omitempty"`
}

// NodeRequest asks the reclass service for a resolved node.
type NodeRequest struct {
	Name string `json:"name"`
}

// Node answers a NodeRequest.
type Node struct {
	Name         string   `json:"name"`
	Environment  string   `json:"environment"`
	Classes      []string `json:"classes"`
	Applications []string `json:"applications"`
	Parameters   any      `json:"parameters"`
	Exports      any      `json:"exports"`
}

// ValueRequest asks the reclass service for one resolved parameter.
type ValueRequest struct {
	Ref string `json:"ref"` // NODE:path:to:key
}

// Value answers a ValueRequest.
type Value struct {
	Value any `json:"value"`
}

// ModelPlanRequest asks the reclass service for the plan of its model.
type ModelPlanRequest struct {
	// Site picks one site of a model that holds several, by its _param:cluster_name or its domain.
	Site string `json:"site,omitempty"`
	// VMs says who creates the VMs: "libvirt", "salt", or by default "auto", which uses Salt only where an image needs it.
	VMs string `json:"vms,omitempty"`
}

// ModelPlan is the plan that the reclass service derives from its model.
type ModelPlan struct {
	Plan     string   `json:"plan"` // YAML
	Warnings []string `json:"warnings,omitempty"`
	// Incomplete is true if a node that does not resolve may describe machines or VMs, which the plan then lacks.
	Incomplete bool `json:"incomplete,omitempty"`
}
