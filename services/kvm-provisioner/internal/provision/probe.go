package provision

import (
	"context"
	"errors"
	"time"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
)

// probeLifetime is how long a real run trusts an image server's answer. A rollout can take hours, and the image may be
// deleted or restored meanwhile. A check keeps each answer for the whole stage.
const probeLifetime = 10 * time.Second

// serverSilent is the error for an image server that could not be asked.
type serverSilent struct{ cause error }

func (e serverSilent) Error() string { return "cannot ask the image's server: " + e.cause.Error() }

// probeResult is an image server's latest answer about one URL.
type probeResult struct {
	lock   chan struct{} // holds a value while a try reads or replaces the answer
	at     time.Time
	remote image.Remote
	err    error
}

// probe asks an image's server about the image. All tries of a stage share one request.
func (c creation) probe(ctx context.Context, url string) (image.Remote, error) {
	s, err := c.stage(ctx, c.task)
	if err == nil {
		err = c.worker.Allow(allow.Images, url)
	}
	if err != nil {
		return image.Remote{}, err
	}
	entry, _ := s.probes.LoadOrStore(url, &probeResult{lock: make(chan struct{}, 1)})
	r := entry.(*probeResult)
	select {
	case r.lock <- struct{}{}:
		defer func() { <-r.lock }()
	case <-ctx.Done():
		return image.Remote{}, ctx.Err()
	}
	if clock := c.worker.Clock(); r.at.IsZero() || !c.task.Check && clock.Since(r.at) > probeLifetime {
		remote, err := c.images.Probe(ctx, url)
		if ctx.Err() != nil {
			return image.Remote{}, ctx.Err()
		}
		r.at, r.remote, r.err = clock.Now(), remote, err
	}
	if r.err == nil || errors.Is(r.err, allow.ErrRefused) {
		return r.remote, r.err
	}
	if errors.As(r.err, new(image.Unusable)) {
		return r.remote, c.imageError(r.err)
	}
	return r.remote, serverSilent{r.err}
}
