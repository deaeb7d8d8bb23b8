package plan_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/plan"
)

func onlyDuring(t *testing.T, value string) []plan.Hours {
	return parse(t, withStage("only_during: "+value)).Stages[1].OnlyDuring
}

func TestOnlyDuring(t *testing.T) {
	for value, want := range map[string]string{
		`[{days: [sat, sun], from: "22:00", until: "04:00", zone: Europe/Berlin}]`: "sun, sat 22:00-04:00 Europe/Berlin",

		`{days: [Monday, MON, tue], zone: UTC}`:            "mon, tue 00:00-24:00 UTC",
		`{days: fri, from: 9:30, until: 17:00, zone: UTC}`: "fri 09:30-17:00 UTC",
		`{from: "22:00", until: "24:00", zone: UTC}`:       "22:00-24:00 UTC",
		`{from: "22:00", until: "00:00", zone: UTC}`:       "22:00-00:00 UTC",
	} {
		hours := onlyDuring(t, value)
		require.Len(t, hours, 1)
		assert.Equal(t, want, hours[0].String())
	}
}

func TestErrorsInOnlyDuring(t *testing.T) {
	for _, c := range []struct{ value, want string }{
		{`weekends`, "an entry of only_during must be a map"},
		{`[null]`, "only_during needs a zone"},
		{`{days: sat}`, "only_during needs a zone"},
		{`{day: sat, zone: UTC}`, `unknown key "day" in an entry of only_during; did you mean "days"?`},
		{`{zone: Berlin}`, `unknown time zone "Berlin"`},
		{`{zone: "+02:00"}`, `unknown time zone "+02:00"`},
		{`{zone: Local}`, `unknown time zone "Local"`},
		{`{zone: localtime}`, `unknown time zone "localtime"`},
		{`{days: [], zone: UTC}`, "days is empty"},
		{`{days: mon-fri, zone: UTC}`, `"mon-fri" is not a day`},
		{`{days: [6], zone: UTC}`, `"6" is not a day`},
		{`{from: "22:00", zone: UTC}`, "only_during needs both from and until"},
		{`{until: "04:00", zone: UTC}`, "only_during needs both from and until"},
		{`{from: "04:00", until: "04:00", zone: UTC}`, "from and until are the same time"},
		{`{days: sat, from: "24:00", until: "04:00", zone: UTC}`, "from cannot be 24:00"},
		{`{from: 10pm, until: "04:00", zone: UTC}`, "from must be a time of day"},
		{`{from: 22, until: "04:00", zone: UTC}`, "from must be a time of day"},
		{`{from: "22:00", until: "24:30", zone: UTC}`, "until must be a time of day"},
	} {
		assert.Contains(t, refusal(t, withStage("only_during: "+c.value)), "plan.yaml:4: "+c.want)
	}
}

func TestNextOpen(t *testing.T) {
	const sunday = `{days: sun, from: "02:15", until: "02:45", zone: Europe/Berlin}`
	for name, c := range map[string]struct{ hours, now, want string }{
		"open already":             {sunday, "2026-03-22T02:20:30+01:00", "2026-03-22T02:20:30+01:00"},
		"until is not included":    {sunday, "2026-03-15T02:45:00+01:00", "2026-03-22T02:15:00+01:00"},
		"the clocks skip the span": {sunday, "2026-03-22T02:45:00+01:00", "2026-04-05T02:15:00+02:00"},
		"the span comes twice":     {sunday, "2026-10-25T02:45:00+02:00", "2026-10-25T02:15:00+01:00"},
		"the clocks skip its start": {
			`{from: "02:30", until: "04:00", zone: Europe/Berlin}`, "2026-03-29T01:00:00+01:00", "2026-03-29T03:00:00+02:00",
		},
		"the earlier of two zones": {
			`[{days: mon, zone: UTC}, {days: mon, zone: Asia/Tokyo}]`, "2026-01-03T12:00:10Z", "2026-01-05T00:00:00+09:00",
		},
	} {
		schedule, err := plan.NewSchedule(onlyDuring(t, c.hours))
		require.NoError(t, err)
		now, err := time.Parse(time.RFC3339, c.now)
		require.NoError(t, err)
		want, err := time.Parse(time.RFC3339, c.want)
		require.NoError(t, err)
		assert.WithinDuration(t, want, schedule.NextOpen(now), 0, name)
	}
}

func TestAScheduleWithoutHoursIsAlwaysOpen(t *testing.T) {
	schedule, err := plan.NewSchedule(nil)
	require.NoError(t, err)
	assert.True(t, schedule.IsOpen(time.Unix(0, 0)))
}

// weekOf is a plain twin of one entry of a Schedule. It marks each open minute of the week, from Sunday at 00:00, by
// walking from the start of each span to its end.
func weekOf(h plan.Hours) (open [7 * 24 * 60]bool) {
	for day := range time.Weekday(7) {
		if len(h.Days) > 0 && !slices.Contains(h.Days, day) {
			continue
		}
		end := h.Until
		if end < h.From {
			end += 24 * 60
		}
		for minute := h.From; minute < end; minute++ {
			open[(int(day)*24*60+minute)%len(open)] = true
		}
	}
	return open
}

func randomHours(random *rand.Rand) plan.Hours {
	// Lord Howe moves its clocks by half an hour, Santiago at midnight, and Kathmandu is 5:45 ahead of UTC.
	zones := []string{"UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "Asia/Kathmandu"}
	h := plan.Hours{Zone: zones[random.IntN(len(zones))], From: 15 * random.IntN(96)}
	for h.Until = h.From; h.Until == h.From; {
		h.Until = 15 * random.IntN(97)
	}
	for _, day := range random.Perm(7)[:random.IntN(4)] {
		h.Days = append(h.Days, time.Weekday(day))
	}
	return h
}

func TestAScheduleAgreesWithItsPlainTwin(t *testing.T) {
	// In 2026, the clocks of some zone change within three days after each of these dates.
	dates := []string{"2026-03-06", "2026-03-27", "2026-04-03", "2026-09-04", "2026-10-02", "2026-10-23", "2026-10-30"}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		hours := []plan.Hours{randomHours(random), randomHours(random)}[:1+random.IntN(2)]
		schedule, err := plan.NewSchedule(hours)
		require.NoError(t, err)
		start, err := time.Parse(time.DateOnly, dates[random.IntN(len(dates))])
		require.NoError(t, err)

		const step = 15 * time.Minute // every span, offset and change of the clocks is a multiple of this
		at := func(i int) time.Time { return start.Add(time.Duration(i) * step) }
		open := make([]bool, 21*24*4)
		for _, h := range hours {
			zone, err := time.LoadLocation(h.Zone)
			require.NoError(t, err)
			week := weekOf(h)
			for i := range open {
				local := at(i).In(zone)
				open[i] = open[i] || week[(int(local.Weekday())*24+local.Hour())*60+local.Minute()]
			}
		}
		for i, want := range open {
			if schedule.IsOpen(at(i)) != want || schedule.IsOpen(at(i+1).Add(-time.Nanosecond)) != want {
				t.Fatalf("seed %d: %v at %s: want open=%t", seed, hours, at(i), want)
			}
		}
		for range 5 {
			i := random.IntN(4 * 24 * 4)
			now := at(i).Add(time.Duration(random.Int64N(int64(step))))
			want := now
			if !open[i] {
				want = at(i + slices.Index(open[i:], true))
			}
			require.WithinDuration(t, want, schedule.NextOpen(now), 0, "seed %d: %v from %s", seed, hours, now)
		}
	}
}
