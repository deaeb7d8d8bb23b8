// Package settings gathers what muster's programs are configured with: from flags, then MUSTER_* variables,
// then muster.yaml. The setting maas.api_key is MUSTER_MAAS_API_KEY in the one and api_key under maas in the other.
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

// Settings are all settings. A program reads those that concern it.
type Settings struct {
	// These say how to reach NATS, as the nats CLI's flags do.
	Server, Context, Creds, CA, Cert, Key string
	// TLS is what this process's own NATS server and dashboard present.
	TLS TLS

	Data, Model, Secrets string
	LogLevel             string
	// Metrics is where to serve metrics and health, if anywhere.
	Metrics   string
	Dashboard Dashboard
	// Allow limits what plans may ask of the services.
	Allow allow.Policy
	// Backend names the backend that a worker of its own serves.
	Backend string

	// Catalog holds the built-in workers, and then those of the setting `workers`.
	Catalog action.Catalog
	// Outside gives, by name, the program or the manifest of each worker in that setting.
	Outside map[string]string

	Store         store.Layout
	Retain, Grace time.Duration

	// backends holds the workers' settings: the default backend's under task.DefaultBackend, the others by their `via`.
	backends map[string]action.Values
	// partial tells that muster.yaml may have settings of workers that Catalog lacks.
	partial bool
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
		{key: workersKey, set: func(string) error { return nil }, isList: true}, // addOutside has read it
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
			if s.Store.LogSize = int64(size); err != nil || size < 4<<20 || size > 1<<48 {
				return errors.New("must be a size of at least 4MiB, such as 2GiB")
			}
			return nil
		}},
		{key: "store.replicas", set: func(value string) (err error) {
			if s.Store.Replicas, err = strconv.Atoi(value); err != nil || s.Store.Replicas < 1 || s.Store.Replicas > 5 {
				return errors.New("must be a number from 1 to 5")
			}
			return nil
		}},
		{key: "lease", set: duration(&s.Store.Lease, time.Second)},
		{key: "grace", set: duration(&s.Grace, time.Second)},
		{key: "retain", set: duration(&s.Retain, time.Second)},
	})
}
