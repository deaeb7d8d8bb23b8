package spec

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/muster-fleet/muster/pkg/action"
)

// HTTP waits until a URL gives a healthy answer. The default timeout grows by the length of `for`.
//
// Each request is a GET on a new connection. Messages leave out the URL's query, but viewers can read the plan.
var HTTP = action.Spec[HTTPParams]{
	Name: "http.wait", Service: service, Effect: action.Waits, Timeout: httpTimeout,
	Defaults: HTTPParams{Sleep: action.Duration(time.Second), RequestTimeout: action.Duration(10 * time.Second)},
}

const httpTimeout = 6 * time.Minute

// HTTPParams are the parameters of http.wait.
type HTTPParams struct {
	// URL is the http:// or https:// address to get.
	URL string `json:"url"`
	// Status lists the status codes that count as healthy. The default is any from 200 to 299.
	Status []int `json:"status"`
	// SearchRegex is a regular expression that must match within the first 1 MiB of the body. ^ and $ match at each line.
	SearchRegex string `json:"search_regex"`
	// Headers lists headers to send. Write credentials as `Authorization: {secret: NAME}`, where the secret is the whole
	// value, such as "Bearer abc123". Headers do not follow a redirect to another scheme, host or port.
	Headers map[string]any `json:"headers"`
	// FollowRedirects judges the page that a redirect leads to, instead of the redirect. That page may be a login form, so
	// set SearchRegex too. muster follows up to ten redirects, but none from https to http.
	FollowRedirects bool `json:"follow_redirects"`
	// For is how long every answer must be healthy. The default is that one healthy answer is enough.
	For action.Duration `json:"for"`
	// Sleep is the wait between requests.
	Sleep action.Duration `json:"sleep"`
	// RequestTimeout limits each request, from connecting to the end of the body.
	RequestTimeout action.Duration `json:"request_timeout"`
}

// Timeout returns the default timeout, which leaves room for For.
func (p *HTTPParams) Timeout() time.Duration { return httpTimeout + p.MinDuration() }

// MinDuration returns the least time in which a try can succeed.
func (p *HTTPParams) MinDuration() time.Duration { return time.Duration(p.For) }

// Validate checks the parameters. Its errors quote neither the URL nor a header's value.
func (p *HTTPParams) Validate() error {
	u, ok := ParseURL(p.URL)
	switch {
	case !ok:
		return action.BadKey("url", "needs an address such as https://web.example:8443/health; put an IPv6 address in [ ]")
	case u.User != nil:
		return action.BadKey("url", "may not hold credentials; write headers: {Authorization: {secret: NAME}}")
	case p.Status != nil && len(p.Status) == 0:
		return action.BadKey("status", "is empty, so no answer could pass")
	case slices.ContainsFunc(p.Status, func(code int) bool { return code < 200 || code > 599 }):
		return action.BadKey("status", "needs codes from 200 to 599")
	case p.Sleep < minInterval:
		return action.BadKey("sleep", "must be at least 10ms")
	case p.RequestTimeout < minInterval:
		return action.BadKey("request_timeout", "must be at least 10ms")
	}
	if _, err := regexp.Compile(p.SearchRegex); err != nil {
		return action.BadKey("search_regex", "%v", err)
	}
	return p.validateHeaders()
}

var headerName = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

func (p *HTTPParams) validateHeaders() error {
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(p.Headers)) {
		text, isText := p.Headers[name].(string)
		_, isReference := action.AsReference(p.Headers[name])
		switch {
		case !headerName.MatchString(name):
			return action.BadKey("headers", "a header's name must be one word, such as X-Probe")
		case seen[strings.ToLower(name)]:
			return action.BadKey("headers", "%s is given twice", name)
		case !isText && !isReference:
			return action.BadKey("headers", "%s must be a text or {secret: NAME}; put a number in quotes", name)
		case strings.ContainsFunc(text, unicode.IsControl):
			return action.BadKey("headers", "%s must be one line, without control characters", name)
		}
		seen[strings.ToLower(name)] = true
	}
	return nil
}

// ValidateReferences refuses credentials that are written in the plan, which viewers can read.
func (p *HTTPParams) ValidateReferences() error {
	for _, name := range slices.Sorted(maps.Keys(p.Headers)) {
		_, isText := p.Headers[name].(string)
		if isText && strings.HasSuffix(strings.ToLower(name), "authorization") {
			return action.BadKey("headers", "a plan may not hold a secret; write %s: {secret: NAME}", name)
		}
	}
	return nil
}

// ParseURL parses an http:// or https:// address that has a host. It returns no error, since that would quote the text.
func ParseURL(text string) (_ *url.URL, ok bool) {
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, false
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, false
	}
	return u, strings.HasPrefix(u.Host, "[") || !strings.Contains(u.Hostname(), ":")
}
