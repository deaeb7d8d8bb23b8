// Package settings reads the configuration of muster's programs. A flag wins over a MUSTER_* variable, and a variable wins
// over muster.yaml. The setting maas.api_key is the variable MUSTER_MAAS_API_KEY, and api_key under maas in the file.
package settings

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// Settings holds every setting. Each program uses the ones that it needs.
type Settings struct {
	// These say how to reach NATS, as the nats CLI's flags do.
	Server, Context, Creds, CA, Cert, Key string
	// TLS is the certificate of this process's own NATS server and dashboard.
	TLS TLS

	Data, Model, Secrets string
	LogLevel             string
	// Metrics is the address for metrics and health checks. If it is empty, they are not served.
	Metrics   string
	Dashboard Dashboard
	// Notify is nil if the setting is absent, and empty for `notify: []`.
	Notify []Webhook
	// Allow limits what plans may ask of the services.
	Allow allow.Policy
	// Backend is the backend that a worker serves when it runs as a separate process.
	Backend string

	// Catalog holds the built-in workers, and then those of the setting `workers`.
	Catalog action.Catalog
	// Outside maps the name of each worker in the setting `workers` to the path of its program or manifest.
	Outside map[string]string

	Store         store.Layout
	Retain, Grace time.Duration

	// backends holds the workers' settings, by backend name. The default backend's name is task.DefaultBackend.
	backends map[string]action.Values
	// partial is true if muster.yaml may have settings of workers that Catalog lacks.
	partial bool
	// loadAll reads the settings again, with the outside workers. It is set only by LoadDeferred.
	loadAll func() (*Settings, error)
}

func (s *Settings) general() []setting {
	return slices.Concat(s.modelSettings(), s.Dashboard.settings(), s.allowSettings(), []setting{
		{key: "server", set: text(&s.Server), isSecret: true, alias: "NATS_URL"},
		{key: "context", set: text(&s.Context), alias: "NATS_CONTEXT"},
		{key: "creds", set: text(&s.Creds), isPath: true, alias: "NATS_CREDS"},
		{key: "ca", set: text(&s.CA), isPath: true, alias: "NATS_CA"},
		{key: "cert", set: text(&s.Cert), isPath: true, alias: "NATS_CERT"},
		{key: "key", set: text(&s.Key), isPath: true, alias: "NATS_KEY"},
		{key: "tls.cert_file", set: text(&s.TLS.CertFile), isPath: true},
		{key: "tls.key_file", set: text(&s.TLS.KeyFile), isPath: true},
		{key: "data", set: text(&s.Data), isPath: true},
		{key: "model", set: text(&s.Model), isPath: true},
		{key: "secrets", set: text(&s.Secrets), isPath: true},
		{key: workersKey, set: func(string) error { return nil }, isList: true}, // already read by addOutside
		{key: notifyKey, set: func(string) error { return nil }},                // read by loadWebhooks
		{key: "metrics", set: text(&s.Metrics)},
		{key: "backend", set: func(value string) error {
			s.Backend = value
			return api.CheckToken(value)
		}},
		{key: "log_level", set: func(value string) error {
			if _, err := zerolog.ParseLevel(value); err != nil {
				return errors.New("must be debug, info, warn or error")
			}
			s.LogLevel = value
			return nil
		}},
		{key: "store.size", set: func(value string) error {
			size, err := humanize.ParseBytes(value)
			s.Store.LogSize = int64(size)
			if err != nil || size < 4<<20 || size > 1<<48 {
				return errors.New("must be a size of at least 4MiB, such as 2GiB")
			}
			return nil
		}},
		{key: "store.replicas", set: func(value string) (err error) {
			s.Store.Replicas, err = strconv.Atoi(value)
			if err != nil || s.Store.Replicas < 1 || s.Store.Replicas > 5 {
				return errors.New("must be a number from 1 to 5")
			}
			return nil
		}},
		{key: "lease", set: duration(&s.Store.Lease)},
		{key: "grace", set: duration(&s.Grace)},
		{key: "history", set: duration(&s.Store.History)},
		{key: "retain", set: duration(&s.Retain)},
	})
}
