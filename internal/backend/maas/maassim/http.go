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

type response struct {
	code       int
	kind, body string
	retryAfter string
}

func ok(value any) response {
	body, _ := json.Marshal(value) // callers pass only values that can be marshalled
	return response{code: http.StatusOK, kind: "application/json", body: string(body)}
}

func text(code int, format string, args ...any) response {
	return response{code: code, kind: "text/plain", body: fmt.Sprintf(format, args...)}
}

func htmlPage(code int) response {
	return response{code: code, kind: "text/html", body: "<html><body>" + http.StatusText(code) + "</body></html>"}
}

// formErrors holds the validation errors of a form, by field.
type formErrors map[string][]string

func (c formErrors) add(field, format string, args ...any) {
	c[field] = append(c[field], fmt.Sprintf(format, args...))
}

func (c formErrors) response() response {
	a := ok(c)
	a.code = http.StatusBadRequest
	return a
}

func unrecognised(r *http.Request) response {
	return text(http.StatusBadRequest, "Unrecognised signature: method=%s op=%s", r.Method, cmp.Or(r.Form.Get("op"), "None"))
}

// ServeHTTP serves the MAAS API. It lets a test put its own server in front of the simulator.
func (s *MAAS) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.routes.ServeHTTP(w, r) }

func (s *MAAS) route() {
	s.routes = http.NewServeMux()
	const (
		disk        = "nodes/{id}/blockdevices/{part}/"
		partition   = disk + "partition/{partition}"
		volumeGroup = "nodes/{id}/volume-group/{part}/{$}"
	)
	unknown := func(r *http.Request) response {
		return text(http.StatusNotFound, "Unknown API endpoint: %s.", r.URL.Path)
	}
	for pattern, handle := range map[string]func(*http.Request) response{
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
		"DELETE nodes/{id}/interfaces/{part}/{$}": s.withMachine(s.operateInterface),
		"POST nodes/{id}/interfaces/{$}":          s.withMachine(s.createInterface),
		"GET fabrics/{fabric}/vlans/{$}":          s.listVLANs,

		"POST " + disk + "{$}":            s.operateBlockDevice,
		"DELETE " + disk + "{$}":          s.writeStorage("delete block device", onDevice((*machine).deleteDevice)),
		"POST " + disk + "partitions/{$}": s.writeStorage("create partition", onDevice((*machine).createPartition)),
		"POST " + partition:               s.writeStorage("change partition", onDevice((*machine).formatOrMount)),
		"DELETE " + partition:             s.writeStorage("delete partition", onDevice((*machine).deleteDevice)),

		"GET nodes/{id}/raids/{$}":          s.withMachine(listGroups(true)),
		"POST nodes/{id}/raids/{$}":         s.writeStorage("create RAID", (*machine).createRAID),
		"DELETE nodes/{id}/raid/{part}/{$}": s.writeStorage("delete RAID", onGroup((*machine).deleteGroup)),
		"GET nodes/{id}/volume-groups/{$}":  s.withMachine(listGroups(false)),
		"POST nodes/{id}/volume-groups/{$}": s.writeStorage("create volume group", (*machine).createVolumeGroup),
		"POST " + volumeGroup:               s.writeStorage("change volume group", onGroup((*machine).operateVolumeGroup)),
		"DELETE " + volumeGroup:             s.writeStorage("delete volume group", onGroup((*machine).deleteGroup)),

		// MAAS answers 404 if the trailing slash is missing. Without these routes, ServeMux would redirect instead.
		"GET machines":       unknown,
		"POST machines/{id}": unknown,
	} {
		method, path, _ := strings.Cut(pattern, " ")
		s.routes.Handle(method+" "+root+path, s.serve(handle))
	}
	s.routes.Handle("/", s.serve(unknown))
}

func (s *MAAS) serve(handle func(*http.Request) response) http.HandlerFunc {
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
		_, _ = io.WriteString(w, a.body) // fails only if the client has disconnected
	}
}

func (s *MAAS) handleLocked(r *http.Request, handle func(*http.Request) response) (response, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.load
	a := s.handleIfAuthorized(r, handle)
	return a, s.load.costSince(before)
}

func (s *MAAS) handleIfAuthorized(r *http.Request, handle func(*http.Request) response) response {
	header := r.Header.Get("Authorization")
	switch {
	case s.down:
		return htmlPage(http.StatusBadGateway)
	case header == "" && r.URL.Path == root+"machines/":
		return unrecognised(r)
	case header == "":
		return text(http.StatusUnauthorized, "Forbidden")
	}
	if problem := s.authenticate(header); problem != "" {
		return text(http.StatusUnauthorized, "Authorization Error: %s", problem)
	}
	return handle(r)
}

func (s *MAAS) withMachine(handle func(*http.Request, *machine) response) func(*http.Request) response {
	return func(r *http.Request) response {
		if m := s.byID[r.PathValue("id")]; m != nil {
			return handle(r, m)
		}
		return text(http.StatusNotFound, "No Machine matches the given query.")
	}
}

// maxAge is the age, in real time, at which a request's OAuth timestamp is rejected.
const maxAge = 5 * time.Minute

var oauthField = regexp.MustCompile(`oauth_(\w+)="([^"]*)"`)

// authenticate returns what is wrong with an Authorization header, or "" if it is valid. Like the real MAAS, it quotes
// the correct secret when it is given a wrong secret.
func (s *MAAS) authenticate(header string) (problem string) {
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
