package api

import "fmt"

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

// Errorf returns an Error with a formatted message.
func Errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// Is compares codes, so errors.Is(err, &api.Error{Code: api.CodeNotFound}) holds whatever the message.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}
