package portprober

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/muster-fleet/muster/internal/backend/trust"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

const (
	queryTimeout   = 25 * time.Second
	maxQueryAnswer = 8 << 20
	// maxQueries limits the queries that are under way. By default, Prometheus runs 20 at once for all of its users.
	maxQueries = 8
)

// prometheus is a client of the instant queries of Prometheus' HTTP API.
type prometheus struct {
	cfg     Config
	url     *url.URL
	tls     *tls.Config
	header  http.Header
	queries *semaphore.Weighted
}

// newPrometheus checks the settings. It returns nil if prometheus.url is not set.
func newPrometheus(cfg Config) (_ *prometheus, err error) {
	if cfg.PrometheusURL == "" {
		return nil, nil
	}
	u, ok := spec.ParseURL(cfg.PrometheusURL)
	p := &prometheus{cfg: cfg, url: u, header: http.Header{}, queries: semaphore.NewWeighted(maxQueries)}
	switch user, password := cfg.PrometheusUsername, cfg.PrometheusPassword; {
	case !ok || u.RawQuery != "":
		return nil, errors.New("prometheus.url must be an address such as https://prometheus.example:9090")
	case u.User != nil:
		return nil, errors.New("prometheus.url may not hold credentials; set prometheus.username and prometheus.password")
	case (user == "") != (password == ""):
		return nil, errors.New("set both prometheus.username and prometheus.password, or neither")
	case user != "" && cfg.PrometheusToken != "":
		return nil, errors.New("set prometheus.token or prometheus.password, but not both")
	case user != "":
		p.header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	case cfg.PrometheusToken != "":
		p.header.Set("Authorization", "Bearer "+cfg.PrometheusToken)
	}
	if p.tls, err = trust.TLSConfig(cfg.PrometheusCAFile); err != nil {
		return nil, fmt.Errorf("prometheus.ca_file: %w", err)
	}
	return p, nil
}

// credentials returns the credentials in the form in which they are sent.
func (p *prometheus) credentials() string {
	_, encoded, _ := strings.Cut(p.header.Get("Authorization"), " ")
	return encoded
}

func (p *prometheus) doctor(ctx context.Context) (string, error) {
	_, _, err := p.query(ctx, "1")
	return "Prometheus answers at " + shown(p.url), err
}

// query evaluates an expression at Prometheus' present time. It also returns the answer's body, for the output text. A
// mistake in the expression is an error from worker.Fail. Any other error means that Prometheus could not be asked.
func (p *prometheus) query(ctx context.Context, expression string) (_ []float64, body []byte, err error) {
	if err := p.queries.Acquire(ctx, 1); err != nil {
		return nil, nil, fmt.Errorf("cannot ask Prometheus: earlier queries are still under way: %w", err)
	}
	defer p.queries.Release(1)
	u := p.url.JoinPath("api/v1/query")
	u.Path = "/" + strings.TrimPrefix(u.Path, "/")
	u.RawQuery = url.Values{"query": {expression}}.Encode()
	answer, err := p.cfg.get(ctx, request{
		url: u, header: p.header, tls: p.tls, timeout: queryTimeout, maxBody: maxQueryAnswer, use: descriptors.Backends,
	})
	var samples []float64
	if err == nil {
		samples, err = readResult(answer)
	}
	if err != nil && !worker.IsCertain(err) {
		err = fmt.Errorf("cannot ask Prometheus at %s: %w", shown(p.url), err)
	}
	return samples, answer.body, err
}

func badQuery(format string, args ...any) error {
	return worker.Certain(worker.Fail(api.ReasonInvalid, format, args...))
}

var (
	parseErrorPlace = regexp.MustCompile(`\b(\d{1,5}):(\d{1,5}): parse error`)
	// gaveUpInQueue matches the error of a query that ran out of time before its turn. Prometheus calls that bad data.
	gaveUpInQueue = regexp.MustCompile(`^invalid parameter "query": context (deadline exceeded|canceled)$`)
	// droppedSeries matches the infos with which Prometheus 3 says that it has left series out.
	droppedSeries = regexp.MustCompile(`^PromQL info: (ignored histogram|incompatible sample types)`)
	errNotAResult = errors.New("the answer is not a query's result; check prometheus.url")
)

// readResult returns an answer's samples. Its errors do not quote the answer.
func readResult(answer response) ([]float64, error) {
	var body struct {
		Status, ErrorType, Error string
		Warnings, Infos          []string
		IsPartial                bool // VictoriaMetrics sets this instead of a warning
		Data                     struct {
			ResultType string
			Result     json.RawMessage
		}
	}
	err := json.Unmarshal(answer.body, &body)
	// Prometheus 2 lists harmless remarks among its warnings. Other warnings may mean that series are missing: some storage
	// did not answer, or the query dropped them, as it does with a mix of histograms and floats.
	mayLackSeries := func(warning string) bool { return !strings.HasPrefix(warning, "PromQL info") }
	isIncomplete := body.IsPartial || slices.ContainsFunc(body.Warnings, mayLackSeries) ||
		slices.ContainsFunc(body.Infos, droppedSeries.MatchString)
	switch {
	case gaveUpInQueue.MatchString(body.Error):
		return nil, errors.New("it is too busy to start the query")
	case answer.status == http.StatusBadRequest && body.ErrorType == "bad_data":
		if place := parseErrorPlace.FindStringSubmatch(body.Error); place != nil {
			return nil, badQuery("Prometheus cannot parse the query at line %s, column %s", place[1], place[2])
		}
		return nil, badQuery("Prometheus refuses the query as not valid")
	case answer.status == http.StatusUnauthorized, answer.status == http.StatusForbidden:
		return nil, fmt.Errorf("%s; check prometheus.token, or prometheus.username and .password", answer.statusText())
	case answer.status == http.StatusUnprocessableEntity: // such as duplicate series, which may go away
		return nil, errors.New("it cannot evaluate the query on its present data")
	case answer.isRedirect(), answer.status == http.StatusNotFound:
		return nil, fmt.Errorf("%s; check prometheus.url", answer.statusText())
	case answer.status != http.StatusOK:
		return nil, errors.New(answer.statusText())
	case answer.cut:
		return nil, badQuery("the query's result has more than %d MiB; narrow it, or aggregate it", maxQueryAnswer>>20)
	case err != nil || body.Status != "success":
		return nil, errNotAResult
	case isIncomplete:
		return nil, errors.New("it warns that its answer may be incomplete")
	}
	return readSamples(body.Data.ResultType, body.Data.Result)
}

func readSamples(resultType string, result json.RawMessage) (samples []float64, err error) {
	type point struct {
		Value     [2]any // the time, and the value as text
		Histogram any
	}
	var points []point
	switch resultType {
	case "vector":
		err = json.Unmarshal(result, &points)
	case "scalar":
		points = make([]point, 1)
		err = json.Unmarshal(result, &points[0].Value)
	case "matrix", "string":
		return nil, badQuery("the query gives a %s, but must give one number for each series", resultType)
	default:
		err = errNotAResult
	}
	if err != nil {
		return nil, errNotAResult
	}
	for _, p := range points {
		text, _ := p.Value[1].(string)
		value, err := strconv.ParseFloat(text, 64)
		switch {
		case p.Histogram != nil:
			return nil, badQuery("the query gives a histogram, but must give one number for each series")
		case err != nil:
			return nil, errNotAResult
		}
		samples = append(samples, value)
	}
	return samples, nil
}
