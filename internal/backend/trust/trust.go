// Package trust protects a backend's credentials from being sent to the wrong server. It reads CA certificates, and
// builds the HTTP clients that verify servers against them.
package trust

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	"github.com/muster-fleet/muster/internal/text/textfile"
)

// TLSConfig returns a configuration that trusts only the certificate authorities in a PEM file. If caFile is empty, it
// returns nil, which crypto/tls takes to mean the system's authorities.
func TLSConfig(caFile string) (*tls.Config, error) {
	if caFile == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(textfile.Decode(pem)) {
		return nil, fmt.Errorf("%s holds no PEM certificate; a CA file needs a BEGIN CERTIFICATE block", caFile)
	}
	return &tls.Config{RootCAs: roots}, nil
}
