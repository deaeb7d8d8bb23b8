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
	// MaxEvents is the largest number of events that MAAS returns for one query.
	MaxEvents = 1000
	// EventTime is the time layout of Event.Created. MAAS 3.5 and earlier give the region's local time. Later versions
	// give UTC.
	EventTime = "Mon, 02 Jan. 2006 15:04:05"
	// StatusChanged is the type of the event that records a change of status.
	StatusChanged = "Node changed status"
)

// Event is an entry in MAAS's event log. MAAS assigns the ID before the event's transaction commits, so an event can
// become visible after events with higher IDs.
type Event struct {
	ID          int64  `json:"id"`
	SystemID    string `json:"node"`
	Hostname    string `json:"hostname"`
	Level       string `json:"level"`
	Type        string `json:"type"`
	Description string `json:"description"`
	Created     string `json:"created"`

	utcOffset time.Duration // the offset of Created's time zone from UTC
}

var statusChange = regexp.MustCompile(`^From '.*?' to '(.*?)'`)

// NewStatus returns the machine's new status, if the event records a change of status.
func (e Event) NewStatus() (Status, bool) {
	if match := statusChange.FindStringSubmatch(e.Description); e.Type == StatusChanged && match != nil {
		return ParseStatus(match[1])
	}
	return 0, false
}

// Time returns when the event happened, by MAAS's clock and in whole seconds. It is accurate only for events that
// Client.History returned, because only History looks up MAAS's time zone. If Created does not parse, the result is in
// the distant past.
func (e Event) Time() time.Time {
	at, _ := time.Parse(EventTime, e.Created)
	return at.Add(-e.utcOffset)
}

// EventsAfter returns the first MaxEvents events that have an ID greater than id. They are sorted newest first.
func (c *Client) EventsAfter(ctx context.Context, id int64) ([]Event, error) {
	events, _, err := queryEvents(ctx, c.send, url.Values{"after": {strconv.FormatInt(id, 10)}}, MaxEvents)
	return events, err
}

// LastEventID returns the ID of the newest event, or 0 if there are no events.
func (c *Client) LastEventID(ctx context.Context) (int64, error) {
	events, _, err := queryEvents(ctx, c.send, url.Values{}, 1)
	if len(events) == 0 {
		return 0, err
	}
	return events[0].ID, nil
}

// History returns a machine's latest events, newest first. It also returns the current time by MAAS's clock, or the
// zero time if the response has no Date header.
func (c *Client) History(ctx context.Context, systemID string) (events []Event, now time.Time, err error) {
	utcOffset, err := c.logUTCOffset(ctx, systemID)
	if err != nil {
		return nil, now, err
	}
	events, header, err := queryEvents(ctx, c.sendThrottled, url.Values{"id": {systemID}}, MaxEvents)
	for i := range events {
		events[i].utcOffset = utcOffset
	}
	now, _ = http.ParseTime(header.Get("Date"))
	return events, now, err
}

func queryEvents(ctx context.Context, send sender, query url.Values, limit int) ([]Event, http.Header, error) {
	query.Set("op", "query")
	query.Set("level", "DEBUG") // MAAS logs changes of status at this level
	query.Set("limit", strconv.Itoa(limit))
	var page struct {
		Events []Event `json:"events"`
	}
	header, err := send(ctx, request{path: "events/", query: query}, &page)
	return page.Events, header, err
}
