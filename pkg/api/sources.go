package api

// Found is a target that came from a source, such as an inventory or a MAAS query.
type Found struct {
	Name    string            `json:"name"`
	Address string            `json:"address,omitempty"`
	Parent  string            `json:"parent,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Login   Login             `json:"login,omitzero"`
	// With holds the target's own parameters, written as in a plan. Each key is the name of an action or of a stage.
	With map[string]map[string]any `json:"with,omitempty"`
	// Vars and Groups are set only in the answer to an action.HostQuery. They are the host's values of the variables that
	// were asked for, and the inventory's groups that the host is in.
	Vars   map[string]any `json:"vars,omitempty"`
	Groups []string       `json:"groups,omitempty"`
	// MadeUp marks such a host in a rehearsal. It gets no parameters from with_vars, and keeps its Labels.
	MadeUp bool `json:"made_up,omitempty"`
}

// Login is the SSH user and port that a source gives for a target, such as an inventory's ansible_user and ansible_port.
// Either may be left out.
type Login struct {
	User string `json:"user,omitempty"`
	Port int    `json:"port,omitempty"`
}

// Attachments carry the content of the files that a plan names. Services never open a path from a plan, so the client
// that starts the run reads those files.
type Attachments struct {
	// Groups gives the targets of the groups that have a source, by group name. It must include every group whose source
	// reads a file.
	Groups map[string][]Found `json:"groups,omitempty"`
	// Subsets are extra groups that limits and ignore lists can name, each as a list of target names. If the plan has a
	// group of the same name, the plan's group is used.
	Subsets map[string][]string `json:"subsets,omitempty"`
	// Files maps the PATH of each {file: PATH} to the hash of the file's content, as "sha256-" and hex digits. The content
	// is stored in BucketFiles under the name RUN/HASH.
	Files map[string]string `json:"files,omitempty"`
	// VarFiles are the files of --vars, in order.
	VarFiles []VarFile `json:"var_files,omitempty"`
}

// VarFile is a file of variables: a YAML or JSON map from names to values.
type VarFile struct {
	// Name is only used in errors.
	Name string `json:"name"`
	Text string `json:"text"`
}
