package worker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// spend simulates a limit of 32 open files, and takes all 8 descriptors that this leaves for connections to hosts.
func spend(t *testing.T) *descriptors.Grant {
	t.Cleanup(descriptors.Pretend(32))
	all := descriptors.TryTake(descriptors.Hosts, 8)
	require.NotNil(t, all)
	return all
}

func takeOne(ctx context.Context) error {
	grant, err := descriptors.Take(ctx, descriptors.Hosts, 1)
	if err == nil {
		grant.Release()
	}
	return err
}

func TestWaitingForADescriptorIsFree(t *testing.T) {
	b, all := bustest.Start(t), spend(t)
	serve(b, b.Worker(), func(ctx context.Context, task *worker.Task, _ params) error {
		if err := takeOne(ctx); err != nil {
			return err
		}
		looks := worker.Memory[int](task)
		*looks++
		if task.Target == "dead" || *looks < 3 {
			return worker.Waiting("off")
		}
		return task.Begin(func() error { return nil })
	})
	began := b.Clock.Now()
	slow := b.Open(bustest.Try{Action: change.Action(), Target: "slow", Timeout: 2 * time.Minute})
	dead := b.Open(bustest.Try{Action: change.Action(), Target: "dead", Timeout: 2 * time.Minute})
	const shortage = "the process may have only 32 files open; raise that with LimitNOFILE or ulimit -n"
	assert.Equal(t, result(api.Running, api.ReasonWorkerBusy, "waiting for a file descriptor: "+shortage),
		slow.Await(func(api.Outcome) bool { return true }).Result)
	finding := doctor(t, b)
	assert.False(t, finding.OK)
	assert.Contains(t, finding.Message, "targets are waiting for file descriptors: "+shortage)

	// The worker asks for a later deadline three times. The test plays the coordinator, and grants each request.
	granted := began.Add(2 * time.Minute)
	for range 3 {
		asked := dead.Await(func(o api.Outcome) bool { return o.Deadline.After(granted) }).Deadline
		// The worker asks shortly before the deadline. It asks for the try's age so far, plus the 2 minutes of timeout that the
		// try has not used.
		assert.InDelta(t, 2*granted.Sub(began).Minutes()+2, asked.Sub(began).Minutes(), 1.5)
		dead.MoveDeadline(asked)
		granted = asked
	}
	freed := b.Clock.Now()
	all.Release()
	assert.Equal(t, api.Succeeded, slow.Result().Status)
	assert.Equal(t, result(api.Failed, api.ReasonTimeout, "off after 2m"), dead.Result())
	assert.InDelta(t, 120, reportedAt(t, b, "dead").Sub(freed).Seconds(), 30, "it gets its own time, and no more")
	assert.Empty(t, dead.Await(func(o api.Outcome) bool { return o.Message == "off" }).Reason, "the shortage is over")
	assert.True(t, doctor(t, b).OK)
}

func TestTheLastLookMayWaitItsTurn(t *testing.T) {
	b, all := bustest.Start(t), spend(t)
	serve(b, b.Worker(), func(ctx context.Context, task *worker.Task, _ params) error {
		if !task.Last() {
			return worker.Waiting("off")
		}
		return takeOne(ctx)
	})
	try := b.Open(bustest.Try{Action: wait.Action(), Target: "a", Timeout: time.Minute})
	try.Await(func(o api.Outcome) bool { return o.Reason == api.ReasonWorkerBusy && !o.Deadline.IsZero() })
	all.Release()
	assert.Equal(t, api.Succeeded, try.Result().Status)
}

func TestAWatchersWaitHoldsUpEveryTry(t *testing.T) {
	b, all := bustest.Start(t), spend(t)
	w, read := worker.New(b.Worker(), service), make(chan struct{})
	w.Watch(func(ctx context.Context) error {
		defer close(read)
		return takeOne(ctx)
	})
	worker.Handle(w, change, time.Hour, func(ctx context.Context, task *worker.Task, _ params) error {
		select {
		case <-read:
			return task.Begin(func() error { return nil })
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	b.Go(w.Run)
	try := b.Open(bustest.Try{Action: change.Action(), Target: "a", Timeout: time.Minute})
	try.Progress("waiting for a file descriptor")
	<-b.Clock.After(3 * time.Minute)
	all.Release()
	assert.Equal(t, api.Succeeded, try.Result().Status)
}
