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

// The kinds of event that Events passes on.
const (
	KeyAccepted   EventKind = iota + 1 // its key was accepted, or it signed in with one that was
	KeyPending                         // it tried to sign in with a key that awaits acceptance
	KeyDenied                          // it tried to sign in with a second key
	KeyRemoved                         // someone deleted or rejected a key of its
	MinionStarted                      // it has connected
	JobReturned                        // it has answered a job
	MinionSpoke                        // it has sent an event of its own, as event.send does
)

// Event is something that the master saw of one minion.
type Event struct {
	Kind   EventKind
	Minion string
	// JID is the job that returned. Return is nil if the master cut the answer short; the job cache has all of it.
	JID    string
	Return *Return
	// Tag and Data are what the minion said. They have no bearing on Minion, which the master adds.
	Tag  string
	Data json.RawMessage
}

var errStalled = errors.New("it has stalled")

// Events follows the master's event bus until ctx ends or the stream breaks, and always returns an error.
// Salt replays nothing, so opened is the moment to catch up on what was missed. Neither function may block.
//
// Salt sends no heartbeat, but every request causes an event. The caller must make one at least once in each span of
// Patience, since a stream that is silent for three is taken for broken.
func (c *Client) Events(ctx context.Context, opened func(), each func(Event)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(c.cfg.Patience, func() { cancel(errStalled) })
	defer watchdog.Stop()
	body, err := c.authorized(ctx, http.MethodGet, "/events", nil)
	if err != nil {
		return fmt.Errorf("open Salt's event stream: %w", err)
	}
	defer body.Close()
	opened()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxAnswer)
	for watchdog.Reset(3 * c.cfg.Patience); lines.Scan(); watchdog.Reset(3 * c.cfg.Patience) {
		if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:")); ok {
			if event := parseEvent(data); event.Kind != 0 && event.Minion != "" {
				each(event)
			}
		}
	}
	return fmt.Errorf("read Salt's event stream: %w", cmp.Or(lines.Err(), io.EOF))
}

// fields is a JSON object. Unlike a struct it matches keys exactly: a minion chooses the other keys of what it sends,
// and its "ID" must not pass for the "id" that the master checked.
type fields map[string]json.RawMessage

// text is empty for a value that is no text.
func (f fields) text(key string) (text string) {
	_ = json.Unmarshal(f[key], &text)
	return text
}

// parseEvent gives an event of no kind for all that is not understood.
func parseEvent(line []byte) Event {
	var whole, data fields
	if json.Unmarshal(line, &whole) != nil || json.Unmarshal(whole["data"], &data) != nil {
		return Event{}
	}
	tag, act, jid := whole.text("tag"), data.text("act"), data.text("jid")
	event := Event{Minion: data.text("id")}
	switch {
	case tag == "salt/minion/"+event.Minion+"/start":
		event.Kind = MinionStarted
	case data.text("cmd") == "_minion_event" && data.text("tag") == tag:
		event.Kind, event.Tag, event.Data = MinionSpoke, tag, data["data"]
	case tag == "salt/auth":
		event.Kind = map[string]EventKind{"accept": KeyAccepted, "pend": KeyPending, "denied": KeyDenied}[act]
	case tag == "salt/key" && (act == "accept" || act == "accepted"):
		event.Kind = KeyAccepted
	case tag == "salt/key":
		event.Kind = KeyRemoved
	case tag == "salt/job/"+jid+"/ret/"+event.Minion:
		event.Kind, event.JID = JobReturned, jid
		answer := Return{Value: data["return"]}
		soundCode := data["retcode"] == nil || json.Unmarshal(data["retcode"], &answer.Code) == nil
		if answer.Value != nil && soundCode && !bytes.Contains(line, []byte("VALUE_TRIMMED")) {
			event.Return = &answer
		}
	}
	return event
}
