// Package suggest finds what a mistyped word was meant to be.
package suggest

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns `; did you mean "x"?` for the valid word that is nearest, or nothing if there is no valid word.
// A word that the mistyped one abbreviates counts as near.
func Nearest(word string, valid []string) string {
	word = strings.ToLower(word[:min(len(word), 64)])
	best, least := "", 0
	for _, candidate := range valid {
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(word, lower)
		if len(word) > 2 && strings.HasPrefix(lower, word) {
			distance = min(distance, 1)
		}
		if best == "" || distance < least {
			best, least = candidate, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}
