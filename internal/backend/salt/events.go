package salt

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// EventKind says what happened to a minion.
type EventKind int

// The kinds of event that Client.Events reports.
const (
	KeyAccepted   EventKind = iota + 1 // the minion's key was accepted, or the minion signed in with an accepted key
	KeyPending                         // the minion tried to sign in with a key that is not accepted yet
	KeyDenied                          // the minion tried to sign in with a different key than the master has for it
	KeyRemoved                         // one of the minion's keys was deleted or rejected
	MinionStarted                      // the minion connected to the master
	JobReturned                        // the minion returned the result of a job
	CustomEvent                        // the minion sent its own event, for example with event.send
)

// Event is an event about one minion, from the master's event bus.
type Event struct {
	Kind   EventKind
	Minion string
	// JID and Return are set for JobReturned. Return is nil if the master truncated the result; read the result from
	// the job cache in that case.
	JID    string
	Return *Return
	// Tag and Data are set for CustomEvent, and the minion chooses both. The minion cannot forge the Minion field, because
	// the master sets that field.
	Tag  string
	Data json.RawMessage
}

var errStalled = errors.New("the stream has stalled: salt-api sent no data before the timeout")

// Events reads the master's event stream and calls handle for each event, until ctx ends or the stream breaks. It
// always returns an error.
//
// Events calls opened once the stream is open. Salt does not replay earlier events, so the caller should then query the
// master for anything that it missed. Neither callback may block.
//
// Salt sends no heartbeat, so Events treats the stream as broken after three times Config.Timeout without data. Every
// request to salt-api causes an event. To keep the stream open, the caller must make a request at least once per
// Timeout.
func (c *Client) Events(ctx context.Context, opened func(), handle func(Event)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(c.cfg.Timeout, func() { cancel(errStalled) })
	defer watchdog.Stop()
	body, err := c.sendWithToken(ctx, http.MethodGet, "/events", nil)
	if err != nil {
		return fmt.Errorf("open Salt's event stream: %w", err)
	}
	defer body.Close()
	opened()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxResponseBytes)
	idleTimeout := 3 * c.cfg.Timeout
	watchdog.Reset(idleTimeout)
	for lines.Scan() {
		if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:")); ok {
			if event := parseEvent(data); event.Kind != 0 && event.Minion != "" {
				handle(event)
			}
		}
		watchdog.Reset(idleTimeout)
	}
	return fmt.Errorf("read Salt's event stream: %w", cmp.Or(lines.Err(), io.EOF))
}

// fields is a decoded JSON object. A struct would be unsafe here, because encoding/json matches struct fields
// case-insensitively. A minion could then add a forged "ID" key to an event, and override the "id" that the master has
// verified.
type fields map[string]json.RawMessage

// text returns the string under key, or "" if the value is missing or is not a string.
func (f fields) text(key string) (text string) {
	_ = json.Unmarshal(f[key], &text)
	return text
}

// parseEvent parses the JSON of one event. The Kind is zero if the event is malformed or not of a known kind.
func parseEvent(line []byte) Event {
	var envelope, data fields
	if json.Unmarshal(line, &envelope) != nil || json.Unmarshal(envelope["data"], &data) != nil {
		return Event{}
	}
	tag, act, jid := envelope.text("tag"), data.text("act"), data.text("jid")
	event := Event{Minion: data.text("id")}
	switch {
	case tag == "salt/minion/"+event.Minion+"/start":
		event.Kind = MinionStarted
	case data.text("cmd") == "_minion_event" && data.text("tag") == tag:
		event.Kind, event.Tag, event.Data = CustomEvent, tag, data["data"]
	case tag == "salt/auth":
		event.Kind = map[string]EventKind{"accept": KeyAccepted, "pend": KeyPending, "denied": KeyDenied}[act]
	case tag == "salt/key" && (act == "accept" || act == "accepted"):
		event.Kind = KeyAccepted
	case tag == "salt/key":
		event.Kind = KeyRemoved
	case tag == "salt/job/"+jid+"/ret/"+event.Minion:
		event.Kind, event.JID = JobReturned, jid
		answer := Return{Value: data["return"]}
		validCode := data["retcode"] == nil || json.Unmarshal(data["retcode"], &answer.Code) == nil
		if answer.Value != nil && validCode && !bytes.Contains(line, []byte(trimmedMarker)) {
			event.Return = &answer
		}
	}
	return event
}
