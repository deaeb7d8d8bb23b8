package sender

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// WhoAmI is the request that NATS answers with the asking user's permissions. muster's users may send it only since
// commands are stamped.
const WhoAmI = "$SYS.REQ.USER.INFO"

const probeTimeout = 5 * time.Second

// ErrOldUsers is the error for a NATS server whose users are kept apart, but whose configuration stamps nothing.
var ErrOldUsers = errors.New("a NATS server has the users.conf of an older muster, which does not say who sent a command; " +
	"run `muster cluster DIR`, copy nats/ to every server, and send each server SIGHUP")

// Stamps reports whether the coordinator's connection is to a NATS that has muster's accounts, and so stamps commands.
// It returns ErrOldUsers if the coordinator may not receive stamped commands. It waits until NATS can be reached.
func Stamps(ctx context.Context, conn *nats.Conn) (bool, error) {
	for {
		stamps, err := askWhetherStamps(ctx, conn)
		if err == nil || errors.Is(err, ErrOldUsers) || conn.IsClosed() {
			return stamps, err
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func askWhetherStamps(ctx context.Context, conn *nats.Conn) (bool, error) {
	forbidden, err := isForbidden(conn, func() error {
		sub, err := conn.SubscribeSync(Anyone.Stamp("muster.api.run.*"))
		if err != nil {
			return err
		}
		return sub.Unsubscribe()
	})
	if forbidden {
		return false, ErrOldUsers
	}
	if err != nil {
		return false, err
	}
	if forbidden, err := mayNotAskWhoAmI(conn); forbidden || err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reply, err := conn.RequestWithContext(ctx, WhoAmI, nil)
	if err != nil {
		return false, err
	}
	var answer struct {
		Data *struct {
			Permissions struct{ Subscribe struct{ Allow []string } }
		}
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil || answer.Data == nil {
		return false, errors.New("NATS does not say what this user may do")
	}
	namesStamps := func(subject string) bool { return strings.HasPrefix(subject, prefix) }
	return slices.ContainsFunc(answer.Data.Permissions.Subscribe.Allow, namesStamps), nil
}

// CheckUsers returns ErrOldUsers if the connection is that of a role's user, on a server with an older configuration.
func CheckUsers(conn *nats.Conn) error {
	user := strings.TrimPrefix(conn.Opts.InboxPrefix, "_INBOX.") // see bus.Options
	if !slices.Contains([]string{Viewer, CI, Operator}, user) {
		return nil
	}
	if forbidden, _ := mayNotAskWhoAmI(conn); forbidden { // a server that does not answer is for other checks to report
		return ErrOldUsers
	}
	return nil
}

func mayNotAskWhoAmI(conn *nats.Conn) (bool, error) {
	return isForbidden(conn, func() error { return conn.Publish(WhoAmI, nil) })
}

// isForbidden reports whether the server answers an operation with a permissions violation.
func isForbidden(conn *nats.Conn, operation func() error) (bool, error) {
	before := conn.LastError()
	if err := operation(); err != nil {
		return false, err
	}
	if err := conn.FlushTimeout(probeTimeout); err != nil {
		return false, err
	}
	after := conn.LastError()
	return errors.Is(after, nats.ErrPermissionViolation) && !errors.Is(after, before), nil
}
