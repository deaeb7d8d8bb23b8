// Package simclock is the fast clock of rehearsals and tests.
//
// A clock that simply ran 500 times faster would let a busy processor look like a dead host. This one moves in steps,
// and only while the process has nothing else to do, so the time that muster itself takes does not count.
package simclock

import (
	"context"
	"runtime/metrics"
	"time"

	"github.com/jonboulle/clockwork"
)

const (
	tick = time.Millisecond
	// patience is how many busy ticks may pass without a step, so that time moves even if the process never rests.
	patience = 100
)

// Start returns a clock that shows the real time now, and then runs fast until ctx ends.
func Start(ctx context.Context) clockwork.Clock { return StartInSteps(ctx, time.Second) }

// StartInSteps is Start with steps of another size. A smaller one makes the clock finer, and slower.
func StartInSteps(ctx context.Context, step time.Duration) clockwork.Clock {
	return start(ctx, step, tick)
}

// StartWatchable is Start at a pace that a person can follow: a minute takes a second, or more if the process is busy.
func StartWatchable(ctx context.Context) clockwork.Clock {
	return start(ctx, time.Second, time.Second/60)
}

// start returns a clock whose steps are at least the given real time apart.
func start(ctx context.Context, step, apart time.Duration) clockwork.Clock {
	clock := &clock{now: time.Now().Truncate(time.Second)}
	go func() {
		goroutines := []metrics.Sample{
			{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/running:goroutines"},
		}
		for busy := 0; ctx.Err() == nil; busy++ {
			time.Sleep(tick)
			metrics.Read(goroutines)
			if alone := goroutines[0].Value.Uint64()+goroutines[1].Value.Uint64() <= 1; alone || busy >= patience {
				clock.Advance(step)
				busy = 0
				time.Sleep(apart - tick)
			}
		}
	}()
	return clock
}
