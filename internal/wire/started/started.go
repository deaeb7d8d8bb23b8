// Package started reads a run's first record from the log, for the programs that need its plan.
package started

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/api"
)

// Read returns the field "start" of a run's first record. Start is a struct with the parts that the caller needs.
func Read[Start any](ctx context.Context, js jetstream.JetStream, run string) (*Start, error) {
	log, err := js.Stream(ctx, api.StreamLog)
	if err != nil {
		return nil, err
	}
	m, err := log.GetLastMsgForSubject(ctx, api.Record{Run: run, Kind: api.KindStarted}.Subject())
	if err != nil {
		return nil, err
	}
	var record struct {
		// Blob is set if the record is large. The log then holds only this name.
		Blob  string
		Start Start
	}
	if err := json.Unmarshal(m.Data, &record); err != nil || record.Blob == "" {
		return &record.Start, err
	}
	whole, err := blob.Large.Get(ctx, js, record.Blob)
	if err != nil {
		return nil, err
	}
	return &record.Start, json.Unmarshal(whole, &record)
}
