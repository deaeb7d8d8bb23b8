package api

import (
	"fmt"
	"strings"
)

// Error is a refusal. On the bus it is the body {"error": {"code", "message"}}, since `nats request` hides headers.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Error codes. The codes are stable; the messages are not.
const (
	CodeBadRequest  = "bad_request" // the body cannot be read, or asks for what cannot be
	CodeBadPlan     = "bad_plan"    // the message gives the line and the cause
	CodeNotFound    = "not_found"   // there is no such run, stage or node
	CodeConflict    = "conflict"    // the id is taken, or the run is in no state for this
	CodeStoreFull   = "store_full"  // a new run would leave too little room for those under way
	CodeBackend     = "backend"     // a backend could not be asked for a source's targets
	CodeNotAllowed  = "not_allowed" // the NATS user's rights, or a service's allow settings, rule it out
	CodeUnavailable = "unavailable" // asking again may help

	CodeStoreDamaged = "store_damaged" // the store has lost messages, and nothing runs until it is repaired
)

// maxErrorBytes keeps a refusal within a message, however much of the request it quotes.
const maxErrorBytes = 8 << 10

// Errorf returns an Error with a formatted message, cut to 8 KiB.
func Errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: Clip(fmt.Sprintf(format, args...), maxErrorBytes)}
}

// Clip cuts a text that is longer than most bytes, and marks the cut with an ellipsis.
func Clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

func (e *Error) Error() string { return e.Message }

// Is compares codes, so errors.Is(err, &api.Error{Code: api.CodeNotFound}) holds whatever the message.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}
