package secrets_test

import (
	"encoding/base64"
	"html"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// awkward ends each mark, so that no two ways of escaping it give the same text.
const awkward = `<&'">`

// marks are the secrets of the test, by the place in which each is given. It is safe for concurrent use.
type marks struct {
	mu      sync.Mutex
	byPlace map[string]string
}

// at makes up the secret for a place.
func (m *marks) at(place string) string { return m.given(place, "Zq7"+place+"0"+awkward) }

// given notes a secret that something else has made up.
func (m *marks) given(place, secret string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.byPlace[place] = secret
	return secret
}

var base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{12,}`)

// in returns the marks that a text holds, by place. It owes nothing to muster's idea of escaping: it looks for their
// letters and digits alone, which escaping leaves as they are, in the text and in all that could be base64 in it.
func (m *marks) in(text string) map[string]string {
	var all strings.Builder
	all.WriteString(text)
	for _, run := range base64Run.FindAllString(strings.NewReplacer("%2B", "+", "%2F", "/").Replace(text), -1) {
		for skipped := range 4 {
			decoded, _ := base64.RawStdEncoding.DecodeString(run[skipped:])
			all.Write(decoded)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	found := maps.Clone(m.byPlace)
	maps.DeleteFunc(found, func(_, secret string) bool {
		return !strings.Contains(all.String(), strings.TrimSuffix(secret, awkward))
	})
	return found
}

// gossip is the memory of a backend that repeats the secrets which it has been sent.
type gossip struct {
	marks *marks

	mu              sync.Mutex
	heard, repeated map[string]string
}

func newGossip(m *marks) *gossip {
	return &gossip{marks: m, heard: map[string]string{}, repeated: map[string]string{}}
}

func (g *gossip) hear(text string) {
	found := g.marks.in(text)
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.Copy(g.heard, found)
}

// repeat returns one line with each secret as it is and, if it is awkward, also in markup, in a URL and in base64.
func (g *gossip) repeat(secrets map[string]string) string {
	words := []string{"echo"}
	for _, secret := range slices.Sorted(maps.Values(secrets)) {
		if words = append(words, secret); strings.HasSuffix(secret, awkward) {
			words = append(words,
				html.EscapeString(secret), url.QueryEscape(secret), base64.StdEncoding.EncodeToString([]byte(secret)))
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.Copy(g.repeated, secrets)
	return strings.Join(words, " ")
}

func (g *gossip) repeatAll() string {
	g.mu.Lock()
	heard := maps.Clone(g.heard)
	g.mu.Unlock()
	return g.repeat(heard)
}

// places returns those whose secrets the backend has both received and repeated.
func (g *gossip) places() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.repeated))
}
