// Package broker runs a NATS server inside this process. The server has JetStream enabled, and syncs every write to
// disk.
package broker

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/bus"
)

// Config says where a broker keeps its store and where it listens.
type Config struct {
	Dir string
	// Listen is a host:port. Port 0 picks a free port. If Listen is empty, the server accepts only in-process connections.
	Listen string
	// TLS, if set, makes the server require TLS on the Listen port.
	TLS *tls.Config
	// Workers each get a NATS user.
	Workers action.Catalog
	// Named are the named users. SetNamed changes them later.
	Named []access.Named
	// Secret is the key from which the users' passwords are derived. The default is a random secret.
	Secret string
	Log    zerolog.Logger
	// OnWriteError, if set, is called for each failed write that NATS does not recover from. It must not block. After such
	// a write, NATS keeps answering requests, but stores nothing more in the affected stream until NATS is restarted.
	OnWriteError func(error)
	// Scratch is for a temporary copy of a store, which only this process uses. Writes are not synced, and every connection
	// is the admin's.
	//
	// A process can start any number of such servers. Any other server stays in memory after Stop: a request from one
	// account to another starts a timer in NATS that refers to the server, and runs for access.Import.ReplyTimeout.
	Scratch bool
}

// scratchReplyTimeout is how long a Scratch server waits for JetStream's replies, and so how long it stays in memory after
// Stop. Clients give up sooner. A few servers may stay longer, because Go drops stopped timers only in batches.
const scratchReplyTimeout = 10 * time.Second

// StreamDir returns the directory of a stream's files, given the broker's Config.Dir.
func StreamDir(dir, stream string) string {
	return filepath.Join(dir, server.JetStreamStoreDir, "MUSTER", "streams", stream)
}

// Broker is a running server.
type Broker struct {
	server  *server.Server
	secret  string
	logins  *logins
	scratch bool
}

// Password derives a user's password from the broker's Config.Secret.
func Password(secret, user string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(user))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// Start starts a server, and returns once the server accepts connections.
func Start(cfg Config) (*Broker, error) {
	secret := cmp.Or(cfg.Secret, rand.Text())
	options := &server.Options{
		JetStream: true, StoreDir: cfg.Dir, SyncAlways: !cfg.Scratch, NoSigs: true, DontListen: cfg.Listen == "",
		TLSConfig: cfg.TLS,
		// Nearly every message has a subject of its own, so a cache of subjects would only miss.
		NoSublistCache: true,
		// Turn off the server's storage limits; each stream has its own limit. With the default limits, a server on a small
		// machine would refuse to create the streams.
		JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 50,
	}
	password := func(user string) string { return Password(secret, user) }
	users := access.AdminOnlyConfig(password)
	if !cfg.Scratch {
		users = access.Config(cfg.Workers, password)
	}
	if err := options.ProcessConfigString(users); err != nil {
		return nil, fmt.Errorf("set up the users of NATS: %w", err)
	}
	if cfg.Listen != "" {
		address, err := net.ResolveTCPAddr("tcp", cfg.Listen)
		if err != nil {
			return nil, fmt.Errorf("listen on %s: %w", cfg.Listen, err)
		}
		options.Port = cmp.Or(address.Port, server.RANDOM_PORT)
		if address.IP != nil {
			options.Host = address.IP.String()
		}
	}
	logins := takeOverLogins(options, cfg.Workers)
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	log := &logger{
		log: cfg.Log.With().Str("service", "nats").Logger(), fatal: make(chan error, 1), onWriteError: cfg.OnWriteError,
	}
	s.SetLoggerV2(log, false, false, false)
	logins.server = s
	s.Start()
	err = waitUntilReady(s, log.fatal)
	if err == nil && cfg.Scratch {
		err = s.SystemAccount().SetServiceExportResponseThreshold(server.JSApiPrefix+".>", scratchReplyTimeout)
	}
	if err != nil {
		s.Shutdown()
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	b := &Broker{server: s, secret: secret, logins: logins, scratch: cfg.Scratch}
	if err := b.SetNamed(cfg.Named); err != nil {
		b.Stop()
		return nil, err
	}
	return b, nil
}

// waitUntilReady waits until the server accepts connections or reports a fatal error, for at most a minute.
func waitUntilReady(s *server.Server, fatal <-chan error) error {
	deadline := time.Now().Add(time.Minute)
	for {
		select {
		case err := <-fatal:
			return err
		default:
		}
		if s.ReadyForConnections(20 * time.Millisecond) {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.New("the server is not ready after a minute")
		}
	}
}

// Address returns the host:port at which clients on this machine can reach the broker. Config.Listen must be set.
func (b *Broker) Address() string {
	address := *b.server.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return address.String()
}

// Everywhere reports whether the broker listens on all of the machine's addresses. Config.Listen must be set.
func (b *Broker) Everywhere() bool { return b.server.Addr().(*net.TCPAddr).IP.IsUnspecified() }

// URL returns a nats:// URL for Address that includes the user's name and password.
func (b *Broker) URL(user string) string {
	return (&url.URL{Scheme: "nats", User: url.UserPassword(user, b.logins.password(user)), Host: b.Address()}).String()
}

// Connect opens an in-process connection as the given user.
func (b *Broker) Connect(user string) (*nats.Conn, error) {
	if b.scratch {
		user = access.Admin
	}
	return bus.Connect("", user, nats.InProcessServer(b.server), nats.UserInfo(user, b.logins.password(user)))
}

// Stop shuts the server down and waits until it has stopped.
func (b *Broker) Stop() {
	b.server.Shutdown()
	b.server.WaitForShutdown()
}
