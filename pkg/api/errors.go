package api

import (
	"fmt"
	"strings"
)

// Error says why a request failed. On the bus it is sent in the body, as {"error": {"code", "message"}}, because `nats
// request` does not show headers.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Token is set for CodeUnconfirmed. It stands for the work that Message describes.
	Token string `json:"token,omitempty"`
}

// Error codes. Programs can rely on the codes, but the wording of messages may change.
const (
	CodeBadRequest  = "bad_request" // the body cannot be decoded, or has an invalid value
	CodeBadPlan     = "bad_plan"    // the plan is invalid; the message gives the line and the cause
	CodeNotFound    = "not_found"   // there is no such run, stage or node
	CodeConflict    = "conflict"    // the id is taken, or the run's state does not allow the request
	CodeStoreFull   = "store_full"  // a new run would leave too little space for the unfinished runs
	CodeBackend     = "backend"     // a backend could not be asked for a source's targets
	CodeNotAllowed  = "not_allowed" // the NATS user's permissions, or a service's allow lists, forbid the request
	CodeUnconfirmed = "unconfirmed" // the request has `confirm`, and the run would destroy what the message lists
	CodeUnavailable = "unavailable" // the failure may be temporary, so retry the request

	CodeStoreDamaged = "store_damaged" // the store has lost messages, and nothing runs until it is repaired
)

// maxErrorBytes keeps an Error small enough for a NATS message, even if it quotes a large request.
const maxErrorBytes = 8 << 10

// Errorf returns an Error with a formatted message, cut to 8 KiB.
func Errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: Clip(fmt.Sprintf(format, args...), maxErrorBytes)}
}

// Clip cuts a text to limit bytes. If it removes anything, it appends an ellipsis.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

func (e *Error) Error() string { return e.Message }

// Is compares only the codes, so errors.Is(err, &api.Error{Code: api.CodeNotFound}) matches any message.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}
