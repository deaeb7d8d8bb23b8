package kubelab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// authority is the CA that signs the certificates of the API server and of its users.
type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	pem         []byte
}

// credentials are a certificate and its private key, both PEM-encoded.
type credentials struct{ certificate, key []byte }

func newAuthority(t testing.TB) *authority {
	a := &authority{key: newKey(t), certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: "lab"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(0, 0, 1),
	}}
	a.pem = a.sign(t, a.certificate, a.key)
	return a
}

func (a *authority) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(a.pem)
	return pool
}

// issue creates credentials for a user in a group. If name is an IP address, they are valid for a server at that
// address.
func (a *authority) issue(t testing.TB, name, group string, lifetime time.Duration) credentials {
	template, key := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name, Organization: []string{group}},
		NotBefore: a.certificate.NotBefore, NotAfter: time.Now().Add(lifetime),
	}, newKey(t)
	if address := net.ParseIP(name); address != nil {
		template.IPAddresses = []net.IP{address}
	}
	der, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)
	return credentials{a.sign(t, template, key), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})}
}

func (a *authority) sign(t testing.TB, template *x509.Certificate, key *ecdsa.PrivateKey) []byte {
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	return key
}
