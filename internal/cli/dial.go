package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

// dial connects to the server that the settings name.
func (a *app) dial(ctx context.Context) (*session, error) {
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
	js, _ := jetstream.New(conn) // only an option can make it fail
	_, err = js.Stream(ctx, api.StreamLog)
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrJetStreamNotEnabled) {
		conn.Close()
		return nil, errors.New("this NATS server is not set up: enable JetStream, and start muster-coordinator on it")
	}
	s := new(session).use(conn)
	s.OnDelay = func(err error) { a.screen.Say("waiting for a coordinator: %v", err) }
	return s, nil
}
