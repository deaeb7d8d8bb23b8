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
		{
			key: "server", set: text(&s.Server), isSecret: true, alias: "NATS_URL",
			help: "The URLs of the NATS servers, with commas between them.",
		},
		{
			key: "context", set: text(&s.Context), alias: "NATS_CONTEXT",
			help: "A context of the `nats` CLI, by name or as a file.",
		},
		{
			key: "creds", set: text(&s.Creds), isPath: true, alias: "NATS_CREDS",
			help: "A NATS credentials file.",
		},
		{
			key: "ca", set: text(&s.CA), isPath: true, alias: "NATS_CA",
			help: "The certificate authority of the NATS servers.",
		},
		{
			key: "cert", set: text(&s.Cert), isPath: true, alias: "NATS_CERT",
			help: "A client certificate for NATS.",
		},
		{
			key: "key", set: text(&s.Key), isPath: true, alias: "NATS_KEY",
			help: "The private key for `cert`.",
		},
		{
			key: "tls.cert_file", set: text(&s.TLS.CertFile), isPath: true,
			help: "The certificate for the NATS server of `muster up`, and for the dashboard.",
		},
		{
			key: "tls.key_file", set: text(&s.TLS.KeyFile), isPath: true,
			help: "The private key for `tls.cert_file`.",
		},
		{
			key: "data", byDefault: "~/.local/state/muster", set: text(&s.Data), isPath: true,
			help: "The directory of the embedded stores. The default respects `XDG_STATE_HOME`.",
		},
		{
			key: "model", set: text(&s.Model), isPath: true,
			help: "The directory of the reclass model.",
		},
		{
			key: "secrets", set: text(&s.Secrets), isPath: true,
			help: "The directory of the files that `{secret: NAME}` names.",
		},
		{
			key: workersKey, set: func(string) error { return nil }, isList: true, // already read by addOutside
			help: "The programs or manifests of [your own workers](workers.md).",
		},
		{
			key: notifyKey, set: func(string) error { return nil }, // read by loadWebhooks
			help: "Up to ten [webhooks](notifications.md).",
		},
		{
			key: "metrics", set: text(&s.Metrics),
			help: "The `host:port` for [metrics and health](operating.md#metrics-and-health).",
		},
		{
			key: "backend", byDefault: "default", set: func(value string) error {
				s.Backend = value
				return api.CheckToken(value)
			},
			help: "The backend that a worker serves when it runs by itself. The variables then describe that backend.",
		},
		{
			key: "log_level", byDefault: "info", set: func(value string) error {
				if _, err := zerolog.ParseLevel(value); err != nil {
					return errors.New("must be debug, info, warn or error")
				}
				s.LogLevel = value
				return nil
			},
			help: "One of debug, info, warn and error. The `muster` command's default is warn.",
		},
		{
			key: "store.size", byDefault: "2GiB", set: func(value string) error {
				size, err := humanize.ParseBytes(value)
				s.Store.LogSize = int64(size)
				if err != nil || size < 4<<20 || size > 1<<48 {
					return errors.New("must be a size of at least 4MiB, such as 2GiB")
				}
				return nil
			},
			help: "The most that the run log may hold. Events, output text, files and the history need room besides, so" +
				" the streams reserve 1.88 times this size.",
		},
		{
			key: "store.replicas", byDefault: "1", set: func(value string) (err error) {
				s.Store.Replicas, err = strconv.Atoi(value)
				if err != nil || s.Store.Replicas < 1 || s.Store.Replicas > 5 {
					return errors.New("must be a number from 1 to 5")
				}
				return nil
			},
			help: "How many copies NATS keeps of each stream. On a cluster the default is 3.",
		},
		{
			key: "lease", byDefault: "15s", set: duration(&s.Store.Lease),
			help: "How long a standby waits for a service that has died. It must be longer than the election of a NATS " +
				"leader, or each election also causes a takeover.",
		},
		{
			key: "grace", byDefault: "2m", set: duration(&s.Grace),
			help: "How long after a deadline a worker may still report.",
		},
		{
			key: "history", byDefault: "8760h", set: duration(&s.Store.History),
			help: "How long [the history](../concepts/team.md#the-history) keeps an entry. If this is not set, a store " +
				"keeps the value that it has.",
		},
		{
			key: "retain", byDefault: "720h", set: duration(&s.Retain),
			help: "How long a server keeps a finished run, counted from the end of its last retry.",
		},
	})
}
