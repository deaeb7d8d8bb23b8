package portprober_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	portprober "github.com/muster-fleet/muster/services/port-prober"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

func ask(params with) bustest.Try {
	return bustest.Try{Action: spec.Prometheus.Action(), Target: "web01", With: params, Timeout: 1000 * time.Hour}
}

// vector returns Prometheus' answer for these values.
func vector(values ...string) string {
	for i, value := range values {
		values[i] = `{"metric": {"a": "private"}, "value": [1, "` + value + `"]}`
	}
	return `{"status": "success", "data": {"resultType": "vector", "result": [` + strings.Join(values, ",") + `]}}`
}

// withPrometheus starts a prober whose Prometheus is the function answer.
func withPrometheus(t *testing.T, b *bustest.Bus, answer func(r *http.Request, query string) (int, string)) {
	url := site(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/api/v1/query", r.URL.Path)
		status, body := answer(r, r.FormValue("query"))
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	})
	serve(b, func(cfg *portprober.Config) { cfg.PrometheusURL = url })
}

func TestPrometheusWaitJudgesAnAnswer(t *testing.T) {
	data := func(kind, result string) string {
		return `{"status": "success", "data": {"resultType": "` + kind + `", "result": ` + result + `}}`
	}
	warned := func(warning string) string { return `{"warnings": ["` + warning + `"], ` + vector("1")[1:] }
	informed := func(info string) string { return `{"infos": ["` + info + `"], ` + vector("1")[1:] }
	cases := []struct {
		status                int
		body, reason, message string
	}{
		{200, vector("0", "0.5", "1"), "", "within bounds"},
		{200, data("scalar", `[1, "1"]`), "", "within bounds"},
		{200, warned("PromQL info: private"), "", "within bounds"},
		{200, informed("PromQL info: metric might not be a counter: private"), "", "within bounds"},
		{200, informed("PromQL info: ignored histogram in max aggregation"), "unreachable", "may be incomplete"},
		{200, informed("PromQL info: incompatible sample types encountered"), "unreachable", "may be incomplete"},
		{200, vector("1", "1.5", "0"), "timeout", "out of bounds: 1.5 is above max 1"},
		{200, vector("1", "-Inf"), "timeout", "out of bounds: -Inf is below min 0"},
		{200, vector("1", "NaN"), "timeout", "NaN"},
		{200, vector(), "timeout", "no data"},
		{200, warned("private store is down"), "unreachable", "may be incomplete"},
		{200, warned("PromQL warning: encountered a mix of histograms and floats"), "unreachable", "may be incomplete"},
		{200, `{"isPartial": true, ` + vector("1")[1:], "unreachable", "may be incomplete"},
		{200, "<html>private login</html>", "unreachable", "not a query's result"},
		{200, vector("private"), "unreachable", "not a query's result"},
		{400, "private proxy", "unreachable", "400 Bad Request"},
		{401, "private", "unreachable", "check prometheus.token"},
		{422, `{"errorType": "execution", "error": "private"}`, "unreachable", "cannot evaluate"},
		{503, vector("1"), "unreachable", "cannot ask Prometheus at http://127.0.0.1:"},
		{400, `{"errorType": "bad_data", "error": "1:4: parse error: private"}`, "invalid", "line 1, column 4"},
		{400, `{"errorType": "bad_data", "error": "invalid parameter \"query\": context deadline exceeded"}`,
			"unreachable", "too busy"},
		{200, data("matrix", "[]"), "invalid", "gives a matrix"},
		{200, data("vector", `[{"histogram": [1, {}]}]`), "invalid", "gives a histogram"},
		{200, strings.Repeat(" ", 9<<20), "invalid", "more than 8 MiB"},
	}
	b := bustest.Start(t)
	var current atomic.Int32
	withPrometheus(t, b, func(*http.Request, string) (int, string) {
		return cases[current.Load()].status, cases[current.Load()].body
	})
	for i, c := range cases {
		current.Store(int32(i))
		result := b.Do(once(ask(with{"query": "up", "min": 0, "max": 1, "allow_old_samples": true})))
		assert.Equal(t, c.reason == "", result.Status == api.Succeeded, c.message)
		assert.Equal(t, c.reason, result.Reason, c.message)
		assert.Contains(t, result.Message, c.message)
		assert.NotContains(t, result.Message, "private")
	}
}

func TestNoLogHidesTheValue(t *testing.T) {
	b := bustest.Start(t)
	withPrometheus(t, b, func(*http.Request, string) (int, string) { return 200, vector("4711") })
	try := once(ask(with{"query": "up", "max": 1}))
	try.NoLog = true
	assert.Contains(t, b.Do(try).Message, "a value is above max 1")
}

