package journal

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// Replayed is a run as its records have it.
type Replayed struct {
	ID string
	// Run is nil if not even the first record could be used.
	Run *core.Run
	// First is the sequence of the first record.
	First uint64
	// Fault says why the run cannot be used, if it cannot. Reading it again would not help.
	Fault error

	records int
	// missing counts the messages that its mark has and the log lacks.
	missing int
}

// Load rebuilds a run that has finished.
func Load(ctx context.Context, js jetstream.JetStream, id string) (*Replayed, error) {
	m, err := store.ReadRunMark(ctx, js, id)
	if err != nil {
		return nil, err
	}
	r, err := replay(ctx, js, id, m, &core.Locks{})
	if err == nil && r.Fault == nil && !r.Run.Finished() {
		r.Fault = errors.New("its last record is missing")
	}
	return r, err
}

// replay returns an error only if the log could not be read.
func replay(
	ctx context.Context, js jetstream.JetStream, id string, marked store.RunMark, locks *core.Locks,
) (*Replayed, error) {
	r := &Replayed{ID: id, missing: marked.Records}
	err := store.Read(ctx, js, store.Query{Stream: api.StreamLog, Subjects: api.RunSubjects(id)}, func(m store.Message) error {
		if r.records++; r.records == 1 {
			r.First = m.Sequence
		}
		if m.Sequence <= marked.Sequence {
			r.missing--
		}
		if r.Fault != nil {
			return nil // the rest is only counted
		}
		rec, fault, err := decode(ctx, js, m)
		if err == nil && fault == nil {
			fault = r.apply(rec, locks)
		}
		if fault != nil {
			r.Fault = fmt.Errorf("record %d, %s, cannot be replayed: %w", m.Sequence, m.Subject, fault)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("replay run %s: %w", id, err)
	}
	if r.missing > 0 {
		r.Fault = fmt.Errorf("the log has lost %d of its %d records", r.missing, marked.Records)
	} else if r.records == 0 {
		r.Fault = errors.New("the log has none of its records")
	}
	return r, nil
}

func (r *Replayed) apply(rec core.Record, locks *core.Locks) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	if r.Run == nil {
		r.Run, err = core.New(rec, locks)
	} else {
		_, err = r.Run.Apply(rec)
	}
	return err
}

// decode returns a fault that lies with the record, or else an error that lies with the bus.
func decode(ctx context.Context, js jetstream.JetStream, m store.Message) (_ core.Record, fault, err error) {
	rec, fault := unmarshalRecord(m.Data)
	if fault != nil || rec.Blob == "" {
		return rec.Record, fault, nil
	}
	whole, err := blob.Large.Get(ctx, js, rec.Blob)
	if blob.Unusable(err) {
		return rec.Record, err, nil
	}
	if err == nil {
		rec, fault = unmarshalRecord(whole)
	}
	return rec.Record, fault, err
}
