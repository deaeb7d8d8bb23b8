// Package broker embeds a NATS server, with JetStream and synced writes, in this process.
package broker

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"time"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/pkg/bus"
)

// Config says where a broker keeps its store and where it listens.
type Config struct {
	Dir string
	// Listen is host:port, where port 0 picks a free one. Empty opens no port at all.
	Listen string
	// TLS, if set, is required of whoever connects to that port.
	TLS *tls.Config
	// Workers each get a NATS user.
	Workers action.Catalog
	// Secret is what the users' passwords are derived from. The default is a random one.
	Secret string
	Log    zerolog.Logger
	// OnWriteError, if set, is told of each failed write that NATS does not recover from. It must not block.
	// NATS goes on answering after such a write, but stores nothing more in that stream until it is restarted.
	OnWriteError func(error)
}

// StreamDir returns where a broker whose store is dir keeps a stream's files.
func StreamDir(dir, stream string) string {
	return filepath.Join(dir, server.JetStreamStoreDir, "MUSTER", "streams", stream)
}

// Broker is a running server.
type Broker struct {
	server *server.Server
	secret string
}

// Password returns a user's password on a broker that has the secret.
func Password(secret, user string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(user))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// Start returns once the server takes connections.
func Start(cfg Config) (*Broker, error) {
	secret := cmp.Or(cfg.Secret, rand.Text())
	options := &server.Options{
		JetStream: true, StoreDir: cfg.Dir, SyncAlways: true, NoSigs: true, DontListen: cfg.Listen == "",
		TLSConfig: cfg.TLS,
		// The streams carry their own limits. Left to itself, the server would refuse them on a small machine.
		JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 50,
	}
	users := access.Config(cfg.Workers, func(user string) string { return Password(secret, user) })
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
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	log := &logger{
		log: cfg.Log.With().Str("service", "nats").Logger(), fatal: make(chan error, 1), onWriteError: cfg.OnWriteError,
	}
	s.SetLoggerV2(log, false, false, false)
	s.Start()
	for deadline := time.Now().Add(time.Minute); len(log.fatal) > 0 || !s.ReadyForConnections(20*time.Millisecond); {
		if time.Now().After(deadline) {
			log.Fatalf("not ready after a minute")
		}
		if len(log.fatal) > 0 {
			s.Shutdown()
			return nil, fmt.Errorf("start NATS: %w", <-log.fatal)
		}
	}
	return &Broker{server: s, secret: secret}, nil
}

// Address returns the host and port at which this machine reaches a broker that listens.
func (b *Broker) Address() string {
	address := *b.server.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return address.String()
}

// Everywhere tells whether a broker that listens does so on every address.
func (b *Broker) Everywhere() bool { return b.server.Addr().(*net.TCPAddr).IP.IsUnspecified() }

// URL returns Address with a user's credentials.
func (b *Broker) URL(user string) string {
	return (&url.URL{Scheme: "nats", User: url.UserPassword(user, Password(b.secret, user)), Host: b.Address()}).String()
}

// Connect opens a connection within the process.
func (b *Broker) Connect(user string) (*nats.Conn, error) {
	return bus.Connect("", user, nats.InProcessServer(b.server), nats.UserInfo(user, Password(b.secret, user)))
}

// Stop shuts the server down and waits for it.
func (b *Broker) Stop() {
	b.server.Shutdown()
	b.server.WaitForShutdown()
}
