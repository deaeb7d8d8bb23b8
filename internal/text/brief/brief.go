// Package brief shortens the long lists in messages: "kvm01, kvm02 and 7 more".
package brief

import (
	"errors"
	"fmt"
	"strings"
)

// More stands for n items that are left out.
func More(n int) string { return fmt.Sprintf("and %d more", n) }

// List returns at most limit items. If it leaves any out, a further item says how many.
func List(items []string, limit int) []string {
	if len(items) <= limit {
		return items
	}
	return append(items[:limit:limit], More(len(items)-limit))
}

// Join puts commas between at most limit names, and says how many it leaves out.
func Join(names []string, limit int) string {
	return JoinSample(names[:min(len(names), limit)], len(names))
}

// JoinSample is Join for a caller that has only the first few of total names.
func JoinSample(sample []string, total int) string {
	if total <= len(sample) {
		return strings.Join(sample, ", ")
	}
	return strings.Join(sample, ", ") + " " + More(total-len(sample))
}

// Errors joins at most limit errors. If it leaves any out, a last line says how many.
func Errors(errs []error, limit int) error {
	if len(errs) > limit {
		errs = append(errs[:limit:limit], errors.New(More(len(errs)-limit)))
	}
	return errors.Join(errs...)
}
