package bustest

import (
	"time"

	"github.com/jonboulle/clockwork"
)

// Skewed returns the clock of a machine that is ahead of another clock, or behind it if the offset is negative.
func Skewed(clock clockwork.Clock, offset time.Duration) clockwork.Clock {
	return skewed{clock, offset}
}

type skewed struct {
	clockwork.Clock
	offset time.Duration
}

func (s skewed) Now() time.Time                  { return s.Clock.Now().Add(s.offset) }
func (s skewed) Since(t time.Time) time.Duration { return s.Now().Sub(t) }
func (s skewed) Until(t time.Time) time.Duration { return t.Sub(s.Now()) }
