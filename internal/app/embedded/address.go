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

	"github.com/muster-fleet/muster/pkg/bus"
)

// Address is where the process that serves a store listens. It is the content of the store's address file.
type Address struct {
	// Host is the host:port that a client on this machine should dial.
	Host string `json:"host"`
	// Everywhere is true if the server listens on all of the machine's addresses, and not only on Host.
	Everywhere bool `json:"everywhere,omitempty"`
	// Certificate is the server's certificate in DER form, or nil if the server does not use TLS.
	Certificate []byte `json:"certificate,omitempty"`
}

// Address returns where the store is served. The result is stale if the serving process was killed.
func (s Store) Address() (address Address, err error) {
	data, err := os.ReadFile(s.path(addressFile))
	if err == nil {
		err = json.Unmarshal(data, &address)
	}
	if err != nil {
		return address, fmt.Errorf("read the address of the process that serves %s: %w", s, err)
	}
	return address, nil
}

// URL returns the NATS URL at which the store is served, including the user's password. If the server uses TLS, the URL
// has a host name that the server's certificate is valid for.
func (s Store) URL(user string) (string, error) {
	serverURL, cert, err := s.endpoint(user)
	if err != nil {
		return "", err
	}
	if cert != nil {
		serverURL.Scheme, serverURL.Host = "tls", net.JoinHostPort(cert.name, serverURL.Port())
	}
	return serverURL.String(), nil
}

// connect connects as the given user to the process that serves the store. It trusts only the certificate in the address
// file, so it needs neither the CA's certificate nor DNS.
func (s Store) connect(user string) (*nats.Conn, error) {
	serverURL, cert, err := s.endpoint(user)
	if err != nil {
		return nil, err
	}
	options := []nats.Option{nats.NoReconnect()}
	if cert != nil {
		pinned := x509.NewCertPool()
		pinned.AddCert(cert.Certificate)
		options = append(options, nats.Secure(&tls.Config{RootCAs: pinned, ServerName: cert.name}))
	}
	return bus.Connect(serverURL.String(), "muster", options...)
}

// serverCertificate is a server's certificate, with the host name that clients should verify it against.
type serverCertificate struct {
	*x509.Certificate
	name string
}

// endpoint returns the URL that a user on this machine should dial, and the server's certificate if it uses TLS.
func (s Store) endpoint(user string) (*url.URL, *serverCertificate, error) {
	address, err := s.Address()
	if err != nil {
		return nil, nil, err
	}
	password, err := s.password(user)
	if err != nil {
		return nil, nil, err
	}
	serverURL := &url.URL{Scheme: "nats", User: url.UserPassword(user, password), Host: address.Host}
	if address.Certificate == nil {
		return serverURL, nil, nil
	}
	leaf, err := x509.ParseCertificate(address.Certificate)
	if err != nil {
		return nil, nil, err
	}
	if !address.Everywhere && leaf.VerifyHostname(serverURL.Hostname()) == nil {
		return serverURL, &serverCertificate{leaf, serverURL.Hostname()}, nil
	}
	return serverURL, &serverCertificate{leaf, firstName(leaf)}, nil
}

// firstName returns the first name that a certificate is valid for. This machine's short host name replaces a wildcard.
func firstName(leaf *x509.Certificate) string {
	names := slices.Clone(leaf.DNSNames)
	for _, ip := range leaf.IPAddresses {
		names = append(names, ip.String())
	}
	machine, _ := os.Hostname()
	machine, _, _ = strings.Cut(machine, ".")
	return strings.Replace(names[0], "*", machine, 1)
}
