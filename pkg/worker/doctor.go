package worker

import (
	"context"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// Doctor makes check answer `muster doctor` for the worker's backend. It must only read. It returns a few words on
// what it found, such as a version, or an error that names the cause and the setting to correct.
func (w *Worker) Doctor(check func(ctx context.Context) (string, error)) {
	w.requests[api.DoctorSubject(w.name())] = func(ctx context.Context, _ []byte) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		skew := w.skew(ctx)
		found, err := check(ctx)
		if err != nil {
			found = err.Error()
		}
		if skew != "" {
			found += "; " + skew
		}
		found = strings.ReplaceAll(w.scrub().message(found), "\n", "; ")
		return api.Finding{Service: w.name(), OK: err == nil, Message: found}, nil
	}
}
