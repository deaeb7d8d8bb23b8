package bustest

import (
	"time"

	"github.com/jonboulle/clockwork"
)

// Skewed returns a clock that is ahead of clock by offset. A negative offset puts it behind.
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
