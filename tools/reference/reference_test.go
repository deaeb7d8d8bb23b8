package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/services"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/pkg/plan"
)

func TestMain(m *testing.M) {
	if err := os.Chdir("../.."); err != nil {
		panic(err)
	}
	m.Run()
}

func TestNothingHasDrifted(t *testing.T) {
	files, err := generate()
	require.NoError(t, err)
	for path, want := range files {
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, got), "%s is out of date; run `make reference`", path)
	}
}

func TestNothingIsLeftOut(t *testing.T) {
	api, err := readComments("pkg/api")
	require.NoError(t, err)
	defined := messagesSchema(api).Definitions
	for _, name := range api.structs {
		assert.NotNil(t, defined[name], "api.%s is missing from bodies", name)
	}
	specs, err := readSpecs(services.Catalog())
	require.NoError(t, err)
	for _, a := range services.Catalog().Actions() {
		assert.NotEmpty(t, specs[a.Service.Name].spec(a.Name), "%s has no comment", a.Name)
	}
}

func TestEveryKeySettingAndReasonOfAWorkerIsExplained(t *testing.T) {
	catalog := services.Catalog()
	specs, err := readSpecs(catalog)
	require.NoError(t, err)
	pages := actionPages(catalog, specs)
	for path, text := range pages {
		for line := range strings.Lines(string(text)) {
			assert.NotRegexp(t, `\| (\.|\*\*Required\.\*\* )? \|$|\|  T`, strings.TrimSpace(line), "%s lacks a comment", path)
		}
	}
	onDisk, err := filepath.Glob(actionsDir + "/*")
	require.NoError(t, err)
	assert.Len(t, onDisk, len(catalog), "%s has a page that is not a worker's", actionsDir)
}

func TestTheSchemaAndTheReaderAgree(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile("schemas/plan.schema.json")
	require.NoError(t, err)
	valid := func(text []byte) error {
		var value any
		require.NoError(t, yaml.Unmarshal(text, &value))
		data, err := json.Marshal(value)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(data, &value))
		return schema.Validate(value)
	}
	shallow, _ := filepath.Glob("examples/*.yaml")
	deeper, _ := filepath.Glob("examples/*/*.yaml")
	plans := 0
	for _, path := range append(shallow, deeper...) {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		if _, err := plan.Parse(services.Catalog(), path, text); err == nil {
			assert.NoError(t, valid(text), path)
			plans++
		}
	}
	assert.GreaterOrEqual(t, plans, 4)

	agree := func(stage string, good bool) {
		text := []byte("targets: {all: [{name: a, labels: {rack: r1}}]}\nstages: [{name: s, targets: all, " + stage + "}]")
		_, err := plan.Parse(services.Catalog(), "plan", text)
		assert.Equal(t, good, err == nil, "the reader on %s: %v", stage, err)
		assert.Equal(t, good, valid(text) == nil, "the schema on %s", stage)
	}
	for stage, good := range map[string]bool{
		`with: {port: "22"}, timeout: 900, max_fail_percentage: 10%, barrier: yes, limits: {max_failures: 1}`: true,
		`with: {port: 22}, after: [], serial: [1, 50%], concurrency: [2], ignore: ~, via: east`:               true,
		`with: {prot: 22}`:                           false,
		`with: {port: [22, 23]}`:                     false,
		`with: {port: 22}, timout: 1m`:               false,
		`with: {port: 22}, limits: [{failures: 1}]`:  false,
		`with: {port: 22}, concurrency: {per: rack}`: false,
	} {
		agree("action: port.wait, "+stage, good)
	}

	// In these, @ stands for the keys of a valid inner stage.
	for _, c := range []struct {
		good   bool
		stages []string
	}{{true, []string{
		`stages: [{@, timeout: 1m, retries: 1, ignore_errors: true}], serial: [1, 100%], soak: 10m, barrier: true`,
		`stages: [{@}], rollback: [{name: r, action: salt.refresh}], always: [{name: z, action: salt.refresh}]`,
		`stages: [{@}], approval: start`, `action: salt.refresh, serial: 1, approval: [start, batches]`,
		`stages: [{@}], serial: 1, approval: {at: batches, timeout: 4h, not_by_starter: true}`,
		`stages: [{@}], rollback: [], always: null, timeout: null`,
		`stages: [{@}], max_unavailable: [3, 10%, {per: rack, max: 50%}], concurrency: 25%`,
		`stages: [{@}], only_during: [{days: [sat, sun], from: "22:00", until: "04:00", zone: Europe/Berlin}]`,
		`action: salt.refresh, max_unavailable: 1, only_during: {days: sat, zone: UTC}, rollback: null`,
	}}, {false, []string{
		`serial: 1`, `stages: []`, `stages: null`, `stages: {@}`, `rollback: [{@}]`,
		`stages: [{@}], action: salt.refresh`, `stages: [{@}], timeout: 1m`, `stages: [{@}], with: {port: 22}`,
		`action: salt.refresh, rollback: [{@}]`, `action: salt.refresh, always: [{@}]`,
		`stages: [{@, serial: 1}]`, `stages: [{@, targets: all}]`, `stages: [{name: n, stages: [{@}]}]`,
		`stages: [{name: i}]`, `stages: [{name: i, action: port.wait, with: {prot: 22}}]`,
		`stages: [{@}], max_unavailable: {per: rack}`, `stages: [{@}], max_unavailable: null`,
		`stages: [{@}], approval: null`, `stages: [{@}], approval: {timeout: 1h}`, `stages: [{@, approval: start}]`,
		`stages: [{@}], serial: 1, soak: null`, `stages: [{@}], only_during: {days: sat}`,
		`stages: [{@}], only_during: {from: "22:00", zone: UTC}`, `stages: [{@}], only_during: {day: sat, zone: UTC}`,
	}}} {
		for _, stage := range c.stages {
			agree(strings.ReplaceAll(stage, "@", "name: i, action: port.wait, with: {port: 22}"), c.good)
		}
	}
}
