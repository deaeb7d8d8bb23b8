package worker

import (
	"context"
	"errors"

	"github.com/jonboulle/clockwork"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/process/backoff"

	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// maxRequestError limits the length of the error message in the answer to a request.
const maxRequestError = 16 << 10

// logPanics returns a context under which panics.Catch logs each panic with its stack. Pass a logger that masks secrets.
func logPanics(ctx context.Context, log *zerolog.Logger) context.Context {
	return panics.WithReporter(ctx, func(caught *panics.Error) {
		log.Error().Str("stack", string(caught.Stack)).Msg(caught.Error())
	})
}

// describePanic returns the message that an operator sees for a panic. The caller must mask secrets in it.
func (w *Worker) describePanic(err error) string {
	return "internal error in " + w.name() + " (its log has the stack trace): " + err.Error()
}

// guard wraps a request handler. A panic then fails only that request, and a very long error message is shortened.
func (w *Worker) guard(handle bus.Handler) bus.Handler {
	return func(ctx context.Context, body []byte) (any, error) {
		value, err := panics.CatchValue(ctx, func() (any, error) { return handle(ctx, body) })
		switch {
		case panics.Is(err): // not api.CodeUnavailable, which would make the caller retry
			return nil, api.Errorf(api.CodeBackend, "%s", w.scrub().message(w.describePanic(err)))
		case err != nil && len(err.Error()) > maxRequestError:
			refusal := api.Errorf(api.CodeUnavailable, "%v", err)
			errors.As(err, &refusal)
			return nil, api.Errorf(refusal.Code, "%s", shorten(w.scrub().text(refusal.Message), maxRequestError))
		}
		return value, err
	}
}

// keepWatching runs a function that was registered with Watch, and restarts it after each panic. The worker keeps its
// lease, and its tries go on.
func (w *Worker) keepWatching(ctx context.Context, watch func(context.Context) error) error {
	delay := backoff.New(firstRetryDelay, maxRetryDelay)
	for {
		watching, stop := context.WithCancel(ctx)
		err := panics.Catch(watching, func() error { return watch(watching) })
		stop()
		if !panics.Is(err) {
			return err
		}
		if err := delay.Wait(ctx, clockwork.NewRealClock()); err != nil {
			return err
		}
	}
}
