package maas

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Error is a response with a status other than 200. If a write fails with any other type of error, the write may or may
// not have taken effect.
type Error struct {
	Code int
	// Message is MAAS's error text, on a single line. If that text could contain a secret or is a web page, Message is our
	// own description instead.
	Message string
	// RetryAfter is set if MAAS asks for the request to be sent again.
	RetryAfter time.Duration

	htmlOrEmpty bool // the body was a web page or empty, which is typical of a proxy's response
}

func (e *Error) Error() string { return fmt.Sprintf("MAAS answered %d: %s", e.Code, e.Message) }

// Refused reports whether MAAS rejected this particular request, so that a retry would not help. It is false when MAAS
// is down, is busy, or does not accept the API key.
func (e *Error) Refused() bool {
	switch e.Code {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusConflict:
		return e.RetryAfter == 0
	case http.StatusServiceUnavailable:
		return e.RetryAfter == 0 && !e.htmlOrEmpty
	}
	return e.BMCUnreachable()
}

func refused(err error) bool {
	e, answered := errors.AsType[*Error](err)
	return answered && e.Refused()
}

// Crashed reports whether the request raised an exception inside MAAS. The cause may be temporary or permanent.
func (e *Error) Crashed() bool { return e.Code == http.StatusInternalServerError && !e.htmlOrEmpty }

// BMCUnreachable reports whether no rack controller can reach the machine's BMC to power it on. The write may still
// have had part of its effect. A create leaves a machine in status New. Up to MAAS 3.5, a deploy leaves the machine
// Allocated.
func (e *Error) BMCUnreachable() bool {
	return e.RetryAfter == 0 && (strings.Contains(e.Message, "No rack controllers can access the BMC") ||
		e.Crashed() && strings.Contains(e.Message, "Error determining BMC task queue"))
}

// UnknownDomain reports whether MAAS refused a host name because the name's domain does not exist in MAAS.
func (e *Error) UnknownDomain() bool {
	text := strings.ToLower(e.Message)
	return e.Refused() && (strings.Contains(text, "nonexistant domain") || strings.Contains(text, "nonexistent domain"))
}

func newError(resp *http.Response, body []byte) *Error {
	body = bytes.TrimSpace(body)
	e := &Error{Code: resp.StatusCode, htmlOrEmpty: len(body) == 0 || body[0] == '<'}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil {
		e.RetryAfter = time.Duration(max(seconds, 1)) * time.Second
	}
	switch {
	case e.Code == http.StatusUnauthorized:
		e.Message = whyUnauthorized(body)
	case e.Code/100 == 3:
		e.Message = fmt.Sprintf("a redirect to %q, which is not followed; check the URL of MAAS", resp.Header.Get("Location"))
	case e.Code == http.StatusNotFound && (e.htmlOrEmpty || bytes.HasPrefix(body, []byte("Unknown API endpoint"))):
		e.Message = "there is no MAAS API at this address; check the URL, which usually ends in :5240/MAAS"
	case e.Code == http.StatusForbidden && e.htmlOrEmpty:
		e.Message = "the machine is locked, or the API key is not an administrator's"
	case e.htmlOrEmpty:
		e.Message = http.StatusText(e.Code)
	default:
		e.Message = Excerpt(flattenFormErrors(body), 400)
	}
	return e
}

// whyUnauthorized explains a 401 response. It never quotes the body, which can contain the token and even the correct
// secret.
func whyUnauthorized(body []byte) string {
	if bytes.Contains(body, []byte("Expired timestamp")) {
		return "the API key was not accepted; this host's clock is more than 5 minutes behind MAAS's"
	}
	return "the API key was not accepted; check it against `maas apikey --username NAME`"
}

// flattenFormErrors turns form errors, {"field": ["message"]}, into plain text. It returns any other body unchanged.
func flattenFormErrors(body []byte) string {
	var fields map[string][]string
	if json.Unmarshal(body, &fields) != nil {
		return string(body)
	}
	var all []string
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		if field != "__all__" {
			all = append(all, field+":")
		}
		all = append(all, fields[field]...)
	}
	return strings.Join(all, " ")
}

// Excerpt returns the first words of text on one line, up to limit bytes, and adds "…" if it leaves words out. It never
// cuts a word in two, because half of a secret could not be recognised and redacted later.
func Excerpt(text string, limit int) string {
	var kept []string
	for word := range strings.FieldsSeq(text) {
		if len(word) > limit {
			kept = append(kept, "…")
			break
		}
		kept = append(kept, word)
		limit -= len(word) + len(" ")
	}
	return strings.Join(kept, " ")
}
