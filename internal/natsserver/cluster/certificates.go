package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	certFile = "nats/server.pem"
	keyFile  = "nats/server-key.pem"
)

// certificates returns the certificate files to write, by path. If dir has no server certificate, it issues one for the
// hosts. Otherwise it checks that the existing certificate is valid for every host, and returns only the clients' copy
// of the CA certificate.
func certificates(dir string, hosts []string) (map[string][]byte, error) {
	path := filepath.Join(dir, certFile)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return issue(hosts)
	}
	pair, err := tls.LoadX509KeyPair(path, filepath.Join(dir, keyFile))
	for _, host := range hosts {
		if err == nil {
			err = pair.Leaf.VerifyHostname(host)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; delete that file to get a new certificate, then give the new ca.pem to every client",
			path, err)
	}
	ca, err := os.ReadFile(filepath.Join(dir, "nats", "ca.pem"))
	return map[string][]byte{"ca.pem": ca}, err
}

// issue creates a CA and uses it to sign one server certificate for the hosts. The CA's key is then discarded, so
// nobody can issue another certificate and impersonate a server.
func issue(hosts []string) (map[string][]byte, error) {
	from, until := time.Now().Add(-24*time.Hour), time.Now().AddDate(10, 0, 0)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "muster cluster " + rand.Text()[:8]}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	server := &x509.Certificate{
		Subject: pkix.Name{CommonName: "muster NATS"}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature,
		// The servers also use the certificate as clients, when they connect to each other.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	// The loopback names are for clients that connect through a tunnel.
	for _, host := range slices.Concat(hosts, []string{"localhost", "127.0.0.1"}) {
		if ip := net.ParseIP(host); ip != nil {
			server.IPAddresses = append(server.IPAddresses, ip)
		} else {
			server.DNSNames = append(server.DNSNames, host)
		}
	}
	signer, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // the system's random source cannot fail
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ca, caErr := x509.CreateCertificate(rand.Reader, authority, authority, signer.Public(), signer)
	cert, certErr := x509.CreateCertificate(rand.Reader, server, authority, key.Public(), signer)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	encode := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	return map[string][]byte{
		"ca.pem": encode("CERTIFICATE", ca), "nats/ca.pem": encode("CERTIFICATE", ca),
		certFile: encode("CERTIFICATE", cert), keyFile: encode("PRIVATE KEY", private),
	}, errors.Join(caErr, certErr, keyErr)
}
