// Package simclock is the fast clock of rehearsals and tests.
//
// The clock advances in steps, and only while the process is idle, so the time that muster spends computing does not
// count. With a clock that simply ran 500 times faster, a busy processor would make healthy hosts time out.
package simclock

import (
	"context"
	"runtime/metrics"
	"time"
)

const (
	// tick is how often, in real time, the clock checks whether the process is idle.
	tick = time.Millisecond
	// maxBusyTicks is how many ticks the clock waits for an idle moment. Then it steps anyway, so that time never stops.
	maxBusyTicks = 100
)

// Start returns a clock that starts at the real time, and advances in steps of a second until ctx ends.
func Start(ctx context.Context) *Clock { return StartInSteps(ctx, time.Second) }

// StartInSteps is like Start, with steps of another size. Smaller steps make the clock more precise but slower.
func StartInSteps(ctx context.Context, step time.Duration) *Clock {
	return start(ctx, step, tick)
}

// StartWatchable is like Start, at a pace that a person can follow. A simulated minute takes at least a real second.
func StartWatchable(ctx context.Context) *Clock {
	return start(ctx, time.Second, time.Second/60)
}

// start returns a clock that advances by step, at most once in each interval of real time.
func start(ctx context.Context, step, interval time.Duration) *Clock {
	clock := &Clock{now: time.Now().Truncate(time.Second)}
	go func() {
		goroutines := []metrics.Sample{
			{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/running:goroutines"},
		}
		for busy := 0; ctx.Err() == nil; busy++ {
			time.Sleep(tick)
			metrics.Read(goroutines)
			idle := goroutines[0].Value.Uint64()+goroutines[1].Value.Uint64() <= 1 // only this goroutine is active
			if idle || busy >= maxBusyTicks {
				clock.Advance(step)
				busy = 0
				time.Sleep(interval - tick)
			}
		}
	}()
	return clock
}
