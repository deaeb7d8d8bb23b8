// Package suggest writes the "did you mean" hint for a mistyped word.
package suggest

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxListed is the largest number of valid words that a hint lists.
const maxListed = 24

// Nearest returns a hint to append to an error message: `; did you mean "x"?`, where x is the valid word closest to the
// given word. If no word is close, the hint lists all valid words. If they are too many to list, the hint is empty.
func Nearest(word string, valid []string) string {
	switch best := Closest(word, valid); {
	case best != "":
		return fmt.Sprintf("; did you mean %q?", best)
	case len(valid) > 0 && len(valid) <= maxListed:
		return "; the choices are " + strings.Join(valid, ", ") + "."
	}
	return ""
}

// Closest returns the valid word that is closest to the given word, or "" if none is close.
//
// A valid word is close if it is at most two edits away, or one edit for every three letters of a longer word. It is
// also close if one of the two words starts with the other.
func Closest(word string, valid []string) string {
	word = strings.ToLower(word[:min(len(word), 64)])
	limit := max(min(2, len(word)), len(word)/3)
	best, bestDistance := "", limit+1
	for _, candidate := range valid {
		lower, distance := strings.ToLower(candidate), bestDistance
		if max(len(lower)-len(word), len(word)-len(lower)) <= limit {
			distance = levenshtein.ComputeDistance(word, lower)
		}
		if len(word) > 2 && strings.HasPrefix(lower, word) {
			distance = min(distance, 1)
		} else if len(lower) > 2 && strings.HasPrefix(word, lower) {
			distance = min(distance, limit)
		}
		if distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}
