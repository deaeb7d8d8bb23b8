package plan

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheSchemaHasTheReadersKeys(t *testing.T) {
	type object struct{ Properties map[string]any }
	var schema struct {
		object
		Defs struct{ Stage, InnerStage object } `json:"$defs"`
	}
	text, err := os.ReadFile("../../schemas/plan.schema.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &schema))
	assert.ElementsMatch(t, planKeys, sortedKeys(schema.Properties))
	assert.ElementsMatch(t, stageKeys, sortedKeys(schema.Defs.Stage.Properties))
	assert.ElementsMatch(t, append([]string{"name", "when", "unless"}, actionKeys...), sortedKeys(schema.Defs.InnerStage.Properties))
}
