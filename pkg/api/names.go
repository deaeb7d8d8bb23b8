package api

import (
	"fmt"
	"regexp"
)

const (
	maxToken = 64
	maxName  = 253
)

var (
	token = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]*$`)
	name  = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_:/@+-]*(\.[A-Za-z0-9_:/@+-]+)*$`)
)

// CheckToken tells whether s can name a run, a stage, a backend or a custom event, each of which is one token of a subject.
func CheckToken(s string) error {
	if len(s) > maxToken || !token.MatchString(s) {
		return fmt.Errorf("%.80q must be 1 to %d letters, digits, - or _, with no dots", s, maxToken)
	}
	return nil
}

// CheckName tells whether s can name a target. A name that passes is safe at the end of a subject,
// and holds no character that a glob or a shell gives a meaning to.
func CheckName(s string) error {
	if len(s) > maxName || !name.MatchString(s) {
		return fmt.Errorf("%.80q must be 1 to %d letters, digits or any of - _ : / @ +, with single dots between", s, maxName)
	}
	return nil
}
