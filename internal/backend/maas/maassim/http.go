package maassim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const root = "/MAAS/api/2.0/"

type answer struct {
	code       int
	kind, body string
	retryAfter string
}

func ok(value any) answer {
	body, _ := json.Marshal(value) // only plain values are passed
	return answer{code: http.StatusOK, kind: "application/json", body: string(body)}
}

func text(code int, format string, args ...any) answer {
	return answer{code: code, kind: "text/plain", body: fmt.Sprintf(format, args...)}
}

func page(code int) answer {
	return answer{code: code, kind: "text/html", body: "<html><body>" + http.StatusText(code) + "</body></html>"}
}

// complaints are a form's errors, by field.
type complaints map[string][]string

func (c complaints) add(field, format string, args ...any) {
	c[field] = append(c[field], fmt.Sprintf(format, args...))
}

func (c complaints) answer() answer {
	a := ok(c)
	a.code = http.StatusBadRequest
	return a
}

func unrecognised(r *http.Request) answer {
	return text(http.StatusBadRequest, "Unrecognised signature: method=%s op=%s", r.Method, cmp.Or(r.Form.Get("op"), "None"))
}

// ServeHTTP answers as MAAS does, for a test that puts its own server in front.
func (s *MAAS) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.routes.ServeHTTP(w, r) }

func (s *MAAS) route() {
	s.routes = http.NewServeMux()
	unknown := func(r *http.Request) answer {
		return text(http.StatusNotFound, "Unknown API endpoint: %s.", r.URL.Path)
	}
	for pattern, handle := range map[string]func(*http.Request) answer{
		"GET users/{$}":                           s.whoAmI,
		"GET version/{$}":                         version,
		"GET events/{$}":                          s.queryEvents,
		"GET machines/{$}":                        s.list,
		"POST machines/{$}":                       s.createOrAllocate,
		"GET machines/{id}/{$}":                   s.withMachine(s.read),
		"PUT machines/{id}/{$}":                   s.withMachine(s.operate),
		"POST machines/{id}/{$}":                  s.withMachine(s.operate),
		"DELETE machines/{id}/{$}":                s.withMachine(s.operate),
		"GET nodes/{id}/results/{set}/{$}":        s.withMachine(s.results),
		"GET nodes/{id}/results/{$}":              s.withMachine(s.resultSets),
		"GET domains/{$}":                         s.listDomains,
		"GET subnets/{$}":                         s.listSubnets,
		"GET subnets/{subnet}/{$}":                s.unreservedRanges,
		"GET discovery/{$}":                       s.listNeighbours,
		"GET maas/{$}":                            getConfig,
		"POST machines/{id}/{op}":                 s.withMachine(s.operate),
		"PUT nodes/{id}/interfaces/{part}/{$}":    s.withMachine(s.operateInterface),
		"POST nodes/{id}/interfaces/{part}/{$}":   s.withMachine(s.operateInterface),
		"POST nodes/{id}/blockdevices/{part}/{$}": s.withMachine(s.setBootDisk),
		// Without these, a missing slash would be redirected.
		"GET machines":       unknown,
		"POST machines/{id}": unknown,
	} {
		method, path, _ := strings.Cut(pattern, " ")
		s.routes.Handle(method+" "+root+path, s.serve(handle))
	}
	s.routes.Handle("/", s.serve(unknown))
}

func (s *MAAS) serve(handle func(*http.Request) answer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := r.ParseForm(); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		a := s.process(r, handle)
		w.Header().Set("Content-Type", a.kind+"; charset=utf-8")
		w.Header().Set("Date", s.cfg.Clock.Now().UTC().Format(http.TimeFormat))
		if a.retryAfter != "" {
			w.Header().Set("Retry-After", a.retryAfter)
		}
		w.WriteHeader(a.code)
		_, _ = io.WriteString(w, a.body) // a client that has left needs no answer
	}
}

func (s *MAAS) decide(r *http.Request, handle func(*http.Request) answer) (answer, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.load
	a := s.admit(r, handle)
	return a, s.load.costSince(before)
}

func (s *MAAS) admit(r *http.Request, handle func(*http.Request) answer) answer {
	header := r.Header.Get("Authorization")
	switch {
	case s.down:
		return page(http.StatusBadGateway)
	case header == "" && r.URL.Path == root+"machines/":
		return unrecognised(r)
	case header == "":
		return text(http.StatusUnauthorized, "Forbidden")
	}
	if fault := s.authenticate(header); fault != "" {
		return text(http.StatusUnauthorized, "Authorization Error: %s", fault)
	}
	return handle(r)
}

func (s *MAAS) withMachine(handle func(*http.Request, *machine) answer) func(*http.Request) answer {
	return func(r *http.Request) answer {
		if m := s.byID[r.PathValue("id")]; m != nil {
			return handle(r, m)
		}
		return text(http.StatusNotFound, "No Machine matches the given query.")
	}
}

// maxAge is how old a request may be, in real time.
const maxAge = 5 * time.Minute

var oauthField = regexp.MustCompile(`oauth_(\w+)="([^"]*)"`)

// authenticate says what is wrong with a header. Like MAAS, it answers a wrong secret by quoting the right one.
func (s *MAAS) authenticate(header string) (fault string) {
	fields := map[string]string{}
	for _, match := range oauthField.FindAllStringSubmatch(header, -1) {
		fields[match[1]], _ = url.PathUnescape(match[2])
	}
	parts := strings.Split(s.APIKey, ":")
	sent, _ := strconv.ParseInt(fields["timestamp"], 10, 64)
	switch {
	case !strings.HasPrefix(header, "OAuth ") || fields["signature_method"] != "PLAINTEXT",
		fields["consumer_key"] != parts[0]:
		return "Invalid API key."
	case fields["token"] != parts[1]:
		return "'Invalid access token: " + fields["token"] + "'"
	case fields["signature"] != "&"+parts[2]:
		return "'Invalid signature. Expected signature base string: &" + parts[2] + "'"
	case time.Since(time.Unix(sent, 0)) > maxAge:
		return "'Expired timestamp: given " + fields["timestamp"] + "'"
	case !s.nonces.use(fields["nonce"]):
		return "'Nonce already used: " + fields["nonce"] + "'"
	}
	return ""
}

// nonces remembers each nonce for at least maxAge.
type nonces struct {
	current, previous map[string]bool
	since             time.Time
}

func (n *nonces) use(nonce string) (fresh bool) {
	if time.Since(n.since) > maxAge {
		n.current, n.previous, n.since = map[string]bool{}, n.current, time.Now()
	}
	fresh = !n.current[nonce] && !n.previous[nonce]
	n.current[nonce] = true
	return fresh
}
