package services_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
)

func TestTheBuiltInWorkersFollowTheRulesForOutsideOnes(t *testing.T) {
	var catalog action.Catalog
	for _, w := range services.Catalog() {
		var err error
		catalog, err = catalog.Add(w)
		require.NoError(t, err, w.Name)
		assert.FileExists(t, filepath.Join(w.Name, "cmd", "muster-"+w.Name, "main.go"))
	}
}

func TestManifestsAloneReadTheExamplePlansAsTheCodeDoes(t *testing.T) {
	var fromManifests action.Catalog
	for _, w := range services.Catalog() {
		manifest, err := w.Manifest()
		require.NoError(t, err, w.Name)
		text, err := json.Marshal(manifest)
		require.NoError(t, err)
		var read action.Manifest
		require.NoError(t, json.Unmarshal(text, &read))
		again, err := read.Worker()
		require.NoError(t, err, w.Name)
		assert.Equal(t, w.TakesReferences(), again.TakesReferences(), w.Name)
		fromManifests = append(fromManifests, again)
	}
	paths, _ := filepath.Glob("../examples/*.yaml")
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		want, err := plan.Parse(services.Catalog(), path, text)
		require.NoError(t, err)
		got, err := plan.Parse(fromManifests, path, text)
		require.NoError(t, err)
		// These two fields are computed by Go code in the declaration, which a manifest does not have.
		for i := range got.Stages {
			got.Stages[i].Timeout, got.Stages[i].Barrier = want.Stages[i].Timeout, want.Stages[i].Barrier
		}
		assert.Equal(t, want, got, path)
	}
}
