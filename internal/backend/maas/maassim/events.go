package maassim

import (
	"cmp"
	"net/http"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

var levels = []string{"DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"}

type event struct {
	maas.Event
	machine *machine
	visible time.Time
}

// log adds an event. An event at level INFO or above also becomes the machine's status message.
func (s *MAAS) log(m *machine, level, kind, description string) {
	now, lag := s.cfg.Clock.Now(), s.eventLag
	if s.triggerFault(m.Hostname, LateEvents) {
		lag = 2 * time.Second
	}
	s.lastEvent++
	if !s.triggerFault(m.Hostname, NoEvents) {
		s.events = append(s.events, event{machine: m, visible: now.Add(lag), Event: maas.Event{
			ID: s.lastEvent, SystemID: m.SystemID, Level: level, Type: kind, Description: description,
			Created: now.In(s.cfg.TimeZone).Format(maas.EventTime),
		}})
	}
	if level == "DEBUG" {
		return
	}
	m.StatusMessage = kind
	if description != "" {
		m.StatusMessage += " - " + description
	}
}

func (s *MAAS) queryEvents(r *http.Request) response {
	level := slices.Index(levels, cmp.Or(r.Form.Get("level"), "INFO"))
	limit, err := strconv.Atoi(cmp.Or(r.Form.Get("limit"), "100"))
	switch {
	case r.Form.Get("op") != "query":
		return unrecognised(r)
	case level < 0:
		return text(http.StatusBadRequest, "Unrecognised log level: %s", r.Form.Get("level"))
	case err != nil || limit < 0 || limit > maas.MaxEvents:
		return text(http.StatusBadRequest, "Requested number of events %d is greater than limit: %d", limit, maas.MaxEvents)
	case r.Form.Has("after") && r.Form.Has("before"):
		return text(http.StatusBadRequest, "There is undetermined behaviour when both `after` and `before` are specified.")
	}
	after, _ := strconv.ParseInt(r.Form.Get("after"), 10, 64)
	before, _ := strconv.ParseInt(r.Form.Get("before"), 10, 64)
	// With "after", a page holds the oldest events after that ID. Otherwise it holds the newest events. Both kinds of
	// page are sorted newest first.
	walk := slices.Backward(s.events)
	if r.Form.Has("after") {
		walk = slices.All(s.events[sort.Search(len(s.events), func(i int) bool { return s.events[i].ID > after }):])
	}
	now, page, ids, hostnames := s.cfg.Clock.Now(), []maas.Event{}, r.Form["id"], r.Form["hostname"]
	for _, e := range walk {
		if len(page) == limit {
			break
		}
		e.Hostname = e.machine.Hostname
		if allows(ids, e.SystemID) && allows(hostnames, e.Hostname) && s.byID[e.SystemID] != nil &&
			slices.Index(levels, e.Level) >= level && !e.visible.After(now) && (before == 0 || e.ID < before) {
			page = append(page, e.Event)
		}
	}
	if r.Form.Has("after") {
		slices.Reverse(page)
	}
	s.load.Events += len(page)
	return ok(map[string]any{"count": len(page), "events": page})
}

// allows reports whether a value passes a filter. A nil filter allows every value.
func allows(filter []string, value string) bool {
	return filter == nil || slices.Contains(filter, value)
}
