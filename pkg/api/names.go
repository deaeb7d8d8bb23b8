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

// CheckToken returns an error unless s is a valid name for a run, a stage, a backend or a custom event. Each of those
// names becomes one token of a NATS subject.
func CheckToken(s string) error {
	if len(s) > maxToken || !token.MatchString(s) {
		return fmt.Errorf("%.80q must be 1 to %d letters, digits, - or _, with no dots", s, maxToken)
	}
	return nil
}

// CheckName returns an error unless s is a valid name for a target. A valid name is safe at the end of a NATS subject,
// and has no character that is special in a glob or a shell.
func CheckName(s string) error {
	if len(s) > maxName || !name.MatchString(s) {
		return fmt.Errorf("%.80q must be 1 to %d letters, digits or any of - _ : / @ +, with single dots between", s, maxName)
	}
	return nil
}
