package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/worker"
)

// leaseHolder is the name under which every embedded service takes its lease. All processes use the same name, so that a
// process need not wait for the leases of a killed predecessor to expire. That is safe because the store's lock allows
// only one process at a time.
const leaseHolder = "embedded"

// Service is a service that a Host can run.
type Service struct {
	// Name is the name of the service's lease. If it is empty, Serve does not wait for the service to start.
	Name string
	// User is the NATS user that the service connects as. It defaults to the worker that Name names. If Name is empty too,
	// the user is the operator.
	User string
	// Run runs the service until its context ends.
	Run func(context.Context, worker.Config) error
	// child is set for an outside worker, whose program runs in place of Run.
	child *child
}

// Serve starts services, and returns once each of them holds its lease. It returns early with an error if a service
// rejects its settings.
//
// If the host has a store and one of the services is the coordinator, the coordinator starts first. The other services
// start only if the coordinator finds the log undamaged.
func (h *Host) Serve(ctx context.Context, services ...Service) error {
	i := slices.IndexFunc(services, func(s Service) bool { return s.User == access.Coordinator })
	if i < 0 || h.store == "" {
		return h.rootCause(h.start(ctx, services...))
	}
	err := h.start(ctx, services[i])
	if err == nil {
		err = h.awaitCoordinator(ctx)
	}
	if err == nil {
		err = h.start(ctx, slices.Delete(slices.Clone(services), i, i+1)...)
	}
	return h.rootCause(err)
}

// start starts the services together, and waits until each named service holds its lease.
func (h *Host) start(ctx context.Context, services ...Service) error {
	for _, s := range services {
		if s.child != nil {
			h.services.Go(func() { h.runChild(s) })
			continue
		}
		service, _ := SplitWorkerName(s.Name)
		conn, err := h.connect(cmp.Or(s.User, service, access.Operator))
		if err != nil {
			return err
		}
		h.services.Go(func() {
			defer conn.Close()
			if err := s.Run(h.ctx, worker.Config{Conn: conn, Holder: leaseHolder, Clock: h.clock, Log: h.log}); err != nil {
				h.fail(h.rootCause(fmt.Errorf("%s: %w", s.Name, err)))
			}
		})
	}
	for _, s := range services {
		if s.Name == "" {
			continue
		}
		if err := h.awaitLease(ctx, s.Name); err != nil {
			return err
		}
	}
	return nil
}

func (h *Host) awaitLease(ctx context.Context, name string) error {
	began := time.Now()
	for {
		if err := h.sleepBetweenPolls(ctx, began); err != nil {
			return err
		}
		if held, _ := lease.Held(ctx, h.JetStream(), name); held {
			return nil
		}
	}
}

// awaitCoordinator returns once the coordinator answers a request. The coordinator answers only after it has checked
// and replayed the log.
func (h *Host) awaitCoordinator(ctx context.Context) error {
	began := time.Now()
	for {
		requestCtx, cancel := context.WithTimeout(ctx, 5*time.Second)
		_, err := bus.Request[api.RunList](requestCtx, h.Conn, api.SubjectRunList, api.ListRequest{})
		cancel()
		if !errors.Is(err, &api.Error{Code: api.CodeUnavailable}) {
			return err
		}
		if err := h.sleepBetweenPolls(ctx, began); err != nil {
			return err
		}
	}
}

// sleepBetweenPolls waits briefly for a service that is starting. Most start at once, so the first waits are the
// shortest. It returns an error if the host fails or ctx ends.
func (h *Host) sleepBetweenPolls(ctx context.Context, began time.Time) error {
	wait := min(max(time.Since(began)/10, time.Millisecond), 5*time.Millisecond)
	select {
	case err := <-h.Failed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait):
		return nil
	}
}

// fail sends err to h.Failed, unless an earlier error is still waiting there.
func (h *Host) fail(err error) {
	select {
	case h.Failed <- err:
	default:
	}
}