func TestAnOutageOfPrometheusStartsTheCountAgain(t *testing.T) {
	b := bustest.Start(t)
	var seen looks
	withPrometheus(t, b, func(r *http.Request, _ string) (int, string) {
		if seen.add(b, r) == 2 {
			return 503, ""
		}
		return 200, vector("1")
	})
	result := b.Do(ask(with{"query": "vector(1)", "min": 1, "for": "6m", "sleep": "1m", "allow_old_samples": true}))
	assert.Equal(t, api.Succeeded, result.Status)
	assert.GreaterOrEqual(t, seen.since(3), 6*time.Minute)
}

// The sample from before the stage is healthy. The first new sample arrives between two queries of one look, and is not.
func TestAnOldSampleNeverPasses(t *testing.T) {
	b := bustest.Start(t)
	var isDue, hasArrived atomic.Bool
	withPrometheus(t, b, func(_ *http.Request, query string) (int, string) {
		switch {
		case query == `max(time() - timestamp(other))`:
			return 200, vector("0")
		case query == `max(time() - timestamp(up{a="b"}))` && !isDue.Load():
			return 200, vector("1e9")
		case query == `max(time() - timestamp(up{a="b"}))`, hasArrived.Load():
			hasArrived.Store(true)
			return 200, vector("0")
		}
		return 200, vector("1")
	})
	try := b.Open(ask(with{"query": `min(other * up{a="b"})`, "min": 1, "sleep": "1m"}))
	try.Progress("still reads samples from before the stage")
	isDue.Store(true)
	try.Progress("0 is below min 1")
	try.Stop()
	assert.Equal(t, api.Skipped, try.Result().Status)
}

func TestARangeMustLieWithinTheStage(t *testing.T) {
	b := bustest.Start(t)
	withPrometheus(t, b, func(*http.Request, string) (int, string) { return 200, vector("0") })
	for query, reach := range map[string]time.Duration{
		"rate(a[5m])": 5 * time.Minute, "max_over_time(rate(a[5m])[4m:])": 9 * time.Minute,
	} {
		try, began := ask(with{"query": query, "max": 1, "sleep": "1m"}), b.Clock.Now()
		assert.Equal(t, api.Succeeded, b.Do(try).Status)
		assert.GreaterOrEqual(t, b.Clock.Since(began), reach)

		unfinished := once(try)
		unfinished.With = with{"query": "rate(a[30d])", "max": 1}
		assert.Contains(t, b.Do(unfinished).Message, "begins before the stage")
		try.Check = true
		result := b.Do(try)
		assert.Equal(t, api.Succeeded, result.Status)
		assert.Empty(t, result.Reason, "a check has no change to wait for")
	}
}

func TestPrometheusGetsItsCredentials(t *testing.T) {
	sent := make(chan string, 1)
	url, caFile := secureSite(t, func(w http.ResponseWriter, r *http.Request) {
		sent <- r.URL.Path + " " + r.Header.Get("Authorization")
		fmt.Fprint(w, "refused: ", r.Header.Get("Authorization"))
	})
	for want, settings := range map[string]spec.Settings{
		"Bearer hunter2000":      {PrometheusToken: "hunter2000"},
		"Basic YW5uOnNlY3JldA==": {PrometheusUsername: "ann", PrometheusPassword: "secret"},
	} {
		b := bustest.Start(t)
		settings.PrometheusURL, settings.PrometheusCAFile = url+"/prefix/", caFile
		serve(b, func(cfg *portprober.Config) { cfg.Settings = settings })
		try := b.Open(once(ask(with{"query": "up", "min": 1})))
		try.Result()
		assert.Equal(t, "/prefix/api/v1/query "+want, <-sent)
		assert.Regexp(t, `refused: \w+ \*\*\*\n`, try.Text())
	}
}

func TestBadSettingsStopTheService(t *testing.T) {
	const url = "http://127.0.0.1:1"
	for want, settings := range map[string]spec.Settings{
		"must be an address":       {PrometheusURL: "prometheus:9090"},
		"may not hold credentials": {PrometheusURL: "http://ann:hunter2@127.0.0.1"},
		"or neither":               {PrometheusURL: url, PrometheusUsername: "ann"},
		"but not both":             {PrometheusURL: url, PrometheusUsername: "a", PrometheusPassword: "b", PrometheusToken: "c"},
		"prometheus.ca_file":       {PrometheusURL: url, PrometheusCAFile: t.TempDir()},
		"http.ca_file":             {HTTPCAFile: t.TempDir()},
	} {
		err := portprober.Run(t.Context(), portprober.Config{Settings: settings})
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, fmt.Sprint(err), "hunter2")
	}
}

func TestWithoutPrometheusAQueryFailsAtOnce(t *testing.T) {
	b := bustest.Start(t)
	serve(b, nil)
	result := b.Do(ask(with{"query": "up", "min": 1}))
	assert.Equal(t, api.ReasonInvalid, result.Reason)
	assert.Contains(t, result.Message, "needs the setting prometheus.url")
}
