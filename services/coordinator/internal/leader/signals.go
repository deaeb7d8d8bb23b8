package leader

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// signal passes a custom event to runs. An event whose body cannot be read ends no wait, and only adds a note.
func (l *leader) signal(ctx context.Context, m store.Message, runs ...*liveRun) error {
	_, event, name, _ := api.SplitEventSubject(m.Subject)
	signal, unreadable := decodeSignal(m.Data)
	now := l.moment()
	for _, run := range runs {
		if err := l.guard(ctx, run, func() error {
			if unreadable != nil {
				return l.writeAll(ctx, run, run.UnreadableSignal(now, m.Sequence, event, name, unreadable)...)
			}
			return l.writeAll(ctx, run, run.Signal(now, m.Sequence, event, name, signal)...)
		}); err != nil {
			return err
		}
	}
	return nil
}

func decodeSignal(body []byte) (api.Signal, error) {
	body = textfile.Decode(body)
	var raw struct{ OK json.RawMessage }
	if json.Unmarshal(body, &raw) == nil && string(raw.OK) == "null" { // a script with an unset value must not signal success
		return api.Signal{}, errors.New("ok must be true or false")
	}
	signal, err := bus.Decode[api.Signal](body)
	if outputs, _ := json.Marshal(signal.Outputs); len(outputs) > api.MaxOutputs {
		return api.Signal{}, fmt.Errorf("the outputs have %d bytes, and may have at most %d", len(outputs), api.MaxOutputs)
	}
	return signal, err
}

// deliverMissedSignals passes a new run the custom events that the loop handled while the run was being prepared.
func (l *leader) deliverMissedSignals(ctx context.Context, run *liveRun) error {
	return l.readPastSignals(ctx, run, run.Start().Events, func(m store.Message) error { return l.signal(ctx, m, run) })
}

// rereadSignals passes a replayed run the custom events that an earlier leader handled without writing a record.
func (l *leader) rereadSignals(ctx context.Context, run *liveRun) error {
	after := run.RereadAfter()
	if after == 0 {
		return nil
	}
	now := l.moment()
	return l.readPastSignals(ctx, run, after, func(m store.Message) error {
		if signal, err := decodeSignal(m.Data); err == nil {
			_, event, name, _ := api.SplitEventSubject(m.Subject)
			run.Reread(now, m.Sequence, event, name, signal)
		}
		return nil
	})
}

// readPastSignals reads the custom events that could concern a run, from after a sequence up to the cursor.
func (l *leader) readPastSignals(ctx context.Context, run *liveRun, after uint64, handle func(store.Message) error) error {
	handled := l.journal.Cursor.Events
	if after >= handled {
		return nil
	}
	query := store.Query{Stream: api.StreamEvents, Subjects: run.SignalFilter(), After: after}
	if query.Subjects == "" {
		return nil
	}
	return store.Read(ctx, l.JS, query, func(m store.Message) error {
		if m.Sequence > handled {
			return store.ErrEnough
		}
		return handle(m)
	})
}
