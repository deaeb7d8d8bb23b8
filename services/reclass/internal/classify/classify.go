// Package classify acts on the minions that ask for a place in the model, or to be taken out of it.
//
// Their requests wait in the stream of events, and are taken in order. Each is answered there, and the answer names the
// request's sequence, so the last answer says where to go on after a restart. A request whose answer was not stored is
// carried out again, which changes nothing more. A request from before classification was switched on is never carried out.
package classify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/reclass/spec"
)

const (
	// batchSize bounds the requests that share one generate, which reads the whole model.
	batchSize = 100
	// askAgain is the pause while the model cannot be edited.
	askAgain = 2 * time.Second
)

// answers gives the event that answers each request.
var answers = map[string]string{api.WhatClassify: api.WhatClassified, api.WhatDeclassify: api.WhatDeclassified}

type request struct {
	store.Message
	what, minion string
}

type classifier struct {
	worker *worker.Worker
	editor *modeledit.Editor
}

// Serve answers requests until ctx ends.
func Serve(ctx context.Context, conn *nats.Conn, w *worker.Worker, editor *modeledit.Editor) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	state, err := switchOn(ctx, js, w)
	if err != nil {
		return err
	}
	c, waiting := classifier{w, editor}, make(chan request, batchSize)
	g, ctx := errgroup.WithContext(ctx)
	start := func(fn func() error) { g.Go(func() error { return panics.Catch(ctx, fn) }) }
	start(func() error { return keepAnnouncing(ctx, w, state) })
	start(func() error { return c.follow(ctx, js, state.After, waiting) })
	start(func() error {
		for {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case first := <-waiting:
				batch := []request{first}
				for range min(len(waiting), batchSize-1) {
					batch = append(batch, <-waiting)
				}
				c.answer(ctx, batch)
			}
		}
	})
	return g.Wait()
}

// follow queues the requests after a sequence that have no answer, and then each new one.
func (c classifier) follow(ctx context.Context, js jetstream.JetStream, after uint64, waiting chan<- request) error {
	query := store.Query{Stream: api.StreamEvents, Subjects: api.EventSubject(api.NounMinion, "*", ">"), After: after}
	return store.Persist(ctx, func() error {
		answered, err := lastAnswered(ctx, js)
		if err != nil {
			return err
		}
		query.After = max(query.After, answered)
		return store.Follow(ctx, js, query, func(m store.Message) error {
			if _, what, minion, _ := api.SplitEventSubject(m.Subject); answers[what] != "" {
				select {
				case waiting <- request{m, what, minion}:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			query.After = m.Sequence
			return nil
		})
	}, func(err error) { c.worker.Log().Warn().Err(err).Msg("reading the minions' requests again") })
}

func lastAnswered(ctx context.Context, js jetstream.JetStream) (sequence uint64, err error) {
	stream, err := js.Stream(ctx, api.StreamEvents)
	if err != nil {
		return 0, err
	}
	for _, what := range answers {
		answer, answeredAt, err := lastEvent[api.Classified](ctx, stream, api.EventSubject(api.NounModel, what, ">"))
		if err != nil {
			return 0, err
		}
		sequence = max(sequence, min(answer.Sequence, answeredAt))
	}
	return sequence, nil
}

// answer carries requests out. As in the formula, the declared nodes are then generated again, since they may be made
// of the cluster parameters.
func (c classifier) answer(ctx context.Context, batch []request) {
	outcomes, succeeded := make([]*api.Edit, len(batch)), false
	for i, r := range batch {
		edit, err := r.edit()
		if err == nil {
			outcomes[i], err = c.apply(ctx, edit)
		}
		if succeeded = succeeded || err == nil; err != nil {
			outcomes[i] = &api.Edit{Name: r.minion, Result: new(false), Comment: err.Error(), Changes: map[string]any{}}
		}
	}
	var failed error
	if succeeded {
		_, failed = c.apply(ctx, modeledit.Generate())
	}
	for i, r := range batch {
		if ctx.Err() != nil {
			return
		}
		outcome := outcomes[i]
		if !*outcome.Result {
			c.worker.Log().Warn().Str("minion", r.minion).Msgf("cannot %s: %s", r.what, outcome.Comment)
		} else if failed != nil {
			outcome.Warnings = append(outcome.Warnings, fmt.Sprintf("the declared nodes were not generated: %v", failed))
		}
		outcome.Changes = map[string]any{} // they hold values; the events of the changes say what was written
		c.worker.Announce(answers[r.what], r.minion, api.Classified{Sequence: r.Sequence, Edit: *outcome})
	}
}

func (r request) edit() (modeledit.Edit, error) {
	if r.what == api.WhatDeclassify {
		return modeledit.Declassify(r.minion), nil
	}
	var event api.Event[*api.Classification]
	decoder := json.NewDecoder(bytes.NewReader(r.Data))
	if decoder.UseNumber(); decoder.Decode(&event) != nil || event.Data == nil {
		return nil, errors.New(`the event must be JSON such as {"data": {"node_data": {"node_ip": "192.0.2.7"}}}`)
	}
	params := spec.DynamicNodePresentParams{Name: r.minion, NodeData: event.Data.NodeData}
	return modeledit.DynamicNodePresent(params), nil
}

// apply waits for as long as the model cannot be edited. A minion asks only once, and the fault is not its own.
func (c classifier) apply(ctx context.Context, edit modeledit.Edit) (*api.Edit, error) {
	for said := ""; ; {
		outcome, err := c.editor.Apply(ctx, edit, modeledit.Options{Announce: c.worker.Announce})
		if !errors.Is(err, &api.Error{Code: api.CodeUnavailable}) || ctx.Err() != nil {
			return outcome, err
		}
		if err.Error() != said {
			said = err.Error()
			c.worker.Log().Warn().Err(err).Msg("minions are waiting to be classified")
		}
		select {
		case <-ctx.Done():
		case <-c.worker.Clock().After(askAgain):
		}
	}
}
