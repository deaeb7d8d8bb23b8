package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // so that a plan's zone is also known in a container that has no zone files

	"go.yaml.in/yaml/v3"
)

const minutesPerDay = 24 * 60

// Hours is one entry of only_during: a span of wall-clock time in a zone, on some days of the week.
type Hours struct {
	// Days are the days on which the span begins. If it is empty, the span begins every day.
	Days []time.Weekday `json:"days,omitempty"`
	// From and Until are minutes after midnight. If Until is less than From, the span ends on the next day.
	From  int    `json:"from"`
	Until int    `json:"until"`
	Zone  string `json:"zone"`
}

// String describes the span as a plan would, such as "sat, sun 22:00-04:00 Europe/Berlin".
func (h Hours) String() string {
	var days []string
	for _, day := range h.Days {
		days = append(days, strings.ToLower(day.String()[:3]))
	}
	span := fmt.Sprintf("%02d:%02d-%02d:%02d", h.From/60, h.From%60, h.Until/60, h.Until%60)
	return strings.TrimSpace(strings.Join(days, ", ") + " " + span + " " + h.Zone)
}

// includes tells whether a time in the span's own zone lies within the span.
func (h Hours) includes(local time.Time) bool {
	beginsOn := func(day time.Weekday) bool { return len(h.Days) == 0 || slices.Contains(h.Days, day) }
	hour, minute, _ := local.Clock()
	now, today := hour*60+minute, local.Weekday()
	if h.From < h.Until {
		return beginsOn(today) && h.From <= now && now < h.Until
	}
	return (beginsOn(today) && now >= h.From) || (beginsOn((today+6)%7) && now < h.Until)
}

// Schedule answers when a stage's only_during allows a target to start. It goes by the wall clock. So when daylight saving
// time begins or ends, a span that contains the change is an hour shorter or longer.
type Schedule struct {
	hours []Hours
	zones []*time.Location
}

// NewSchedule looks up the zones. A schedule without hours is always open.
func NewSchedule(hours []Hours) (Schedule, error) {
	s := Schedule{hours: hours}
	for _, h := range hours {
		zone, err := time.LoadLocation(h.Zone)
		if err != nil {
			return s, err
		}
		s.zones = append(s.zones, zone)
	}
	return s, nil
}

// IsOpen tells whether a target may start at that time.
func (s Schedule) IsOpen(t time.Time) bool {
	for i, h := range s.hours {
		if h.includes(t.In(s.zones[i])) {
			return true
		}
	}
	return len(s.hours) == 0
}

// NextOpen returns the first time, from t on, at which the schedule is open. It tries each minute. That ends within two
// weeks, because a change of the clocks can remove a span from only one week.
func (s Schedule) NextOpen(t time.Time) time.Time {
	for limit := t.AddDate(0, 0, 16); !s.IsOpen(t) && t.Before(limit); {
		t = t.Truncate(time.Minute).Add(time.Minute)
	}
	return t
}

// hours reads one entry of only_during.
func (p *parser) hours(n *yaml.Node) Hours {
	const what = "an entry of only_during"
	before := p.failures
	f := p.fields(n, what, "days", "from", "until", "zone")
	if p.failures > before {
		return Hours{}
	}
	p.refuseEmptyKeys(n, what)
	h := Hours{Days: each(f["days"], p.weekday), Until: minutesPerDay, Zone: p.text(f["zone"], "zone")}
	switch {
	case f["from"] != nil && f["until"] != nil:
		h.From, h.Until = p.timeOfDay(f["from"], "from"), p.timeOfDay(f["until"], "until")
		if h.From == minutesPerDay {
			p.fail(f["from"], `from cannot be 24:00; write "00:00", and name the day that begins then`)
		}
		if h.From == h.Until && p.failures == before {
			p.fail(f["until"], "from and until are the same time; for whole days, leave both out")
		}
	case f["from"] != nil || f["until"] != nil:
		p.fail(n, "only_during needs both from and until, or neither for whole days")
	}
	if f["zone"] == nil {
		p.fail(n, "only_during needs a zone, such as Europe/Berlin or UTC")
	} else if !isZone(h.Zone) {
		p.fail(f["zone"], "unknown time zone %.80q; write a name such as Europe/Berlin or UTC, in that letter case", h.Zone)
	}
	slices.Sort(h.Days)
	h.Days = slices.Compact(h.Days)
	return h
}

// isZone tells whether a name is a time zone. It refuses the names for the machine's own zone, because the coordinators
// of a cluster need not share one.
func isZone(name string) bool {
	_, err := time.LoadLocation(name)
	return err == nil && name != "Local" && name != "localtime"
}

func (p *parser) weekday(n *yaml.Node) time.Weekday {
	text := p.text(n, "a day")
	for day := range time.Weekday(7) {
		if strings.EqualFold(text, day.String()) || strings.EqualFold(text, day.String()[:3]) {
			return day
		}
	}
	p.fail(n, "%.40q is not a day; write a list of mon, tue, wed, thu, fri, sat and sun", text)
	return 0
}

// timeOfDay returns the minutes after midnight.
func (p *parser) timeOfDay(n *yaml.Node, key string) int {
	text := p.text(n, key)
	if text == "24:00" {
		return minutesPerDay
	}
	t, err := time.Parse("15:04", text)
	if err != nil {
		p.fail(n, `%s must be a time of day from 00:00 to 24:00, such as "22:00", not %.40q`, key, text)
	}
	return t.Hour()*60 + t.Minute()
}
