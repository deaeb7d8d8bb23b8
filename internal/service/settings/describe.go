package settings

// Description is a setting as the reference page shows it.
type Description struct {
	Key, Default, Meaning string
	// Variables are the environment variables that set it.
	Variables []string
	IsSecret  bool
}

// Describe returns the settings that no worker declares.
func Describe() (all []Description) {
	for _, s := range new(Settings).general() { // with no catalogue, that leaves out the reclass worker's settings
		d := Description{Key: s.key, Default: s.byDefault, Meaning: s.help, IsSecret: s.isSecret}
		if s.key != notifyKey { // each webhook has variables of its own
			d.Variables = append(d.Variables, variable(s.key))
		}
		if s.alias != "" {
			d.Variables = append(d.Variables, s.alias)
		}
		all = append(all, d)
	}
	return all
}
