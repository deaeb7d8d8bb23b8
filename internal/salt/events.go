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

// parseEvent gives an event of no kind for all that is not understood.
func parseEvent(line []byte) Event {
	var raw struct {
		Tag  string
		Data struct {
			ID, Act, JID, Cmd, Tag string
			Data                   json.RawMessage
			Return
		}
	}
	if json.Unmarshal(line, &raw) != nil {
		return Event{}
	}
	data := raw.Data
	event := Event{Minion: data.ID}
	switch {
	case raw.Tag == "salt/minion/"+data.ID+"/start":
		event.Kind = MinionStarted
	case data.Cmd == "_minion_event" && data.Tag == raw.Tag:
		event.Kind, event.Tag, event.Data = MinionSpoke, data.Tag, data.Data
	case raw.Tag == "salt/auth":
		event.Kind = map[string]EventKind{"accept": KeyAccepted, "pend": KeyPending, "denied": KeyDenied}[data.Act]
	case raw.Tag == "salt/key" && (data.Act == "accept" || data.Act == "accepted"):
		event.Kind = KeyAccepted
	case raw.Tag == "salt/key":
		event.Kind = KeyRemoved
	case raw.Tag == "salt/job/"+data.JID+"/ret/"+data.ID:
		event.Kind, event.JID = JobReturned, data.JID
		if data.Value != nil && !bytes.Contains(line, []byte("VALUE_TRIMMED")) {
			event.Return = &data.Return
		}
	}
	return event
}
