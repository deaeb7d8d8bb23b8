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

// Connect opens a connection that reconnects for ever. urls is one URL or several with commas between.
// Nothing is buffered while it is down, so a write that was given up on cannot arrive later.
// On a cluster it leaves a server that cannot serve muster's streams for one that can.
func Connect(urls, name string, options ...nats.Option) (*nats.Conn, error) {
	conn, err := nats.Connect(urls, Options(name, options...)...)
	if err != nil {
		var bad *url.Error // its text quotes the URL, password and all
		if errors.As(err, &bad) {
			return nil, errors.New("the NATS server's address is not a URL such as nats://user:password@host:4222")
		}
		if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
			err = fmt.Errorf("%w; name the authority's certificate with NATS_CA", err)
		}
		return nil, fmt.Errorf("connect to NATS at %s: %w", hosts(urls), err)
	}
	return conn, nil
}

// Options returns the options that Connect uses, with some more.
func Options(name string, more ...nats.Option) []nats.Option {
	return slices.Concat([]nats.Option{
		nats.Name(name), nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond), nats.ReconnectBufSize(-1),
		// A frozen server is left for another well within a lease.
		nats.PingInterval(2 * time.Second), nats.MaxPingsOutstanding(2),
	}, more, []nats.Option{ownInbox, servers.KeepServed})
}

// ownInbox puts the connection's inboxes under _INBOX.<user>, the only place where muster's configuration of NATS lets a
// stream push messages to that user. Wherever _INBOX.> is allowed, so is this.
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
			if _, hasPassword := address.User.Password(); hasPassword { // without one, it is a token and no name
				return address.User.Username()
			}
		}
	}
	return o.User
}

// credentials takes in commas, which a password may hold, even at the price of a host that has no credentials.
var credentials = regexp.MustCompile(`(^|,)[^@]*(@[^,@]*)*@`)

// hosts leaves out the credentials.
func hosts(urls string) string { return credentials.ReplaceAllString(urls, "$1") }

// Request sends body as JSON and decodes the answer. A refusal is an *api.Error, and so is getting no answer,
// with api.CodeUnavailable.
func Request[Answer any](ctx context.Context, conn *nats.Conn, subject string, body any) (*Answer, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, fmt.Errorf("encode the request for %s: %w", subject, err)
	}
	msg, err := conn.RequestWithContext(ctx, subject, data)
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return nil, api.Errorf(api.CodeBadRequest, "the request for %s is larger than the server allows", subject)
	case errors.Is(err, nats.ErrNoResponders):
		return nil, api.Errorf(api.CodeUnavailable, "no service answers %s", subject)
	case err != nil && errors.Is(conn.LastError(), nats.ErrPermissionViolation) &&
		strings.Contains(conn.LastError().Error(), strconv.Quote(subject)):
		return nil, api.Errorf(api.CodeNotAllowed, "this NATS user may not ask %s", subject)
	case err != nil:
		return nil, api.Errorf(api.CodeUnavailable, "no answer to %s: %v", subject, err)
	}
	if msg.Header.Get(errorCodeHeader) != "" {
		var refusal errorBody
		if err := json.Unmarshal(msg.Data, &refusal); err != nil || refusal.Error == nil {
			return nil, fmt.Errorf("%s refused with an unreadable error", subject)
		}
		return nil, refusal.Error
	}
	answer := new(Answer)
	if err := json.Unmarshal(msg.Data, answer); err != nil {
		return nil, fmt.Errorf("decode the answer to %s: %w", subject, err)
	}
	return answer, nil
}
