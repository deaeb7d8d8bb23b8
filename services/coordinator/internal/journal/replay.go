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

// Replayed is the result of replaying the records of one run.
type Replayed struct {
	ID string
	// Run is nil if not even the first record could be used.
	Run *core.Run
	// First is the sequence of the first record.
	First uint64
	// Unusable says why the run cannot be used, or is nil. The cause is in the stored data, so replaying again is no use.
	Unusable error

	records int
	// missing is how many of the run's messages the log has lost, compared with the counts in MUSTER_MARKS.
	missing int
}

// Load rebuilds a run that has finished.
func Load(ctx context.Context, js jetstream.JetStream, id string) (*Replayed, error) {
	m, err := store.ReadRunMark(ctx, js, id)
	if err != nil {
		return nil, err
	}
	r, err := replay(ctx, js, id, m, &core.Locks{})
	if err == nil && r.Unusable == nil && !r.Run.Finished() {
		r.Unusable = errors.New("the run's last record is missing from the log")
	}
	return r, err
}

// replay rebuilds a run from its records, and checks that the log holds as many records as marked says it should. It
// returns an error only if the log could not be read. A problem with the records themselves goes into Replayed.Unusable.
func replay(
	ctx context.Context, js jetstream.JetStream, id string, marked store.RunMark, locks *core.Locks,
) (*Replayed, error) {
	r := &Replayed{ID: id, missing: marked.Records}
	err := store.Read(ctx, js, store.Query{Stream: api.StreamLog, Subjects: api.RunSubjects(id)}, func(m store.Message) error {
		r.records++
		if r.records == 1 {
			r.First = m.Sequence
		}
		if m.Sequence <= marked.Sequence {
			r.missing--
		}
		if r.Unusable != nil {
			return nil // only count the remaining records
		}
		rec, recordErr, err := decode(ctx, js, m)
		if err == nil && recordErr == nil {
			recordErr = r.apply(rec, locks)
		}
		if recordErr != nil {
			r.Unusable = fmt.Errorf("record %d, %s, cannot be replayed: %w", m.Sequence, m.Subject, recordErr)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("replay run %s: %w", id, err)
	}
	if r.missing > 0 {
		r.Unusable = fmt.Errorf("the log has lost %d of its %d records", r.missing, marked.Records)
	} else if r.records == 0 {
		r.Unusable = errors.New("the log has none of the run's records")
	}
	return r, nil
}

// apply applies one record. It turns a panic into an error, since a damaged record can hold an index that is out of
// range.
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

// decode reads a record, from its blob if it has one. recordErr means that the stored data is unusable. err means that
// the bus failed.
func decode(ctx context.Context, js jetstream.JetStream, m store.Message) (_ core.Record, recordErr, err error) {
	rec, recordErr := unmarshalRecord(m.Data)
	if recordErr != nil || rec.Blob == "" {
		return rec.Record, recordErr, nil
	}
	whole, err := blob.Large.Get(ctx, js, rec.Blob)
	if blob.Unusable(err) {
		return rec.Record, err, nil
	}
	if err == nil {
		rec, recordErr = unmarshalRecord(whole)
	}
	return rec.Record, recordErr, err
}
