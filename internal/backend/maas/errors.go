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

// Error is an answer other than 200. After any other error, nobody knows whether a write took effect.
type Error struct {
	Code int
	// Message is one line, in MAAS's words where they are safe to repeat.
	Message string
	// RetryAfter is set if MAAS asks for the request to be sent again.
	RetryAfter time.Duration

	page bool // the body was a web page or empty, as a proxy's is
}

func (e *Error) Error() string { return fmt.Sprintf("MAAS answered %d: %s", e.Code, e.Message) }

// Refused tells whether MAAS turned down this very request, so that repeating it is of no use.
// It is false when MAAS is down or busy, or does not accept the key.
func (e *Error) Refused() bool {
	switch e.Code {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusConflict:
		return e.RetryAfter == 0
	case http.StatusServiceUnavailable:
		return e.RetryAfter == 0 && !e.page
	}
	return e.BMCUnreachable()
}

func refused(err error) bool {
	e, answered := errors.AsType[*Error](err)
	return answered && e.Refused()
}

// Crashed tells whether MAAS itself met an exception. It answers so to passing troubles and to lasting ones alike.
func (e *Error) Crashed() bool { return e.Code == http.StatusInternalServerError && !e.page }

// BMCUnreachable tells whether no rack controller can power the machine. Part of the write can remain: a machine that
// was to be created is New, and up to MAAS 3.5 one that was to be deployed is Allocated.
func (e *Error) BMCUnreachable() bool {
	return e.RetryAfter == 0 && (strings.Contains(e.Message, "No rack controllers can access the BMC") ||
		e.Crashed() && strings.Contains(e.Message, "Error determining BMC task queue"))
}

// UnknownDomain tells whether a host name was refused because MAAS has no such domain.
func (e *Error) UnknownDomain() bool {
	text := strings.ToLower(e.Message)
	return e.Refused() && (strings.Contains(text, "nonexistant domain") || strings.Contains(text, "nonexistent domain"))
}

func newError(resp *http.Response, body []byte) *Error {
	body = bytes.TrimSpace(body)
	e := &Error{Code: resp.StatusCode, page: len(body) == 0 || body[0] == '<'}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil {
		e.RetryAfter = time.Duration(max(seconds, 1)) * time.Second
	}
	switch {
	case e.Code == http.StatusUnauthorized:
		e.Message = whyUnauthorized(body)
	case e.Code/100 == 3:
		e.Message = fmt.Sprintf("a redirect to %q, which is not followed; check the URL", resp.Header.Get("Location"))
	case e.Code == http.StatusNotFound && (e.page || bytes.HasPrefix(body, []byte("Unknown API endpoint"))):
		e.Message = "there is no such API here; check the URL, which usually ends in :5240/MAAS"
	case e.Code == http.StatusForbidden && e.page:
		e.Message = "the machine is locked, or the API key is not an administrator's"
	case e.page:
		e.Message = http.StatusText(e.Code)
	default:
		e.Message = Excerpt(complaints(body), 400)
	}
	return e
}

// whyUnauthorized never quotes the body, which can hold the token and even the right secret.
func whyUnauthorized(body []byte) string {
	if bytes.Contains(body, []byte("Expired timestamp")) {
		return "the API key was not accepted; this host's clock is more than 5 minutes behind MAAS's"
	}
	return "the API key was not accepted; check it against `maas apikey --username NAME`"
}

// complaints flattens a form's errors, {"field": ["complaint"]}, and leaves any other body as it is.
func complaints(body []byte) string {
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

// Excerpt returns as many of a text's first words as fit into so many bytes, on one line. It never cuts a word, since
// half a secret could no longer be recognised and removed.
func Excerpt(text string, limit int) string {
	var kept []string
	for word := range strings.FieldsSeq(text) {
		if limit -= len(word) + 1; limit < -1 {
			kept = append(kept, "…")
			break
		}
		kept = append(kept, word)
	}
	return strings.Join(kept, " ")
}
