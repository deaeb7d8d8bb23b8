package cli

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// dial connects to the server that the settings name, and checks its streams. It fails if the server is not set up for
// muster, and prints a warning if the streams are unavailable.
func (a *app) dial(ctx context.Context) (*session.Session, error) {
	s, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	healthErr := store.CheckHealth(ctx, jetStream(s))
	if errors.Is(healthErr, store.ErrNotSetUp) || errors.Is(healthErr, store.ErrNoJetStream) {
		s.Close()
		return nil, healthErr
	}
	var lastMessage atomic.Value
	sayUnlessRepeated := func(prefix string, err error) {
		previous := lastMessage.Swap(err.Error())
		if previous != err.Error() {
			a.screen.Say("%s: %v", prefix, err)
		}
	}
	// A damaged store needs no warning here, because the coordinator refuses every request except a repair.
	if errors.Is(healthErr, &api.Error{Code: api.CodeUnavailable}) && ctx.Err() == nil {
		sayUnlessRepeated("warning", healthErr)
	}
	s.OnDelay = func(err error) { sayUnlessRepeated("waiting for a coordinator", err) }
	return s, nil
}

// connect is dial without the check of the streams. It fails for a NATS server that muster cannot use. In a cluster, it
// moves the connection to a working server, if there is one.
func (a *app) connect(ctx context.Context) (*session.Session, error) {
	conn, err := a.settings.Connect("muster", nats.ErrorHandler(a.abortIfForbidden))
	if err != nil {
		return nil, err
	}
	if err := servers.Check(conn); err != nil {
		conn.Close()
		return nil, err
	}
	servers.Move(ctx, conn)
	return a.sessions.Remote(conn), nil
}

// abortIfForbidden ends the command when NATS reports a permission violation. NATS drops a forbidden request and reports
// it only to the connection's error handler, so the request itself would just time out.
func (a *app) abortIfForbidden(_ *nats.Conn, _ *nats.Subscription, err error) {
	_, operation, _ := strings.Cut(err.Error(), "Violation for ")
	// A failed upload tries to purge its chunks, which only the coordinator may do. That violation is ignored, because
	// the upload's own error is more useful.
	// `muster doctor` explains a refusal of WhoAmI itself.
	ignored := strings.Contains(operation, ".PURGE.") || strings.Contains(operation, sender.WhoAmI)
	if errors.Is(err, nats.ErrPermissionViolation) && !ignored {
		a.abort(api.Errorf(api.CodeNotAllowed, "this NATS user may not do that: NATS refuses a %s", operation))
	}
}

func jetStream(s *session.Session) jetstream.JetStream {
	js, _ := jetstream.New(s.Conn()) // cannot fail without options
	return js
}
