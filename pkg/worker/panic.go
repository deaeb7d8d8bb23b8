package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// maxRefusal bounds the message with which a request is refused.
const maxRefusal = 16 << 10

// logPanics returns a context under which each panic that is caught is logged with its stack. The log must scrub.
func logPanics(ctx context.Context, log *zerolog.Logger) context.Context {
	return panics.WithReporter(ctx, func(caught *panics.Error) {
		log.Error().Str("stack", string(caught.Stack)).Msg(caught.Error())
	})
}

// faultMessage describes a panic to an operator. It has yet to be scrubbed.
func (w *Worker) faultMessage(err error) string {
	return "a fault in " + w.name() + ", whose log has the details: " + err.Error()
}

// guard makes a panic in a handler the answer to that one request, and bounds the handler's refusals.
func (w *Worker) guard(handle bus.Handler) bus.Handler {
	return func(ctx context.Context, body []byte) (any, error) {
		value, err := panics.CatchValue(ctx, func() (any, error) { return handle(ctx, body) })
		switch {
		case panics.Is(err): // under api.CodeUnavailable, the caller would ask again
			return nil, api.Errorf(api.CodeBackend, "%s", w.scrub().message(w.faultMessage(err)))
		case err != nil && len(err.Error()) > maxRefusal:
			refusal := api.Errorf(api.CodeUnavailable, "%v", err)
			errors.As(err, &refusal)
			return nil, api.Errorf(refusal.Code, "%s", shorten(w.scrub().text(refusal.Message), maxRefusal))
		}
		return value, err
	}
}

// keepWatching starts a watcher again after a panic. The worker keeps its lease, and its tries go on.
func (w *Worker) keepWatching(ctx context.Context, watch func(context.Context) error) error {
	for pause := askAgain; ; pause = min(2*pause, askAgainMax) {
		watching, stop := context.WithCancel(ctx)
		err := panics.Catch(watching, func() error { return watch(watching) })
		stop()
		if !panics.Is(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
