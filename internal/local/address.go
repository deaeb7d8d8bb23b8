package local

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

	"github.com/muster-fleet/muster/internal/access"
	"github.com/muster-fleet/muster/internal/broker"
	"github.com/muster-fleet/muster/pkg/bus"
)

// Address says where a store is being served.
type Address struct {
	// Host is the host and port for this machine.
	Host string `json:"host"`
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
		address.Scheme, address.Host = "tls", net.JoinHostPort(nameIn(leaf), address.Port())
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
		pinned.AddCert(leaf)
		options = append(options, nats.Secure(&tls.Config{RootCAs: pinned, ServerName: nameIn(leaf)}))
	}
	return bus.Connect(address.String(), "muster", options...)
}

func (s Store) locate(user string) (address *url.URL, leaf *x509.Certificate, err error) {
	at, err := s.Address()
	if err != nil {
		return nil, nil, err
	}
	note, err := s.Note()
	if err == nil && at.Certificate != nil {
		leaf, err = x509.ParseCertificate(at.Certificate)
	}
	return &url.URL{Scheme: "nats", User: url.UserPassword(user, broker.Password(note.Secret, user)), Host: at.Host}, leaf, err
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
