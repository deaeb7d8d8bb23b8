package embedded

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/pkg/bus"
)

// Address says where a store is being served.
type Address struct {
	// Host is the host and port for this machine.
	Host string `json:"host"`
	// Everywhere tells that it listens on every address, and not only on Host.
	Everywhere bool `json:"everywhere,omitempty"`
	// Certificate is the one that the server presents, if it uses TLS.
	Certificate []byte `json:"certificate,omitempty"`
}

// Address returns where the store was last served.
func (s Store) Address() (at Address, err error) {
	data, err := os.ReadFile(s.path("address"))
	if err == nil {
		err = json.Unmarshal(data, &at)
	}
	if err != nil {
		return at, fmt.Errorf("find where %s is served: %w", s, err)
	}
	return at, nil
}

// URL returns the store's address with a user's credentials. With TLS, its host is one that the certificate names.
func (s Store) URL(user string) (string, error) {
	address, leaf, err := s.locate(user)
	if err != nil {
		return "", err
	}
	if leaf != nil {
		address.Scheme, address.Host = "tls", net.JoinHostPort(leaf.name, address.Port())
	}
	return address.String(), nil
}

// connect trusts the certificate in the store and no other, so it needs neither the authority nor DNS.
func (s Store) connect() (*nats.Conn, error) {
	address, leaf, err := s.locate(access.Operator)
	if err != nil {
		return nil, err
	}
	options := []nats.Option{nats.NoReconnect()}
	if leaf != nil {
		pinned := x509.NewCertPool()
		pinned.AddCert(leaf.Certificate)
		options = append(options, nats.Secure(&tls.Config{RootCAs: pinned, ServerName: leaf.name}))
	}
	return bus.Connect(address.String(), "muster", options...)
}

// presented is a server's certificate, and the name in it that clients should use.
type presented struct {
	*x509.Certificate
	name string
}

func (s Store) locate(user string) (*url.URL, *presented, error) {
	at, err := s.Address()
	if err != nil {
		return nil, nil, err
	}
	note, err := s.Note()
	address := &url.URL{Scheme: "nats", User: url.UserPassword(user, broker.Password(note.Secret, user)), Host: at.Host}
	if err != nil || at.Certificate == nil {
		return address, nil, err
	}
	leaf, err := x509.ParseCertificate(at.Certificate)
	if err != nil {
		return nil, nil, err
	}
	if !at.Everywhere && leaf.VerifyHostname(address.Hostname()) == nil {
		return address, &presented{leaf, address.Hostname()}, nil
	}
	return address, &presented{leaf, nameIn(leaf)}, nil
}

// nameIn returns the first name that a certificate is good for. This machine's stands in for a wildcard.
func nameIn(leaf *x509.Certificate) string {
	names := slices.Clone(leaf.DNSNames)
	for _, ip := range leaf.IPAddresses {
		names = append(names, ip.String())
	}
	machine, _ := os.Hostname()
	machine, _, _ = strings.Cut(machine, ".")
	return strings.Replace(names[0], "*", machine, 1)
}
