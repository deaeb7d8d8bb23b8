// Package brief shortens the long lists in messages: "kvm01, kvm02 and 7 more".
package brief

import (
	"errors"
	"fmt"
	"strings"
)

// More returns the phrase that replaces n omitted items: "and 7 more".
func More(n int) string { return fmt.Sprintf("and %d more", n) }

// List returns the first limit items. If there are more, it adds one item such as "and 7 more".
func List(items []string, limit int) []string {
	if len(items) <= limit {
		return items
	}
	return append(items[:limit:limit], More(len(items)-limit))
}

// Join joins the first limit names with commas. If there are more, it ends with a phrase such as "and 7 more".
func Join(names []string, limit int) string {
	return JoinSample(names[:min(len(names), limit)], len(names))
}

// JoinSample is like Join, for a caller that has only the first few names and the total number.
func JoinSample(sample []string, total int) string {
	if total <= len(sample) {
		return strings.Join(sample, ", ")
	}
	return strings.Join(sample, ", ") + " " + More(total-len(sample))
}

// Errors joins the first limit errors. If there are more, it adds a last line such as "and 7 more".
func Errors(errs []error, limit int) error {
	if len(errs) > limit {
		errs = append(errs[:limit:limit], errors.New(More(len(errs)-limit)))
	}
	return errors.Join(errs...)
}
