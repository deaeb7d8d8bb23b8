package worker

import (
	"context"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// Doctor makes check answer `muster doctor` for the worker's backend. It must only read. It returns a few words on
// what it found, such as a version, or an error that names the cause and the setting to correct, and holds no secret.
func (w *Worker) Doctor(check func(ctx context.Context) (string, error)) {
	name := task.Worker(w.service.Name, w.cfg.Backend)
	w.requests[api.DoctorSubject(name)] = func(ctx context.Context, _ []byte) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		found, err := check(ctx)
		if err != nil {
			found = strings.ReplaceAll(err.Error(), "\n", "; ")
		}
		return api.Finding{Service: name, OK: err == nil, Message: clip(found)}, nil
	}
}
