package heap

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestALargeHeapGetsLessRoomUntilItShrinks(t *testing.T) {
	t.Setenv("GOGC", "")
	Pace()
	settlesAt := func(low, high uint64) {
		t.Helper()
		assert.Eventually(t, func() bool {
			runtime.GC()
			sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
			metrics.Read(sample)
			return low <= sample[0].Value.Uint64() && sample[0].Value.Uint64() <= high
		}, time.Minute, time.Millisecond)
	}
	large := make([]byte, 480<<20) // never touched, so it takes no real memory
	settlesAt(37, 38)
	runtime.KeepAlive(large)
	settlesAt(400, 400)
}
