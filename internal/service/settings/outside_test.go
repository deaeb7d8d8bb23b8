package settings_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/pkg/action"
)

func manifest(name, setting string) string {
	return fmt.Sprintf(`{"v": 1, "name": %q, "noun": %[1]q, "settings": [{"key": %q, "type": "text", "secret": true}],
		"actions": [{"name": "%[1]s.record", "effect": "changes", "timeout": "1m"}]}`, name, setting)
}

func TestAnOutsideWorkersSettingsAndActionsAreKnownLikeAnyOthers(t *testing.T) {
	s := mustLoad(t, values{"config": "etc/muster.yaml"}, values{"MUSTER_DNS_KEY_FILE": "key"}, values{
		"etc/muster.yaml": "backends: {east: {dns: {key: east-key}}}\nallow: {actions: [dns.*]}\nworkers: [my dns.json]",
		"etc/my dns.json": manifest("dns", "dns.key"), "key": "main-key\n",
	})
	dns, _ := s.Catalog.Worker("dns")
	assert.Equal(t, action.Values{"dns.key": "main-key"}, s.Values(dns, "default"))
	assert.Equal(t, action.Values{"dns.key": "east-key"}, s.Values(dns, "east"))

	partial, err := settings.LoadPartial(action.Catalog{dns}, nil, func(name string) (string, bool) {
		text, set := values{"MUSTER_CONFIG": "etc/muster.yaml", "MUSTER_ALLOW_ACTIONS": "maas.*"}[name]
		return text, set
	})
	require.NoError(t, err, "by itself the worker cannot know maas.*")
	assert.Equal(t, action.Values{"dns.key": "east-key"}, partial.Values(dns, "east"))
	assert.Error(t, partial.Allow.Check("actions", "dns.record"))
}

func TestAnOutsideWorkerGetsNoOtherSettingsValue(t *testing.T) {
	for key, want := range map[string]string{
		"maas.api_key":       "the settings section maas is taken by the worker maas-watcher",
		"dashboard.password": "the settings section dashboard is reserved by muster",
		"allow.more":         "the settings section allow is reserved by muster",
		"server.file":        "reserved by muster",
		"log.level":          "would share the variable MUSTER_LOG_LEVEL",
	} {
		_, err := load(t, nil, nil, values{"muster.yaml": "\nworkers: w.json", "w.json": manifest("dns", key)})
		assert.ErrorContains(t, err, "muster.yaml:2: workers: ")
		assert.ErrorContains(t, err, want)
	}
}

func TestWithoutLoadingOutsideWorkersOnlyTheirSectionsAreSkipped(t *testing.T) {
	noEnv := func(string) (string, bool) { return "", false }
	for text, isValid := range map[string]bool{
		"workers: [absent]\ndns: {key: a}\nlb.pool: b": true, "workers: [absent]\ndatta: /tmp": false, "dns: {key: a}": false,
	} {
		_, _ = load(t, nil, nil, values{"muster.yaml": text}) // only to write the file
		_, err := settings.LoadDeferred(nil, nil, noEnv)
		assert.Equal(t, isValid, err == nil, text)
	}
}
