package worker

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/pkg/api"
)

// Doctor registers the check that `muster doctor` runs on the worker's backend. The check must not write, and has 15
// seconds. It returns a few words on what it found, such as the backend's version. If the backend is unusable, it
// returns an error that names the cause and the setting to correct.
func (w *Worker) Doctor(check func(ctx context.Context) (string, error)) {
	w.Answer(api.DoctorSubject(w.name()), func(ctx context.Context, _ []byte) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		blocker, skew := w.blocker(), w.skew(ctx)
		found, err := panics.CatchValue(ctx, func() (string, error) { return check(ctx) })
		if panics.Is(err) {
			found = w.describePanic(err)
		} else if err != nil {
			found = err.Error()
		}
		parts := slices.DeleteFunc([]string{blocker, found, skew}, func(part string) bool { return part == "" })
		message := strings.ReplaceAll(w.scrub().message(strings.Join(parts, "\n")), "\n", "; ")
		return api.Finding{Service: w.name(), OK: err == nil && blocker == "", Message: message}, nil
	})
}

// blocker describes what is blocking the worker's tries at the moment, or returns "".
func (w *Worker) blocker() string {
	if damage := w.damage.Load(); damage != nil {
		return "standing by: " + damage.Message
	}
	if w.descriptorWaits.Load() > 0 {
		return "targets are waiting for file descriptors: " + descriptors.Shortage()
	}
	return ""
}
