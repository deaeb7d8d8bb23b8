package quickjson_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/text/quickjson"
)

type sample struct {
	Name   string          `json:"name"`
	Try    int             `json:"try"`
	Time   time.Time       `json:"time"`
	Limit  time.Duration   `json:"limit"`
	Values map[string]any  `json:"values"`
	Raw    json.RawMessage `json:"raw"`
	Next   *sample         `json:"next"`
}

func FuzzSameAsEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"name":"a","try":1,"time":"2026-03-14T09:26:53.5Z","limit":60000000000,"raw":{"a": 1},"next":{"try":2}}`,
		`{"NAME":"a","name":"\ud800` + "\xff" + `","unknown":[],"values":{"a":[1e3,null],"a":{"b":true}}}`,
		`{"try":"1"}`, `{"try":1.5}`, `{"name":"a"} x`, `{"next":null,"raw":null}`, `null`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var want, got sample
		wantErr, gotErr := json.Unmarshal(data, &want), quickjson.Unmarshal(data, &got)
		require.Equal(t, wantErr == nil, gotErr == nil, "%v; %v", wantErr, gotErr)
		if wantErr == nil {
			require.Equal(t, want, got)
		}
	})
}
