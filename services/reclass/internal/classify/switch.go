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

const (
	// nameSwitch ends the subject of the event that says whether classification is on.
	nameSwitch = "minions"
	// repeatSwitch keeps that event in a stream that drops events after a week.
	repeatSwitch = 24 * time.Hour
)

// SwitchOff records that classification is off, if it was on.
func SwitchOff(ctx context.Context, conn *nats.Conn, w *worker.Worker) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	state, _, err := readSwitch(ctx, js, w)
	if state.Enabled {
		w.Announce(api.WhatClassification, nameSwitch, api.ClassificationSwitch{})
	}
	return err
}

// switchOn returns the state of a classification that is on: since it was recorded as that, or else from this moment.
func switchOn(ctx context.Context, js jetstream.JetStream, w *worker.Worker) (api.ClassificationSwitch, error) {
	state, end, err := readSwitch(ctx, js, w)
	if !state.Enabled {
		state = api.ClassificationSwitch{Enabled: true, After: end}
	}
	return state, err
}

// keepAnnouncing publishes the state at once, and again before the stream drops it.
func keepAnnouncing(ctx context.Context, w *worker.Worker, state api.ClassificationSwitch) error {
	for {
		w.Announce(api.WhatClassification, nameSwitch, state)
		select {
		case <-w.Clock().After(repeatSwitch):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// readSwitch returns the recorded state, which is off if there is none, and the stream's last sequence.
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
		subject := api.EventSubject(api.NounModel, api.WhatClassification, nameSwitch)
		state, _, err = lastEvent[api.ClassificationSwitch](ctx, stream, subject)
		return err
	}, func(err error) { w.Log().Warn().Err(err).Msg("reading again whether classification was on") })
	return state, end, err
}

// lastEvent returns the data and the sequence of the last event on a subject. Both are zero if none can be read.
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
