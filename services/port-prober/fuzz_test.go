package portprober

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
	"github.com/muster-fleet/muster/services/port-prober/internal/promql"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

// FuzzPrometheus reads each input twice: as an answer from Prometheus, and as a query.
func FuzzPrometheus(f *testing.F) {
	for _, rest := range []string{
		`"vector", "result": [{"metric": {"a": "PRIVATE"}, "value": [1.5, "1"]}, {"value": [1, "+Inf"]}]}}`,
		`"vector", "result": [{"histogram": [1, {"count": "2"}]}]}, "warnings": ["PromQL info: PRIVATE"]}`,
		`"vector", "result": []}, "warnings": ["PRIVATE"], "isPartial": false}`,
		`"scalar", "result": [1, "NaN"]}}`, `"scalar", "result": [1, "0.5"]}}`, `"string", "result": [1, "PRIVATE"]}}`,
	} {
		f.Add(`{"status": "success", "data": {"resultType": `+rest, uint16(http.StatusOK))
	}
	f.Add(`{"status": "error", "errorType": "bad_data", "error": "1:7: parse error: PRIVATE"}`, uint16(http.StatusBadRequest))
	f.Add(`max by (a) (rate(e{b="}"}[1h30m]))[5m:1m] / on (a) {"x.y", c=~'\''} or up offset -5m # c`, uint16(0))
	f.Add("up @ start() > bool 1e-3 unless a:b{c=`d`}", uint16(0))
	f.Add("up"+strings.Repeat("[1y:]", 300), uint16(0))
	f.Fuzz(func(t *testing.T, text string, status uint16) {
		fuzztest.Quickly(t, func() {
			checkAnswer(t, response{status: int(status), body: []byte(text)})
			checkQuery(t, text)
		})
	})
}

func checkAnswer(t *testing.T, answer response) {
	samples, err := readResult(answer)
	if err != nil {
		require.NotContains(t, err.Error(), "PRIVATE", "viewers read the error")
		require.Less(t, len(err.Error()), 200)
		return
	}
	require.True(t, answer.status == http.StatusOK && json.Valid(answer.body))
	low, high := 0.0, 1.0
	isOutside := func(value float64) bool { return !(value >= low && value <= high) }
	verdict := judgeValues(samples, spec.PrometheusParams{Min: &low, Max: &high}, false)
	require.Equal(t, len(samples) > 0 && !slices.ContainsFunc(samples, isOutside), verdict == nil)
}

func checkQuery(t *testing.T, query string) {
	reads, err := promql.Scan(query)
	if err != nil {
		return
	}
	require.True(t, reads.Range >= 0 && reads.Subqueries >= 0 && reads.Range+reads.Subqueries >= 0, "%+v", reads)
	for _, selector := range reads.Selectors {
		name, _, _ := strings.Cut(selector, "{")
		require.NotEmpty(t, selector)
		require.Contains(t, query, name)
	}
}
