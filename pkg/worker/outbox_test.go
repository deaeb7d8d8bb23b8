package worker_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

func TestAResultDoesNotWaitForOtherTriesToEnd(t *testing.T) {
	b := bustest.Start(t)
	b.Clock = clockwork.NewRealClock() // with a fake clock, the outbox never waits
	serve(b, b.Worker(), func(ctx context.Context, t *worker.Task, _ params) error {
		if t.Target != "quick" {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	for i := range 50 {
		b.Open(bustest.Try{Action: wait.Action(), Target: fmt.Sprint("slow", i)})
	}
	assert.Equal(t, api.Succeeded, b.Do(bustest.Try{Action: wait.Action(), Target: "quick"}).Status)
}
