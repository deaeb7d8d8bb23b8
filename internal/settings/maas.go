package settings

// MAAS says how to reach a MAAS.
type MAAS struct{ URL, APIKey, CAFile string }

func (m *MAAS) settings() []setting {
	const service = "maas-watcher"
	return []setting{
		{key: "maas.url", set: text(&m.URL), neededBy: service},
		{key: "maas.api_key", set: text(&m.APIKey), isSecret: true, neededBy: service},
		{key: "maas.ca_file", set: text(&m.CAFile), isPath: true},
	}
}
