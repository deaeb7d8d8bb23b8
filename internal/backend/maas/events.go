package maas

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"
)

const (
	// MaxEvents is the most that one query may ask for.
	MaxEvents = 1000
	// EventTime is the layout of Event.Created. Up to MAAS 3.5 that is the region's local time, and then UTC.
	EventTime = "Mon, 02 Jan. 2006 15:04:05"
	// StatusChanged is the type of the event that records a change of status.
	StatusChanged = "Node changed status"
)

// Event is a line of MAAS's log. Its ID is taken before its transaction commits, so events can appear out of order.
type Event struct {
	ID          int64  `json:"id"`
	SystemID    string `json:"node"`
	Hostname    string `json:"hostname"`
	Level       string `json:"level"`
	Type        string `json:"type"`
	Description string `json:"description"`
	Created     string `json:"created"`

	ahead time.Duration // of UTC, that Created is
}

var statusChange = regexp.MustCompile(`^From '.*?' to '(.*?)'`)

// Entered returns the status that the machine took on, if the event records that.
func (e Event) Entered() (Status, bool) {
	if match := statusChange.FindStringSubmatch(e.Description); e.Type == StatusChanged && match != nil {
		return ParseStatus(match[1])
	}
	return 0, false
}

// Time returns when an event of History happened, by MAAS's clock and to the second. It is long ago if Created cannot
// be read.
func (e Event) Time() time.Time {
	at, _ := time.Parse(EventTime, e.Created)
	return at.Add(-e.ahead)
}

// EventsAfter returns the oldest MaxEvents events above an id, newest first.
func (c *Client) EventsAfter(ctx context.Context, id int64) ([]Event, error) {
	events, _, err := queryEvents(ctx, c.send, url.Values{"after": {strconv.FormatInt(id, 10)}}, MaxEvents)
	return events, err
}

// LastEventID returns the id of the newest event, or 0.
func (c *Client) LastEventID(ctx context.Context) (int64, error) {
	events, _, err := queryEvents(ctx, c.send, url.Values{}, 1)
	if len(events) == 0 {
		return 0, err
	}
	return events[0].ID, nil
}

// History returns a machine's latest events, newest first, and the time by MAAS's clock, which is zero if unknown.
func (c *Client) History(ctx context.Context, systemID string) (events []Event, now time.Time, err error) {
	ahead, err := c.timeZone(ctx, systemID)
	if err != nil {
		return nil, now, err
	}
	events, header, err := queryEvents(ctx, c.inTurn, url.Values{"id": {systemID}}, MaxEvents)
	for i := range events {
		events[i].ahead = ahead
	}
	now, _ = http.ParseTime(header.Get("Date"))
	return events, now, err
}

func queryEvents(ctx context.Context, send sender, query url.Values, limit int) ([]Event, http.Header, error) {
	query.Set("op", "query")
	query.Set("level", "DEBUG") // the level of a change of status
	query.Set("limit", strconv.Itoa(limit))
	var page struct {
		Events []Event `json:"events"`
	}
	header, err := send(ctx, request{path: "events/", query: query}, &page)
	return page.Events, header, err
}
