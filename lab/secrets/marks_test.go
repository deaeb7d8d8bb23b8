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

// specialChars ends each generated secret, so that each kind of escaping gives different text.
const specialChars = `<&'">`

// marks holds the test's secrets. Each key names the place, such as a setting or a plan's parameter, where muster is
// given that secret. It is safe for concurrent use.
type marks struct {
	mu      sync.Mutex
	byPlace map[string]string
}

// at generates, records and returns a secret. place names where muster will be given the secret.
func (m *marks) at(place string) string { return m.given(place, "Zq7"+place+"0"+specialChars) }

// given records a secret that was generated elsewhere, and returns it.
func (m *marks) given(place, secret string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.byPlace[place] = secret
	return secret
}

var base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{12,}`)

// in returns the secrets that appear in text, by place. It does not rely on muster's own list of escapings. Instead it
// searches for each secret's letters and digits, which escaping leaves unchanged. It also decodes and searches anything
// in text that could be base64.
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
		return !strings.Contains(all.String(), strings.TrimSuffix(secret, specialChars))
	})
	return found
}

// echoer remembers the secrets that a backend has received, so that the backend can repeat them in its responses.
type echoer struct {
	marks *marks

	mu              sync.Mutex
	heard, repeated map[string]string
}

func newEchoer(m *marks) *echoer {
	return &echoer{marks: m, heard: map[string]string{}, repeated: map[string]string{}}
}

func (g *echoer) hear(text string) {
	found := g.marks.in(text)
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.Copy(g.heard, found)
}

// repeat returns a line that contains each secret. A secret that ends in specialChars also appears HTML-escaped,
// URL-escaped and in base64.
func (g *echoer) repeat(secrets map[string]string) string {
	words := []string{"echo"}
	for _, secret := range slices.Sorted(maps.Values(secrets)) {
		words = append(words, secret)
		if strings.HasSuffix(secret, specialChars) {
			words = append(words,
				html.EscapeString(secret), url.QueryEscape(secret), base64.StdEncoding.EncodeToString([]byte(secret)))
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.Copy(g.repeated, secrets)
	return strings.Join(words, " ")
}

func (g *echoer) repeatAll() string {
	g.mu.Lock()
	heard := maps.Clone(g.heard)
	g.mu.Unlock()
	return g.repeat(heard)
}

// places returns the places whose secrets the backend has received and repeated.
func (g *echoer) places() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.repeated))
}
