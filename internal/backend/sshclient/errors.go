package sshclient

import (
	"errors"
	"fmt"
)

// These errors match, with errors.Is, the failures that connecting again will not usually cure. Any other error from
// Dial means that the host could not be reached.
var (
	// ErrConfig is a configuration that is wrong, or that muster cannot honour.
	ErrConfig = errors.New("bad SSH configuration")
	// ErrDenied is a host that accepts none of the keys for the user.
	ErrDenied = errors.New("login denied")
	// ErrUnknownHost is a host for which no key is known. ErrWrongHostKey is a host that shows another key than is known.
	ErrUnknownHost  = errors.New("unknown host")
	ErrWrongHostKey = errors.New("wrong host key")
)

// kindError has a message of its own, and matches one of the errors above.
type kindError struct {
	kind    error
	message string
}

func (e kindError) Error() string { return e.message }

func (e kindError) Unwrap() error { return e.kind }

func failure(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Sprintf(format, args...)}
}
