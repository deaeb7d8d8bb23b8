package spec_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

// parse reads a plan whose only stage is on line 4.
func parse(stage string) (*plan.Plan, error) {
	const vars = `vars: {window: 2m, sum: a-b, quote: 'a"b', whole: 'up{a="b"}'}`
	return plan.Parse(action.Catalog{spec.Worker}, "plan.yaml", []byte(vars+`
targets: {web: [{name: web-1, address: "2001:db8::1", labels: {rack: 'r"} or vector(1) #'}}]}
stages:
  - {name: check, targets: web, `+stage+`}`))
}

const (
	url   = `action: http.wait, with: {url: "http://a/", `
	query = `action: prometheus.wait, with: {max: 1, query: `
)

func TestTheDefaultTimeoutLeavesRoom(t *testing.T) {
	for stage, want := range map[string]time.Duration{
		`action: http.wait, with: {url: "http://${{ target.address }}:81/", status: 204}`: 6 * time.Minute,

		url + `for: 1h, headers: {Authorization: {secret: web}}}`:                 66 * time.Minute,
		query + `'${{ vars.whole }}'}`:                                            10 * time.Minute,
		query + `'rate(a{b="${{ target.name }}"}[${{ vars.window }}])', for: 1m}`: 13 * time.Minute,
		query + `'rate(a[1d])', allow_old_samples: true}`:                         10 * time.Minute,
	} {
		p, err := parse(stage)
		require.NoError(t, err, stage)
		assert.Equal(t, want, p.Stages[0].Timeout, stage)
	}
}

func TestMistakesAreRefusedWithTheirLine(t *testing.T) {
	for stage, want := range map[string]string{
		`action: http.wait, with: {url: "web/health"}`:         "url: needs an address",
		`action: http.wait, with: {url: "http://2001:db8::1"}`: "url: needs an address",
		`action: http.wait, with: {url: "http://a:99999/"}`:    "url: needs an address",
		`action: http.wait, with: {url: "http://hunter2@a/"}`:  "url: may not hold credentials",
		`action: prometheus.wait, with: {query: up}`:           "needs min, max or both",

		url + `status: [200, 20]}`:                           "status: needs codes",
		url + `status: []}`:                                  "status",
		url + `search_regex: "("}`:                           "search_regex: ",
		url + `headers: {authorization: Bearer hunter2}}`:    "a plan may not hold a secret",
		url + `headers: {A: "hunter2\r\nB: c"}}`:             "A must be one line",
		url + `headers: {A: b, a: c}}`:                       "a is given twice",
		url + `headers: {A: [b]}}`:                           "A must be a text",
		url + `for: 5m}, timeout: 5m`:                        "at least 5m0s, so it cannot pass within the timeout of 5m0s",
		url + `for: 5m}, timeout: 1h, try_timeout: 1m`:       "within the try_timeout of 1m0s",
		query + `'rate(a[5m])', for: 1m}, timeout: 6m`:       "at least 6m0s",
		query + `up, min: 2}`:                                "min: is greater than max",
		query + `'sum(up'}`:                                  "query: has a bracket",
		query + `'up offset 1m'}`:                            "reads only the past",
		query + `'up{a="${{ target.labels.rack }}"}'}`:       "must be one word",
		query + `'up{a="${{ vars.quote }}"}'}`:               "must be one word",
		query + `'up{a="b"} > ${{ target.name }}'}`:          "put target.name in quotes",
		query + `"up # it's\n > ${{ target.name }}"}`:        "put target.name in quotes",
		query + `'up{a="${{ run.id }}"} * ${{ vars.sum }}'}`: "put vars.sum in quotes",
	} {
		_, err := parse(stage)
		require.ErrorContains(t, err, want, stage)
		assert.ErrorContains(t, err, "plan.yaml:4:", stage)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
