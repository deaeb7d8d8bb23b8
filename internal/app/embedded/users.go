package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/natsserver/roster"
	"github.com/muster-fleet/muster/pkg/action"
)

// rereadUsers is the request that makes `muster up` read its named users again. It carries no data, so only a process
// that can write to the store can change the users. The answer is empty, or the text of an error.
const rereadUsers = "muster.up.users.reread"

// localUser returns the operating system's name for this process's user. In a container, the user may have only an id.
func localUser() string {
	if u, err := user.Current(); err == nil && u.Username != "" {
		return u.Username
	}
	return fmt.Sprint("uid-", os.Getuid())
}

// password returns the password of a fixed user, a worker or a named user.
func (s Store) password(name string) (string, error) {
	metadata, err := s.Metadata()
	if err != nil {
		return "", err
	}
	named, err := roster.Read(string(s))
	for _, n := range named {
		if n.Name == name {
			return broker.NamedPassword(metadata.Secret, n), nil
		}
	}
	if name == access.Operator || name == access.Admin { // a damaged list must not lock out the store's owner
		err = nil
	}
	return broker.Password(metadata.Secret, name), err
}

// serveNamedUsers gives the server the store's named users, now and at each rereadUsers request.
func (h *Host) serveNamedUsers() error {
	load := func() error {
		named, err := roster.Read(string(h.store))
		if err != nil {
			return err
		}
		return h.broker.SetNamed(named)
	}
	if err := load(); err != nil {
		return err
	}
	conn, err := h.connect(access.Admin)
	if err != nil {
		return err
	}
	context.AfterFunc(h.ctx, conn.Close)
	_, err = conn.Subscribe(rereadUsers, func(m *nats.Msg) {
		var answer []byte
		if err := load(); err != nil {
			answer = []byte(err.Error())
		}
		_ = m.Respond(answer) // if this fails, the request times out
	})
	return errors.Join(err, conn.Flush())
}

// AddUser adds a named user to the store of `muster up`. If `muster up` is running, the user can connect at once.
func (s Store) AddUser(ctx context.Context, workers action.Catalog, name, role string) error {
	r, err := roster.Lock(string(s))
	if err != nil {
		return err
	}
	defer r.Unlock()
	if err := r.Add(name, role, workers); err != nil {
		return err
	}
	if err := r.Save(); err != nil {
		return err
	}
	// `muster up` may refuse the name, because its settings may list other workers.
	if err := s.announceUsers(ctx); err != nil {
		return errors.Join(err, r.Remove(name), r.Save())
	}
	return nil
}

// RemoveUser removes a named user from the store of `muster up`. If `muster up` is running, the user's connections are
// closed before RemoveUser returns.
func (s Store) RemoveUser(ctx context.Context, name string) error {
	r, err := roster.Lock(string(s))
	if err != nil {
		return err
	}
	defer r.Unlock()
	if err := r.Remove(name); err != nil {
		return err
	}
	if err := r.Save(); err != nil {
		return err
	}
	if err := s.announceUsers(ctx); err != nil {
		return fmt.Errorf("%s is removed, but may have access until `muster up` is restarted: %w", name, err)
	}
	return nil
}

// announceUsers has a running `muster up` read its users again. If none is running, the next one reads them as it starts.
func (s Store) announceUsers(ctx context.Context) error {
	if !s.Exists() {
		return nil
	}
	lock, conn, err := s.LockOrConnect(ctx)
	if err != nil {
		return err
	}
	if lock != nil {
		lock.Release()
		return nil
	}
	conn.Close()
	admin, err := s.connect(access.Admin)
	if err != nil {
		return err
	}
	defer admin.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	answer, err := admin.RequestWithContext(ctx, rereadUsers, nil)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return errors.New("the `muster up` that is running is too old to have named users, or is stopping; restart it")
	case err != nil:
		return fmt.Errorf("`muster up` does not answer: %w", err)
	case len(answer.Data) > 0:
		return fmt.Errorf("`muster up` refuses the change: %s", answer.Data)
	}
	return nil
}
