package journal

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/blob"
	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// Runs returns the ids of the runs that are under way, and the last record of each that has finished.
func (j *Journal) Runs(ctx context.Context) (live []string, finished []core.Record, err error) {
	ids := map[string]bool{}
	info, err := j.stream.Info(ctx, jetstream.WithSubjectFilter("muster.run.*."+api.KindStarted))
	if err != nil {
		return nil, nil, fmt.Errorf("list the runs: %w", err)
	}
	for subject := range info.State.Subjects {
		ids[strings.Split(subject, ".")[2]] = true
	}
	query := store.Query{Stream: api.StreamLog, Subjects: "muster.run.*." + api.KindFinished}
	err = store.Read(ctx, j.js, query, func(m store.Message) error {
		rec, err := decode(ctx, j.js, m)
		if err == nil && rec.Summary == nil {
			err = fmt.Errorf("%s holds no summary", m.Subject)
		}
		finished = append(finished, rec)
		delete(ids, rec.Run)
		return err
	})
	return slices.Sorted(maps.Keys(ids)), finished, err
}

// Replay rebuilds a run from its records, and returns the sequence of the first.
func Replay(ctx context.Context, js jetstream.JetStream, id string, locks *core.Locks) (*core.Run, uint64, error) {
	var run *core.Run
	var first uint64
	err := store.Read(ctx, js, store.Query{Stream: api.StreamLog, Subjects: api.RunSubjects(id)}, func(m store.Message) error {
		rec, err := decode(ctx, js, m)
		switch {
		case err != nil:
		case run == nil:
			first = m.Sequence
			run, err = core.New(rec, locks)
		default:
			_, err = run.Apply(rec)
		}
		return err
	})
	if err != nil {
		return nil, 0, fmt.Errorf("replay run %s: %w", id, err)
	}
	if run == nil {
		return nil, 0, api.Errorf(api.CodeNotFound, "the log no longer has run %s", id)
	}
	return run, first, nil
}

func decode(ctx context.Context, js jetstream.JetStream, m store.Message) (core.Record, error) {
	var rec stored
	err := json.Unmarshal(m.Data, &rec)
	if err == nil && rec.Blob != "" {
		var whole []byte
		if whole, err = blob.Large.Get(ctx, js, rec.Blob); err == nil {
			err = json.Unmarshal(whole, &rec.Record)
		}
	}
	if err != nil {
		return core.Record{}, fmt.Errorf("record %d, %s: %w", m.Sequence, m.Subject, err)
	}
	return rec.Record, nil
}
