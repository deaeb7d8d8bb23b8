package saltbridge_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
)

// BenchmarkRequestsWhileWaiting counts the requests to a simulated master in 30 s of real time. salt.registered waits for
// half of the minions: each presents its key every 10 s, and the key is never accepted. salt.reachable waits for the other
// half, which never answer.
func BenchmarkRequestsWhileWaiting(b *testing.B) {
	const window, retry = 30 * time.Second, 10 * time.Second
	for _, minions := range []int{100, 1000} {
		b.Run(fmt.Sprint(minions, " minions"), func(b *testing.B) {
			s := prepareOn(b, saltsim.Config{Register: time.Millisecond}, clockwork.NewRealClock())
			var tries []*bustest.Opened
			for i := range minions / 2 {
				pending, silent := fmt.Sprint("pending", i), fmt.Sprint("silent", i)
				s.master.Boot(pending)
				s.master.Add(silent)
				s.master.Inject(silent, saltsim.DoesNotAnswer, saltsim.Always)
				tries = append(tries, s.Open(registered(pending)), s.Open(reachable(silent)))
			}
			s.startBridge()
			tries[len(tries)-1].Progress("does not answer")

			before := s.master.Counts().Requests
			for b.Loop() {
				for i, began := 0, time.Now(); time.Since(began) < window; i++ {
					s.master.Boot(fmt.Sprint("pending", i%(minions/2)))
					time.Sleep(time.Until(began.Add(time.Duration(i+1) * retry / time.Duration(minions/2))))
				}
			}
			b.ReportMetric(float64(s.master.Counts().Requests-before)/b.Elapsed().Minutes(), "requests/min")
			b.ReportMetric(0, "ns/op")
		})
	}
}
