package saltsim

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
)

type object = map[string]any

// lowstate holds the fields of a salt-api command that the simulator supports.
type lowstate struct {
	Client     string `json:"client"`
	Function   string `json:"fun"`
	Target     any    `json:"tgt"`
	TargetType string `json:"tgt_type"`
	JID        string `json:"jid"`
	Match      string `json:"match"`
	Args       []any  `json:"arg"`
	Kwargs     object `json:"kwarg"`
}

func (low lowstate) appliesStates() bool {
	return low.Function == "state.sls" || low.Function == "state.highstate"
}

func (low lowstate) isTest() bool { return low.Kwargs["test"] == true }

// states returns the SLS names of a job that applies states.
func (low lowstate) states() []string {
	names := texts(low.Kwargs["mods"])
	if names == nil {
		names = []string{TopState}
	}
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(texts(low.Kwargs["exclude"]), name) })
}

// received returns the arguments in the form in which a minion gets them.
func (low lowstate) received() []any {
	args := append([]any{}, low.Args...)
	if len(low.Kwargs) == 0 {
		return args
	}
	kwargs := maps.Clone(low.Kwargs)
	kwargs["__kwarg__"] = true
	return append(args, kwargs)
}

// texts returns the items of a decoded JSON list as texts, and nil for any other value.
func texts(value any) (items []string) {
	list, _ := value.([]any)
	for _, item := range list {
		items = append(items, fmt.Sprint(item))
	}
	return items
}

// stream is one client's connection to /events.
type stream struct {
	queued []byte
	wake   chan struct{}
	end    context.CancelFunc
}

func (s *Master) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /login", s.serveLogin)
	mux.HandleFunc("POST /{$}", s.serveCommands)
	mux.HandleFunc("GET /events", s.serveEvents)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var known bool
		s.locked(func() {
			s.counts.Requests++
			known = s.tokens[r.Header.Get("X-Auth-Token")]
		})
		if !known && r.URL.Path != "/login" {
			http.Error(w, "No permission", http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (s *Master) serveLogin(w http.ResponseWriter, r *http.Request) {
	var given struct{ Username, Password, EAuth string }
	err := json.NewDecoder(r.Body).Decode(&given)
	if err != nil || given.Username != s.Username || given.Password != s.Password || given.EAuth != s.EAuth {
		http.Error(w, "Could not authenticate using provided credentials", http.StatusUnauthorized)
		return
	}
	token := rand.Text()
	s.locked(func() {
		s.counts.Logins++
		s.tokens[token] = true
	})
	body, _ := json.Marshal(object{"return": []object{{"token": token, "user": s.Username, "eauth": s.EAuth}}})
	reply(w, body)
}

func (s *Master) serveCommands(w http.ResponseWriter, r *http.Request) {
	var commands []lowstate
	if err := json.NewDecoder(r.Body).Decode(&commands); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	body, err := s.runAll(commands)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	reply(w, body)
}

func (s *Master) runAll(commands []lowstate) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	results := make([]any, len(commands))
	for i, low := range commands {
		switch {
		case low.Client == "local" && (low.TargetType == "list" || low.TargetType == "compound"):
			results[i] = s.ask(low)
		case low.Client == "local_async" && low.TargetType == "list":
			results[i] = s.publish(low)
		case low.Client == "runner" && low.Function == "jobs.list_job":
			results[i] = s.listJob(low.JID)
		case low.Client == "wheel":
			s.fire("salt/wheel/0/new", object{"fun": "wheel." + low.Function})
			value, ok := s.wheel(low)
			results[i] = object{"data": object{"success": ok, "return": value}}
		default:
			return nil, fmt.Errorf("the simulator does not support %s with client %q and tgt_type %q",
				low.Function, low.Client, low.TargetType)
		}
	}
	return json.Marshal(object{"return": results})
}

func reply(w http.ResponseWriter, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // an error only means that the client has disconnected
}

func (s *Master) serveEvents(w http.ResponseWriter, r *http.Request) {
	ctx, end := context.WithCancel(r.Context())
	defer end()
	st := &stream{queued: []byte("retry: 400\n"), wake: make(chan struct{}, 1), end: end}
	s.locked(func() { s.streams[st] = true })
	defer s.locked(func() { delete(s.streams, st) })
	w.Header().Set("Content-Type", "text/event-stream")
	for {
		var text []byte
		s.locked(func() { text, st.queued = st.queued, nil })
		if _, err := w.Write(text); err != nil || http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-st.wake:
		case <-ctx.Done():
			return
		}
	}
}

// fire sends an event to every open event stream. The caller must hold s.mu.
func (s *Master) fire(tag string, data object) {
	event, _ := json.Marshal(object{"tag": tag, "data": data}) // the data is always JSON-encodable
	for st := range s.streams {
		st.queued = fmt.Appendf(st.queued, "tag: %s\ndata: %s\n\n", tag, event)
		select {
		case st.wake <- struct{}{}:
		default:
		}
	}
}
