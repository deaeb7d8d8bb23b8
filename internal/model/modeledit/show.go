package modeledit

import (
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/muster-fleet/muster/internal/model/python"
)

// The formula's changes quote values, and reports are kept. So a value is masked if it, or its key, may be a secret's.

const mask = "***"

var (
	secretKey = regexp.MustCompile(`(?i)pass|pw(d|$)|secret|token|credential|psk|key(s|ring)?($|[_.-])|(private|cookie|k_g)$`)
	// secretText matches a private key, and a URL with a password.
	secretText = regexp.MustCompile(`PRIVATE KEY-----|://[^\s/:@]*:[^\s/@]+@`)
)

// masked returns a value without its secrets.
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

// entry writes the formula's `key: "value"`.
func entry(key string, value any) string {
	switch v := masked(key, value).(type) {
	case nil, bool, float64:
		value = python.Str(v)
	case map[string]any, []any:
		text, _ := json.Marshal(v) // at worst it is left out
		value = string(text)
	default:
		value = v
	}
	return fmt.Sprintf(`%s: "%v"`, key, value)
}
