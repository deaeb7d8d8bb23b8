// Package classify handles requests from minions to be added to the model (classify) or removed from it (declassify).
//
// The requests are events in the event stream, and are handled in order. Each answer is an event too, and carries the
// stream sequence of its request. So after a restart, the last answer shows where to resume. A request whose answer was
// not stored is handled again, which is safe because edits are idempotent. Requests that were published before
// classification was switched on are never handled.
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
	// batchSize is the largest number of requests in a batch. The declared nodes are regenerated once for each batch
	// instead of once for each request, because modeledit.Generate reads the whole model and is slow.
	batchSize = 100
	// retryDelay is the pause between attempts while the model cannot be edited.
	retryDelay = 2 * time.Second
)

// answerEvents maps each kind of request to the kind of event that answers it.
var answerEvents = map[string]string{api.WhatClassify: api.WhatClassified, api.WhatDeclassify: api.WhatDeclassified}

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
	c, queue := classifier{w, editor}, make(chan request, batchSize)
	g, ctx := errgroup.WithContext(ctx)
	start := func(fn func() error) { g.Go(func() error { return panics.Catch(ctx, fn) }) }
	start(func() error { return keepAnnouncing(ctx, w, state) })
	start(func() error { return c.follow(ctx, js, state.After, queue) })
	start(func() error {
		for {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case first := <-queue:
				batch := []request{first}
				for range min(len(queue), batchSize-1) {
					batch = append(batch, <-queue)
				}
				c.answer(ctx, batch)
			}
		}
	})
	return g.Wait()
}

// follow sends requests to the queue, in order, until ctx ends. It starts after the given stream sequence, or after the
// last request that was answered if that is later.
func (c classifier) follow(ctx context.Context, js jetstream.JetStream, after uint64, queue chan<- request) error {
	query := store.Query{Stream: api.StreamEvents, Subjects: api.EventSubject(api.NounMinion, "*", ">"), After: after}
	return store.Persist(ctx, func() error {
		answered, err := lastAnswered(ctx, js)
		if err != nil {
			return err
		}
		query.After = max(query.After, answered)
		return store.Follow(ctx, js, query, func(m store.Message) error {
			if _, what, minion, _ := api.SplitEventSubject(m.Subject); answerEvents[what] != "" {
				select {
				case queue <- request{m, what, minion}:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			query.After = m.Sequence
			return nil
		})
	}, func(err error) {
		c.worker.Log().Warn().Err(err).Msg("cannot read the minions' classification requests; retrying")
	})
}

// lastAnswered returns the stream sequence of the last request that has an answer, or 0 if none has.
func lastAnswered(ctx context.Context, js jetstream.JetStream) (sequence uint64, err error) {
	stream, err := js.Stream(ctx, api.StreamEvents)
	if err != nil {
		return 0, err
	}
	for _, what := range answerEvents {
		answer, answeredAt, err := lastEvent[api.Classified](ctx, stream, api.EventSubject(api.NounModel, what, ">"))
		if err != nil {
			return 0, err
		}
		// An answer holds the sequence of its request, which must be lower than the answer's own sequence. Cap a higher
		// value, or else later requests would be skipped.
		sequence = max(sequence, min(answer.Sequence, answeredAt))
	}
	return sequence, nil
}

// answer carries out a batch of requests and publishes their answers. Like the formula, it regenerates the declared
// nodes after the edits, because their files may depend on cluster parameters that the edits changed.
func (c classifier) answer(ctx context.Context, batch []request) {
	outcomes, succeeded := make([]*api.Edit, len(batch)), false
	for i, r := range batch {
		edit, err := r.edit()
		if err == nil {
			outcomes[i], err = c.apply(ctx, edit)
		}
		if err != nil {
			outcomes[i] = &api.Edit{Name: r.minion, Result: new(false), Comment: err.Error(), Changes: map[string]any{}}
			continue
		}
		succeeded = true
	}
	var generateErr error
	if succeeded {
		_, generateErr = c.apply(ctx, modeledit.Generate())
	}
	for i, r := range batch {
		if ctx.Err() != nil {
			return
		}
		outcome := outcomes[i]
		if !*outcome.Result {
			c.worker.Log().Warn().Str("minion", r.minion).Msgf("cannot %s: %s", r.what, outcome.Comment)
		} else if generateErr != nil {
			outcome.Warnings = append(outcome.Warnings, fmt.Sprintf("the declared nodes were not generated: %v", generateErr))
		}
		// Changes can quote the model's values, so the answer leaves them out. Each change has its own event anyway.
		outcome.Changes = map[string]any{}
		c.worker.Announce(answerEvents[r.what], r.minion, api.Classified{Sequence: r.Sequence, Edit: *outcome})
	}
}

func (r request) edit() (modeledit.Edit, error) {
	if r.what == api.WhatDeclassify {
		return modeledit.Declassify(r.minion), nil
	}
	var event api.Event[*api.Classification]
	decoder := json.NewDecoder(bytes.NewReader(r.Data))
	decoder.UseNumber()
	if err := decoder.Decode(&event); err != nil || event.Data == nil {
		return nil, errors.New(`the event must be JSON such as {"data": {"node_data": {"node_ip": "192.0.2.7"}}}`)
	}
	params := spec.DynamicNodePresentParams{Name: r.minion, NodeData: event.Data.NodeData}
	return modeledit.DynamicNodePresent(params), nil
}

// apply applies an edit, and retries for as long as the model is unavailable. Giving up would lose a valid request,
// because a minion asks only once.
func (c classifier) apply(ctx context.Context, edit modeledit.Edit) (*api.Edit, error) {
	var lastLogged string
	for {
		outcome, err := c.editor.Apply(ctx, edit, modeledit.Options{Announce: c.worker.Announce})
		if !errors.Is(err, &api.Error{Code: api.CodeUnavailable}) || ctx.Err() != nil {
			return outcome, err
		}
		if err.Error() != lastLogged {
			lastLogged = err.Error()
			c.worker.Log().Warn().Err(err).Msg("cannot edit the model, so minions are waiting to be classified")
		}
		select {
		case <-ctx.Done():
		case <-c.worker.Clock().After(retryDelay):
		}
	}
}
