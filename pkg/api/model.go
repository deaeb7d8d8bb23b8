package api

// ValueRequest asks the reclass service for one resolved parameter.
type ValueRequest struct {
	Ref string `json:"ref"` // NODE:path:to:key
}

// Value answers a ValueRequest.
type Value struct {
	Value any `json:"value"`
}

// ModelPlan is the plan that the reclass service's model implies.
type ModelPlan struct {
	Plan     string   `json:"plan"` // YAML
	Warnings []string `json:"warnings,omitempty"`
}
