package settings

import (
	"crypto/tls"
	"errors"
	"fmt"
)

// TLS names a server's certificate and its key.
type TLS struct{ CertFile, KeyFile string }

// Config reads the two files. It returns nil if neither is set.
func (t TLS) Config() (*tls.Config, error) {
	if t == (TLS{}) {
		return nil, nil
	}
	if t.CertFile == "" || t.KeyFile == "" {
		return nil, errors.New("TLS needs both MUSTER_TLS_CERT_FILE and MUSTER_TLS_KEY_FILE")
	}
	pair, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("tls.cert_file and tls.key_file: %w", err)
	}
	if len(pair.Leaf.DNSNames)+len(pair.Leaf.IPAddresses) == 0 {
		return nil, fmt.Errorf("%s has no subject alternative name, so no client would accept it", t.CertFile)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}}, nil
}
