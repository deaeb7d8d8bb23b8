package main

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
)

// parsersKeys returns the keys that the parser offers for an unknown key at the @ of a plan. It returns none if the parser
// expects no fixed keys there.
func parsersKeys(template string) []string {
	_, err := plan.Parse(services.Catalog(), "plan", []byte(strings.Replace(template, "@", "qqqqqqqq: 1", 1)))
	if err == nil {
		return nil
	}
	choices := regexp.MustCompile(`unknown key "qqqqqqqq".*; the choices are ([\w, ]+)\.`).FindStringSubmatch(err.Error())
	if choices == nil {
		return nil
	}
	return strings.Split(choices[1], ", ")
}

// The test asks the parser for the keys of each map, and then for the keys under each of those, so it finds new maps too.
func TestThePageHasEveryKeyThatTheParserKnows(t *testing.T) {
	text, err := os.ReadFile("docs/reference/plan-keys.md")
	require.NoError(t, err)
	sections := strings.Split(string(text), "\n## ")

	// The keys under these are in actions.md, which is made from the structs that the parser fills.
	elsewhere, kinds := []string{"with"}, []string{plan.SourceInventory, plan.SourceManifests}
	for _, source := range services.Catalog().Sources() {
		elsewhere, kinds = append(elsewhere, source.Name), append(kinds, source.Name)
	}

	var seen []string
	var check func(template string, keys []string)
	check = func(template string, keys []string) {
		hasAll := func(section string) bool {
			return !slices.ContainsFunc(keys, func(key string) bool { return !strings.Contains(section, "\n| `"+key+"` | ") })
		}
		assert.True(t, slices.ContainsFunc(sections, hasAll), "no section of the page has all of %v", keys)
		seen = append(seen, keys...)
		for _, key := range keys {
			if !slices.Contains(elsewhere, key) {
				inner := strings.Replace(template, "@", key+": {@}", 1)
				check(inner, parsersKeys(inner))
			}
		}
	}

	const stages = "stages: [{name: s, action: salt.refresh, targets: all}]"
	templates := []string{"{@}", "{targets: {all: [{name: a, @}]}, " + stages + "}"}
	for _, kind := range kinds {
		templates = append(templates, "{targets: {all: {"+kind+": x, @}}, "+stages+"}")
	}
	for _, template := range templates {
		keys := parsersKeys(template)
		require.NotEmpty(t, keys, template)
		check(template, keys)
	}

	// A stage has too many keys for an error to list. TestTheSchemaHasTheReadersKeys in pkg/plan shows that these are all.
	check("{targets: {all: [a]}, stages: [{name: s, action: salt.refresh, targets: all, @}]}",
		slices.Collect(maps.Keys(properties(commonKeys, actionKeys, flowKeys, blockKeys))))
	assert.Subset(t, seen, []string{"min_succeeded", "label", "max", "zone", "not_by_starter"}, "the inner maps were reached")
}
