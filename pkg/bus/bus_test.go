package bus_test

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

func TestConnectKeepsCredentialsOutOfErrors(t *testing.T) {
	server, err := broker.Start(broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	address, err := url.Parse(server.URL("viewer"))
	require.NoError(t, err)
	at := "@" + address.Host
	for servers, want := range map[string]string{
		"nats://u:hunter2" + at:                      "at " + address.Host + ": nats: Authorization Violation",
		"hunter2" + at + ",u:x@hunter2" + at:         "at " + address.Host + "," + address.Host + ":",
		"nats://u:hunter2%" + at:                     "is not a URL",
		"nats://" + address.Host + "/hunter2,x" + at: "at " + address.Host + ":",
	} {
		_, err := bus.Connect(servers, "test")
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

type word struct {
	Say string `json:"say"`
}

func TestDecode(t *testing.T) {
	request, err := bus.Decode[word]([]byte(" \n"))
	require.NoError(t, err)
	assert.Zero(t, request)
	for _, body := range []string{`{"sya": "a"}`, `{"say": 1}`, `say`, `{"say": "a"} {"say": "b"}`} {
		_, err := bus.Decode[word]([]byte(body))
		assert.ErrorIs(t, err, &api.Error{Code: api.CodeBadRequest}, body)
	}
}

func TestServe(t *testing.T) {
	const subject = "muster.api.test.say"
	b, waiting := bustest.Start(t), make(chan struct{})
	handle := bus.JSON(func(ctx context.Context, request word) (any, error) {
		switch request.Say {
		case "refuse":
			return nil, api.Errorf(api.CodeNotFound, "first\nsecond")
		case "break":
			return nil, errors.New("broken")
		case "text":
			return []byte("plain"), nil
		case "much":
			return word{strings.Repeat("x", 2<<20)}, nil
		case "wait":
			close(waiting)
			<-ctx.Done()
		}
		return request, nil
	})
	ask := func(say string) (*word, error) { return bus.Request[word](t.Context(), b.Conn, subject, word{say}) }
	stop := b.Go(func(ctx context.Context) error {
		return bus.Serve(ctx, b.Conn, "test", map[string]bus.Handler{subject: handle})
	})
	require.Eventually(t, func() bool { _, err := ask(""); return err == nil }, time.Minute, time.Millisecond)

	slow := make(chan *word)
	go func() { answer, _ := ask("wait"); slow <- answer }()
	<-waiting // the slow request is now in its handler, and must not block the requests below
	for say, code := range map[string]string{
		"refuse": api.CodeNotFound, "break": api.CodeUnavailable, "much": api.CodeBadRequest,
		strings.Repeat("x", 2<<20): api.CodeBadRequest,
	} {
		_, err := ask(say)
		assert.ErrorIs(t, err, &api.Error{Code: code})
	}
	raw, err := b.Conn.RequestWithContext(t.Context(), subject, []byte(`{"say": "refuse"}`))
	require.NoError(t, err)
	assert.JSONEq(t, `{"error": {"code": "not_found", "message": "first\nsecond"}}`, string(raw.Data))
	assert.Equal(t, "first", raw.Header.Get(micro.ErrorHeader))
	raw, err = b.Conn.RequestWithContext(t.Context(), subject, []byte(`{"say": "text"}`))
	require.NoError(t, err)
	assert.Equal(t, "plain", string(raw.Data))

	stop()
	assert.Equal(t, &word{"wait"}, <-slow, "a request under way is answered")
}

func TestRequestThatNobodyServes(t *testing.T) {
	_, err := bus.Request[word](t.Context(), bustest.Start(t).Conn, "muster.api.test.say", nil)
	assert.Equal(t, api.Errorf(api.CodeUnavailable, "no service answers muster.api.test.say"), err)
}
