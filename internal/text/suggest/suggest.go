// Package suggest finds what a mistyped word was meant to be.
package suggest

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// mostListed is how many valid words are worth reading through.
const mostListed = 24

// Nearest returns `; did you mean "x"?` for the valid word that is nearest. If none is near it lists them, unless they
// are many. Near is within two slips, or one for every three letters; so is a word that the other starts with.
func Nearest(word string, valid []string) string {
	word = strings.ToLower(word[:min(len(word), 64)])
	limit := max(min(2, len(word)), len(word)/3)
	best, least := "", limit+1
	for _, candidate := range valid {
		lower, distance := strings.ToLower(candidate), least
		if max(len(lower)-len(word), len(word)-len(lower)) <= limit {
			distance = levenshtein.ComputeDistance(word, lower)
		}
		if len(word) > 2 && strings.HasPrefix(lower, word) {
			distance = min(distance, 1)
		} else if len(lower) > 2 && strings.HasPrefix(word, lower) {
			distance = min(distance, limit)
		}
		if distance < least {
			best, least = candidate, distance
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("; did you mean %q?", best)
	case len(valid) > 0 && len(valid) <= mostListed:
		return "; the choices are " + strings.Join(valid, ", ") + "."
	}
	return ""
}
