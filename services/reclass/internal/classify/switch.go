package classify

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Whether classification is on is recorded in a "switch" event, so that a restarted service knows which requests were
// published while it was on.
const (
	// switchName is the last token of the switch event's subject.
	switchName = "minions"
	// republishInterval is how often the switch event is published again. The stream drops events after a week.
	republishInterval = 24 * time.Hour
)

// SwitchOff publishes an event saying that classification is off, if the last such event says that it is on.
func SwitchOff(ctx context.Context, conn *nats.Conn, w *worker.Worker) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	state, _, err := readSwitch(ctx, js, w)
	if state.Enabled {
		w.Announce(api.WhatClassification, switchName, api.ClassificationSwitch{})
	}
	return err
}

// switchOn returns the data of the event which says that classification is on. If classification was on already, it
// returns the data of the existing event. Otherwise the data says to ignore every request that is already in the
// stream.
func switchOn(ctx context.Context, js jetstream.JetStream, w *worker.Worker) (api.ClassificationSwitch, error) {
	state, end, err := readSwitch(ctx, js, w)
	if !state.Enabled {
		state = api.ClassificationSwitch{Enabled: true, After: end}
	}
	return state, err
}

// keepAnnouncing publishes the event which says that classification is on. It publishes at once and then every
// republishInterval, until ctx ends.
func keepAnnouncing(ctx context.Context, w *worker.Worker, state api.ClassificationSwitch) error {
	for {
		w.Announce(api.WhatClassification, switchName, state)
		select {
		case <-w.Clock().After(republishInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// readSwitch returns the last published state of classification (on or off), and the event stream's last sequence. If
// no state was published, classification is off. readSwitch retries until it succeeds or ctx ends.
func readSwitch(
	ctx context.Context, js jetstream.JetStream, w *worker.Worker,
) (state api.ClassificationSwitch, end uint64, err error) {
	err = store.Persist(ctx, func() error {
		stream, err := js.Stream(ctx, api.StreamEvents)
		if err != nil {
			return err
		}
		info, err := store.Info(ctx, js, api.StreamEvents, "")
		if err != nil {
			return err
		}
		end = info.State.LastSeq
		subject := api.EventSubject(api.NounModel, api.WhatClassification, switchName)
		state, _, err = lastEvent[api.ClassificationSwitch](ctx, stream, subject)
		return err
	}, func(err error) { w.Log().Warn().Err(err).Msg("cannot read whether classification was on; retrying") })
	return state, end, err
}

// lastEvent returns the data and the sequence of the last event on a subject. Both are zero if there is no such event,
// or if the event cannot be decoded.
func lastEvent[T any](ctx context.Context, stream jetstream.Stream, subject string) (data T, sequence uint64, err error) {
	last, err := stream.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return data, 0, nil
	}
	if err != nil {
		return data, 0, err
	}
	var event api.Event[T]
	if json.Unmarshal(last.Data, &event) == nil {
		data, sequence = event.Data, last.Sequence
	}
	return data, sequence, nil
}
