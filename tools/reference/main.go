// Command reference generates files from the code: the JSON Schemas, the reference pages, the deployment files that list
// the workers, and the package builtin. Run it from the root of the checkout, as `make reference` does. Its test fails if a
// generated file is out of date.
package main

import (
	"encoding/json"
	"log"
	"maps"
	"os"

	"github.com/muster-fleet/muster/services"
)

func main() {
	files, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	for path, content := range files {
		if err := os.WriteFile(path, content, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// generate returns the content of each generated file, by path.
func generate() (map[string][]byte, error) {
	catalog := services.Catalog()
	specs, err := readSpecs(catalog)
	if err != nil {
		return nil, err
	}
	api, err := readComments("pkg/api")
	if err != nil {
		return nil, err
	}
	files, err := deployFiles(catalog)
	if err != nil {
		return nil, err
	}
	files["docs/reference/plan-keys.md"] = planKeysPage(catalog, specs)
	if files["internal/app/builtin/builtin.go"], err = builtinSource(catalog); err != nil {
		return nil, err
	}
	maps.Copy(files, actionPages(catalog, specs))
	files["docs/reference/subjects.md"] = subjectsPage(catalog, api)
	files["docs/reference/settings.md"] = settingsPage()
	if files["docs/reference/metrics.md"], err = metricsPage(); err != nil {
		return nil, err
	}
	for path, value := range map[string]any{
		"schemas/plan.schema.json": planSchema(catalog, specs), "schemas/messages.schema.json": messagesSchema(api),
		"internal/app/help/texts.json": helpTexts(catalog, specs),
	} {
		text, err := json.MarshalIndent(value, "", " ")
		if err != nil {
			return nil, err
		}
		files[path] = append(text, '\n')
	}
	return files, nil
}
