package worker

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// derivation names a value that FromPlan keeps. A run's id can be used again once it is purged, but its UID cannot.
type derivation struct {
	run, uid, stage string
	of              reflect.Type
}

// FromPlan returns what derive makes of the whole plan of the task's run. It is for what one target's task cannot show,
// such as an address that the plan gives to another target. The plan includes the targets outside --limit.
//
// The value is kept for each run, stage and type T, and may be derived again at any time. Tries share it, so a value
// that changes needs a lock.
// If FromPlan returns an error, the Func returns that error.
func FromPlan[T any](ctx context.Context, t *Task, derive func(*plan.Plan) T) (T, error) {
	key := derivation{t.Run, t.try.msg.RunUID(), t.Stage, reflect.TypeFor[T]()}
	value, err := t.try.w.derived.get(key, func() (any, error) {
		p, err := readPlan(ctx, t.try.js, t.Run)
		if err != nil {
			return nil, fmt.Errorf("read the plan of run %s: %w", t.Run, err)
		}
		return derive(p), nil
	})
	derived, _ := value.(T)
	return derived, err
}

// readPlan reads the plan from a run's first record. A large record is in the object store.
func readPlan(ctx context.Context, js jetstream.JetStream, run string) (*plan.Plan, error) {
	log, err := js.Stream(ctx, api.StreamLog)
	if err != nil {
		return nil, err
	}
	m, err := log.GetLastMsgForSubject(ctx, api.Record{Run: run, Kind: api.KindStarted}.Subject())
	if err != nil {
		return nil, err
	}
	var started struct {
		Blob  string
		Start struct{ Plan plan.Plan }
	}
	if err := json.Unmarshal(m.Data, &started); err != nil || started.Blob == "" {
		return &started.Start.Plan, err
	}
	whole, err := blob.Large.Get(ctx, js, started.Blob)
	if err != nil {
		return nil, err
	}
	return &started.Start.Plan, json.Unmarshal(whole, &started)
}
