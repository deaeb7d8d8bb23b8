package salt_test

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
)

const everyKind = `retry: 400
tag: salt/auth
data: {"tag": "salt/auth", "data": {"id": "a", "act": "pend"}}

data: {"tag": "salt/key", "data": {"id": "a", "act": "accepted"}}
data: {"tag": "salt/minion/a/start", "data": {"id": "a"}}
data: {"tag": "salt/job/1/new", "data": {"jid": "1"}}
data: {"tag": "custom", "data": [
data: {"tag": "salt/job/1/ret/a", "data": {"id": "a", "jid": "1", "return": false, "retcode": 2}}
data: {"tag": "salt/job/2/ret/a", "data": {"id": "a", "jid": "2", "return": "VALUE_TRIMMED"}}
data: {"tag": "salt/key", "data": {"id": "a", "act": "delete"}}
data: {"tag": "x", "data": {"id": "a", "cmd": "_minion_event", "tag": "x", "data": {"id": "b"}}}
data: {"tag": "x", "data": {"id": "b", "data": {}}}
data: {"tag": "salt/auth", "data": {"id": "a", "cmd": "_minion_event", "tag": "salt/auth", "act": "accept"}}
`

func TestEvents(t *testing.T) {
	c := serve(t, answer(everyKind))
	var events []salt.Event
	err := c.Events(t.Context(), func() {}, func(e salt.Event) { events = append(events, e) })
	require.ErrorIs(t, err, io.EOF)
	assert.Equal(t, []salt.Event{
		{Kind: salt.KeyPending, Minion: "a"},
		{Kind: salt.KeyAccepted, Minion: "a"},
		{Kind: salt.MinionStarted, Minion: "a"},
		{Kind: salt.JobReturned, Minion: "a", JID: "1", Return: &salt.Return{Value: []byte("false"), Code: 2}},
		{Kind: salt.JobReturned, Minion: "a", JID: "2"},
		{Kind: salt.KeyRemoved, Minion: "a"},
		{Kind: salt.CustomEvent, Minion: "a", Tag: "x", Data: []byte(`{"id": "b"}`)},
		{Kind: salt.CustomEvent, Minion: "a", Tag: "salt/auth"},
	}, events)
}

// trickle is a fake salt-api that needs no socket. Each read of its event stream returns at most size bytes.
type trickle struct {
	stream io.Reader
	size   int
}

func (s trickle) Read(into []byte) (int, error) { return s.stream.Read(into[:min(len(into), s.size)]) }

func (s trickle) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path == "/events" {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(s)}, nil
	}
	w := httptest.NewRecorder()
	answer("")(w, r)
	return w.Result(), nil
}

func eventsIn(t *testing.T, stream string, size int) []salt.Event {
	c := connect(t, salt.Config{
		URL: "http://127.0.0.1", Username: "muster", Password: "hunter2",
		HTTPClient: &http.Client{Transport: trickle{strings.NewReader(stream), size}},
	})
	events := []salt.Event{}
	fuzztest.Quickly(t, func() {
		require.ErrorIs(t, c.Events(t.Context(), func() {}, func(e salt.Event) { events = append(events, e) }), io.EOF)
	})
	return events
}

// textAt returns the string at path in a line of JSON. It decodes as Python does: keys are case-sensitive, and if a key is
// repeated, its last value wins.
func textAt(line string, path ...string) (text string) {
	value := json.RawMessage(line)
	for _, key := range path {
		var object map[string]json.RawMessage
		_ = json.Unmarshal(value, &object)
		value = object[key]
	}
	_ = json.Unmarshal(value, &text)
	return text
}

func FuzzEvents(f *testing.F) {
	f.Add(everyKind, uint8(0), uint16(200))
	f.Add(`data: {"tag": "x", "data": {"id": "a", "ID": "b", "cmd": "_minion_event", "tag": "x"}}`, uint8(0), uint16(0))
	f.Add(`data: {"tag": "salt/key", "data": {"id": "a", "cmd": "_minion_event", "tag": "salt/key", "Cmd": ""}}`,
		uint8(0), uint16(0))
	for line := range strings.Lines(everyKind) {
		f.Add(line, uint8(6), uint16(60))
	}
	f.Fuzz(func(t *testing.T, stream string, size uint8, cut uint16) {
		const whole = 1 << 20
		events := eventsIn(t, stream, whole)
		require.Equal(t, events, eventsIn(t, stream, int(size)+1), "however it is cut into packets")
		require.Equal(t, events, eventsIn(t, strings.ReplaceAll(stream, "\n", "\r\n"), whole), "with CRLF")

		early := eventsIn(t, stream[:int(cut)%(len(stream)+1)], whole)
		// Do not compare the last event of the truncated stream. Truncation may have turned an invalid line into a valid
		// line, and so produced an event that the full stream lacks.
		before := events[:max(len(early)-1, 0)]
		require.Equal(t, before, early[:len(before)], "a stream that breaks off only loses events")

		oneByOne := []salt.Event{}
		for line := range strings.Lines(stream) {
			for _, e := range eventsIn(t, line, whole) {
				oneByOne = append(oneByOne, e)
				line = strings.TrimPrefix(line, "data:")
				require.Equal(t, textAt(line, "data", "id"), e.Minion, "it is about the minion that the master named")
				if e.Kind == salt.JobReturned {
					require.Equal(t, textAt(line, "tag"), "salt/job/"+e.JID+"/ret/"+e.Minion)
					require.True(t, json.Valid(cmp.Or(e.Return, &salt.Return{Value: []byte("0")}).Value))
				}
				if textAt(line, "data", "cmd") == "_minion_event" && textAt(line, "data", "tag") == textAt(line, "tag") {
					require.True(t, slices.Contains([]salt.EventKind{salt.CustomEvent, salt.MinionStarted}, e.Kind),
						"a minion cannot speak as the master")
				}
			}
		}
		require.Equal(t, events, oneByOne, "no line has a bearing on another")
	})
}
