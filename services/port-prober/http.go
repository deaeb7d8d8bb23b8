package portprober

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/port-prober/internal/streak"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

const (
	// maxSearched is how many bytes of a body are read in search of a match for search_regex.
	maxSearched  = 1 << 20
	maxRedirects = 10
)

// urlCheck implements http.wait.
type urlCheck struct {
	cfg Config
	tls *tls.Config
}

type urlMemory struct {
	streak     streak.Streak
	transcript transcript
}

func (c urlCheck) wait(ctx context.Context, t *worker.Task, p spec.HTTPParams) error {
	memory := worker.Memory[urlMemory](t)
	u, _ := spec.ParseURL(p.URL) // Validate has checked the URL
	first := request{
		url: u, header: headers(t, p), tls: c.tls, timeout: time.Duration(p.RequestTimeout), maxBody: maxQuoted + 1,
		use: descriptors.Hosts,
	}
	if p.SearchRegex != "" {
		first.maxBody = maxSearched
	}
	if t.Last() { // end before the last look does, so that a silent host is not reported as a fault of the prober
		first.timeout = min(first.timeout, 10*time.Second)
	}
	err := memory.streak.Look(t, streak.Rule{Clock: c.cfg.Worker.Clock, For: p.For, Sleep: p.Sleep}, func() (string, error) {
		answer, err := c.follow(ctx, first, p)
		memory.transcript.note(answer.body, err)
		if err == nil {
			err = judgeResponse(answer, p)
		} else if errors.As(err, new(*noAnswerError)) {
			err = worker.Waiting("%v", err)
		}
		return shown(u) + ": " + answer.statusText(), worker.Explain(err, shown(u))
	})
	memory.transcript.write(ctx, t, err)
	return err
}

// headers returns the plan's headers. It masks the token in "Bearer TOKEN", which a server may echo without the scheme.
func headers(t *worker.Task, p spec.HTTPParams) http.Header {
	header := http.Header{}
	for name, value := range p.Headers {
		text, _ := value.(string) // Validate has checked the type
		header.Set(name, text)
	}
	if _, token, ok := strings.Cut(header.Get("Authorization"), " "); ok {
		t.Conceal(token)
	}
	return header
}

// follow sends a request, and follows redirects if the plan asks for that.
func (c urlCheck) follow(ctx context.Context, r request, p spec.HTTPParams) (response, error) {
	for range maxRedirects + 1 {
		answer, err := c.cfg.get(ctx, r)
		if err != nil || !p.FollowRedirects || !answer.isRedirect() || slices.Contains(p.Status, answer.status) {
			return answer, err
		}
		next, ok := resolve(r.url, answer.location)
		switch {
		case !ok:
			return answer, worker.Waiting("redirects to an address that is not an HTTP URL")
		case r.url.Scheme == "https" && next.Scheme != "https":
			return answer, worker.Waiting("redirects from https to http, which muster does not follow")
		}
		r = r.redirected(next)
	}
	return response{}, worker.Waiting("redirects more than %d times", maxRedirects)
}

// redirected returns the request that follows a redirect. Once a redirect has led to another scheme, host or port, the
// plan's headers are no longer sent.
//
// A redirect to the name in the Host header stays on the same server. That name is usually a load balancer's, which would
// answer for this server with another's health.
func (r request) redirected(next *url.URL) request {
	named := &url.URL{Scheme: r.url.Scheme, Host: r.header.Get("Host")}
	sameOrigin := func(u *url.URL) bool {
		return next.Scheme == u.Scheme && strings.EqualFold(hostAndPort(next), hostAndPort(u))
	}
	switch {
	case sameOrigin(r.url):
	case sameOrigin(named):
		next.Host = r.url.Host
	case strings.EqualFold(next.Hostname(), named.Hostname()):
		r.header = http.Header{"Host": {next.Host}}
		_, port, _ := net.SplitHostPort(hostAndPort(next))
		next.Host = net.JoinHostPort(r.url.Hostname(), port)
	default:
		r.header = nil
	}
	r.url = next
	return r
}

func (r response) isRedirect() bool { return r.status/100 == 3 && r.location != "" }

func resolve(base *url.URL, location string) (_ *url.URL, ok bool) {
	next, err := base.Parse(location)
	if err != nil {
		return nil, false
	}
	return spec.ParseURL(next.String())
}

// judgeResponse returns nil if the answer is healthy. CRLF in the body counts as LF, so that $ matches before it.
func judgeResponse(answer response, p spec.HTTPParams) error {
	wanted, isWanted := "2xx", answer.status/100 == 2
	if len(p.Status) > 0 {
		wanted = strings.ReplaceAll(strings.Trim(fmt.Sprint(p.Status), "[]"), " ", " or ")
		isWanted = slices.Contains(p.Status, answer.status)
	}
	switch {
	case !isWanted && answer.isRedirect():
		return worker.Waiting("%s instead of %s (follow_redirects is off)", answer.statusText(), wanted)
	case !isWanted:
		return worker.Waiting("%s instead of %s", answer.statusText(), wanted)
	case regexp.MustCompile("(?m)" + p.SearchRegex).Match(bytes.ReplaceAll(answer.body, []byte("\r\n"), []byte("\n"))):
		return nil
	case answer.cut:
		return worker.Waiting("%s, but nothing in the first 1 MiB matches %q", answer.statusText(), p.SearchRegex)
	}
	return worker.Waiting("%s, but nothing in the body matches %q", answer.statusText(), p.SearchRegex)
}
