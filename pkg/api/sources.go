package api

// Found is a target that a source gives.
type Found struct {
	Name    string            `json:"name"`
	Address string            `json:"address,omitempty"`
	Parent  string            `json:"parent,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	// With holds its own parameters, as a plan would write them, by the name of an action or else of a stage.
	With map[string]map[string]any `json:"with,omitempty"`
}

// Attachments are what the files that a plan names hold. No service opens a path, so whoever starts the run reads them.
type Attachments struct {
	// Groups answers the sources of these groups. Those that read a file must be answered here.
	Groups map[string][]Found `json:"groups,omitempty"`
	// Subsets are further groups, by their targets' names, for limits and ignore lists. The plan's own come first.
	Subsets map[string][]string `json:"subsets,omitempty"`
	// Files gives for each {file: PATH} the hash of its content, as "sha256-" and hex.
	// The content is in BucketFiles, named by the run's id, a slash and that hash.
	Files map[string]string `json:"files,omitempty"`
}
