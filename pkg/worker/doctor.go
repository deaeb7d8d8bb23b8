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

// Doctor makes check answer `muster doctor` for the worker's backend. It must only read. It returns a few words on
// what it found, such as a version, or an error that names the cause and the setting to correct.
func (w *Worker) Doctor(check func(ctx context.Context) (string, error)) {
	w.Answer(api.DoctorSubject(w.name()), func(ctx context.Context, _ []byte) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		trouble, skew := w.trouble(), w.skew(ctx)
		found, err := panics.CatchValue(ctx, func() (string, error) { return check(ctx) })
		if panics.Is(err) {
			found = w.faultMessage(err)
		} else if err != nil {
			found = err.Error()
		}
		parts := slices.DeleteFunc([]string{trouble, found, skew}, func(part string) bool { return part == "" })
		message := strings.ReplaceAll(w.scrub().message(strings.Join(parts, "\n")), "\n", "; ")
		return api.Finding{Service: w.name(), OK: err == nil && trouble == "", Message: message}, nil
	})
}

// trouble names what holds the worker's tries up at the moment, or returns "".
func (w *Worker) trouble() string {
	if damage := w.damage.Load(); damage != nil {
		return "standing by: " + damage.Message
	}
	if w.waits.Load() > 0 {
		return "targets are waiting for file descriptors: " + descriptors.Shortage()
	}
	return ""
}
