package broker

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"slices"
	"sync"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/pkg/action"
)

// logins authenticates the server's clients, so that users can change without a reload of the server's configuration. A
// reload takes down every account's imports for a moment, and loses the messages that are sent in that moment.
type logins struct {
	server  *server.Server
	workers action.Catalog

	changing sync.Mutex // held during SetNamed
	named    []access.Named

	mu    sync.RWMutex
	users map[string]*server.User
}

// takeOverLogins moves the users out of the server's options.
func takeOverLogins(options *server.Options, workers action.Catalog) *logins {
	l := &logins{workers: workers, users: map[string]*server.User{}}
	for _, u := range options.Users {
		l.users[u.Username] = u
	}
	options.Users, options.CustomClientAuthentication = nil, l
	return l
}

// Check implements server.Authentication. It holds the lock until the client has joined its account, so that a removal
// either refuses the client or finds it there.
func (l *logins) Check(client server.ClientAuthentication) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	given := client.GetOpts()
	u := l.users[given.Username]
	if u == nil || subtle.ConstantTimeCompare([]byte(given.Password), []byte(u.Password)) == 0 {
		return false
	}
	account, err := l.server.LookupAccount(u.Account.Name) // the server works with copies of the options' accounts
	if err != nil {
		return false
	}
	client.RegisterUser(&server.User{Username: u.Username, Permissions: u.Permissions, Account: account})
	return true
}

func (l *logins) password(user string) string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if u := l.users[user]; u != nil {
		return u.Password
	}
	return ""
}

// NamedPassword derives a named user's password from the broker's Config.Secret.
func NamedPassword(secret string, n access.Named) string { return Password(secret, n.Name+"/"+n.ID) }

// SetNamed replaces the named users. When it returns, a new user can connect, and a removed user's connections are closed.
// Other users notice nothing. If the list fails access.Check, nothing changes.
func (b *Broker) SetNamed(named []access.Named) error {
	l := b.logins
	if err := access.Check(l.workers, named); err != nil {
		return err
	}
	l.changing.Lock()
	defer l.changing.Unlock()
	for i, n := range slices.Backward(l.named) {
		if !slices.Contains(named, n) {
			l.named = slices.Delete(l.named, i, i+1)
			if err := l.remove(n.Name); err != nil {
				return fmt.Errorf("close the connections of %s: %w", n.Name, err)
			}
		}
	}
	for _, n := range named {
		if !slices.Contains(l.named, n) {
			if err := l.add(n, NamedPassword(b.secret, n)); err != nil {
				return fmt.Errorf("add the NATS user %s: %w", n.Name, err)
			}
			l.named = append(l.named, n)
		}
	}
	return nil
}

func (l *logins) add(n access.Named, password string) error {
	// NATS cannot delete an account, so a user who is added again needs an account with another name.
	account, err := l.server.RegisterAccount(n.Name + "-" + rand.Text())
	if err != nil {
		return err
	}
	rights, imports := n.Account(l.workers)
	for _, i := range imports {
		if err := l.addImport(account, i); err != nil {
			return fmt.Errorf("import %s: %w", i.Subject, err)
		}
	}
	publish, subscribe := rights.Allowed()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users[n.Name] = &server.User{Username: n.Name, Password: password, Account: account, Permissions: &server.Permissions{
		Publish: &server.SubjectPermission{Allow: publish}, Subscribe: &server.SubjectPermission{Allow: subscribe},
	}}
	return nil
}

func (l *logins) addImport(into *server.Account, i access.Import) error {
	from, err := l.server.LookupAccount(i.Account)
	if err != nil {
		return err
	}
	if i.Stream {
		if err := from.AddStreamExport(i.Subject, nil); err != nil {
			return err
		}
		return into.AddMappedStreamImport(from, i.Subject, i.As)
	}
	if !from.IsExportService(i.Subject) {
		if err := exportService(from, i); err != nil {
			return err
		}
	}
	return into.AddServiceImport(from, i.As, i.Subject)
}

func exportService(from *server.Account, i access.Import) error {
	replies := server.Singleton
	if i.ManyReplies() {
		replies = server.Streamed
	}
	if err := from.AddServiceExportWithResponse(i.Subject, replies, nil); err != nil || i.ReplyTimeout() == 0 {
		return err
	}
	return from.SetServiceExportResponseThreshold(i.Subject, i.ReplyTimeout())
}

func (l *logins) remove(name string) error {
	l.mu.Lock()
	account := l.users[name].Account
	delete(l.users, name)
	l.mu.Unlock()
	// No client can join the account any more, so the count can only fall.
	open, err := l.server.Connz(&server.ConnzOptions{Account: account.Name, Limit: account.NumLocalConnections() + 1})
	if err != nil {
		return err
	}
	for _, conn := range open.Conns {
		_ = l.server.DisconnectClientByID(conn.Cid) // fails only if the client has just left
	}
	return nil
}
