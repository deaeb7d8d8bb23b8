package modeledit

import (
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/muster-fleet/muster/internal/model/python"
)

// An edit's report quotes the values that it changed, as salt-formula-reclass does. muster stores those reports, so it
// masks a value if the value or its key looks like a secret.

const mask = "***"

var (
	secretKey = regexp.MustCompile(`(?i)pass|pw(d|$)|secret|token|credential|psk|key(s|ring)?($|[_.-])|(private|cookie|k_g)$`)
	// secretText matches a private key, or a URL that contains a password.
	secretText = regexp.MustCompile(`PRIVATE KEY-----|://[^\s/:@]*:[^\s/@]+@`)
)

// masked returns a copy of value in which everything that looks like a secret is replaced by mask, at any depth.
func masked(key string, value any) any {
	if secretKey.MatchString(key) {
		return mask
	}
	switch value := value.(type) {
	case string:
		if secretText.MatchString(value) {
			return mask
		}
	case map[string]any:
		clean := make(map[string]any, len(value))
		for key, v := range value {
			clean[key] = masked(key, v)
		}
		return clean
	case []any:
		clean := make([]any, len(value))
		for i, v := range value {
			clean[i] = masked("", v)
		}
		return clean
	}
	return value
}

// formatEntry formats a parameter as the formula does, as `key: "value"`, with secrets masked.
func formatEntry(key string, value any) string {
	switch v := masked(key, value).(type) {
	case nil, bool, float64:
		value = python.Str(v)
	case map[string]any, []any:
		text, _ := json.Marshal(v) // on an error the message shows an empty value
		value = string(text)
	default:
		value = v
	}
	return fmt.Sprintf(`%s: "%v"`, key, value)
}
