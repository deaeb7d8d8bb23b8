package settings

import "time"

// MAAS says how to reach a MAAS, and how often to ask it. An interval that is not set is zero.
type MAAS struct {
	URL, APIKey, CAFile                             string
	EventsInterval, ReconcileInterval, ListInterval time.Duration
}

func (m *MAAS) settings() []setting {
	const service = "maas-watcher"
	return []setting{
		{key: "maas.url", set: text(&m.URL), neededBy: service},
		{key: "maas.api_key", set: text(&m.APIKey), isSecret: true, neededBy: service},
		{key: "maas.ca_file", set: text(&m.CAFile), isPath: true},
		{key: "maas.events_interval", set: duration(&m.EventsInterval, 100*time.Millisecond)},
		{key: "maas.reconcile_interval", set: duration(&m.ReconcileInterval, time.Second)},
		{key: "maas.list_interval", set: duration(&m.ListInterval, time.Second)},
	}
}
