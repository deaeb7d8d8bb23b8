package cli

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// dial connects to the server that the settings name, and says at once if the bus has a fault.
func (a *app) dial(ctx context.Context) (*session, error) {
	s, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	fault := s.health(ctx)
	if errors.Is(fault, store.ErrNotSetUp) || errors.Is(fault, store.ErrNoJetStream) {
		s.close()
		return nil, fault
	}
	var said atomic.Value
	say := func(prefix string, err error) {
		if said.Swap(err.Error()) != err.Error() {
			a.screen.Say("%s: %v", prefix, err)
		}
	}
	// A damaged store is left to the coordinator, which refuses every request but a repair.
	if errors.Is(fault, &api.Error{Code: api.CodeUnavailable}) && ctx.Err() == nil {
		say("warning", fault)
	}
	s.OnDelay = func(err error) { say("waiting for a coordinator", err) }
	return s, nil
}

func (s *session) health(ctx context.Context) error {
	js, _ := jetstream.New(s.conn) // only an option can make it fail
	return store.CheckHealth(ctx, js)
}

// connect refuses a server that muster cannot use. On a cluster it returns on a server that works, if there is one.
func (a *app) connect(ctx context.Context) (*session, error) {
	// NATS only drops what a user may not send, and says so on the side.
	conn, err := a.settings.Connect("muster", nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		_, what, _ := strings.Cut(err.Error(), "Violation for ")
		// An upload that fails tries to purge what it has sent, which is the coordinator's to do. Its own error says more.
		if errors.Is(err, nats.ErrPermissionViolation) && !strings.Contains(what, ".PURGE.") {
			a.abort(api.Errorf(api.CodeNotAllowed, "this NATS user may not do that: NATS refuses a %s", what))
		}
	}))
	if err != nil {
		return nil, err
	}
	if err := servers.Check(conn); err != nil {
		conn.Close()
		return nil, err
	}
	servers.Move(ctx, conn)
	return new(session).use(conn), nil
}
