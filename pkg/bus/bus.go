// Package bus connects to muster's NATS server, and makes and serves its JSON requests.
package bus

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/pkg/api"
)

// Connect opens a connection that keeps reconnecting after any outage. urls is one URL, or several separated by commas.
//
// The connection buffers nothing while it is down, so a write that has failed cannot arrive later. On a cluster, the
// connection moves to another server if its own server cannot serve muster's streams.
func Connect(urls, name string, options ...nats.Option) (*nats.Conn, error) {
	conn, err := nats.Connect(urls, Options(name, options...)...)
	if err != nil {
		var bad *url.Error // do not wrap this error: its text quotes the URL, including the password
		if errors.As(err, &bad) {
			return nil, errors.New("the NATS server's address is not a URL such as nats://user:password@host:4222")
		}
		if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
			err = fmt.Errorf("%w; name the file of the CA's certificate with NATS_CA", err)
		}
		return nil, fmt.Errorf("connect to NATS at %s: %w", withoutCredentials(urls), err)
	}
	return conn, nil
}

// Options returns the NATS options that Connect uses, together with the extra options in more.
func Options(name string, more ...nats.Option) []nats.Option {
	return slices.Concat([]nats.Option{
		nats.Name(name), nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond), nats.ReconnectBufSize(-1),
		// These pings detect a frozen server in time to reconnect before a lease expires.
		nats.PingInterval(2 * time.Second), nats.MaxPingsOutstanding(2),
	}, more, []nats.Option{ownInbox, servers.KeepServed})
}

// ownInbox puts the connection's inboxes under _INBOX.<user>. muster's NATS configuration lets a stream push messages to
// a user only under that prefix. The prefix also works on a server that allows all of _INBOX.>.
func ownInbox(o *nats.Options) error {
	if user := userOf(o); o.InboxPrefix == "" && api.CheckToken(user) == nil {
		o.InboxPrefix = "_INBOX." + user
	}
	return nil
}

func userOf(o *nats.Options) string {
	for _, server := range o.Servers {
		if !strings.Contains(server, "://") {
			server = "nats://" + server
		}
		if address, err := url.Parse(server); err == nil {
			if _, hasPassword := address.User.Password(); hasPassword { // a name without a password is a token, not a user
				return address.User.Username()
			}
		}
	}
	return o.User
}

// credentials matches the "user:password@" of each URL in a list. A password may contain commas, so the match may also
// swallow an earlier URL that has no credentials. That is better than printing part of a password.
var credentials = regexp.MustCompile(`(^|,)[^@]*(@[^,@]*)*@`)

// withoutCredentials removes the users and passwords from a list of URLs.
func withoutCredentials(urls string) string { return credentials.ReplaceAllString(urls, "$1") }

// Request sends body as JSON and decodes the answer. If the service refuses the request, the error is an *api.Error. If
// no answer comes, the error is an *api.Error with api.CodeUnavailable.
func Request[Answer any](ctx context.Context, conn *nats.Conn, subject string, body any) (*Answer, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, fmt.Errorf("encode the request for %s: %w", subject, err)
	}
	msg, err := conn.RequestWithContext(ctx, subject, data)
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return nil, api.Errorf(api.CodeBadRequest, "the request for %s is larger than the server allows (max_payload)", subject)
	case errors.Is(err, nats.ErrNoResponders):
		return nil, api.Errorf(api.CodeUnavailable, "no service answers %s", subject)
	case err != nil && errors.Is(conn.LastError(), nats.ErrPermissionViolation) &&
		strings.Contains(conn.LastError().Error(), strconv.Quote(subject)):
		return nil, api.Errorf(api.CodeNotAllowed, "this NATS user may not send requests to %s", subject)
	case err != nil:
		return nil, api.Errorf(api.CodeUnavailable, "no answer to %s: %v", subject, err)
	}
	if msg.Header.Get(errorCodeHeader) != "" {
		var refusal errorBody
		if err := json.Unmarshal(msg.Data, &refusal); err != nil || refusal.Error == nil {
			return nil, fmt.Errorf("the request to %s failed, and the error in the answer cannot be decoded", subject)
		}
		return nil, refusal.Error
	}
	answer := new(Answer)
	if err := json.Unmarshal(msg.Data, answer); err != nil {
		return nil, fmt.Errorf("decode the answer to %s: %w", subject, err)
	}
	return answer, nil
}
