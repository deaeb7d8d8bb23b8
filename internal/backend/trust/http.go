package trust

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
)

// HTTPClient returns a client for requests that carry a backend's credentials. If custom is set, the client is a copy
// of custom. Otherwise the client verifies servers with TLSConfig(caFile).
//
// The client does not follow redirects. A redirect could send the credentials to another server, and could turn a POST
// into a GET that appears to succeed. The client has no timeout: set one on each request's context.
func HTTPClient(caFile string, custom *http.Client) (*http.Client, error) {
	var client http.Client
	switch {
	case custom == nil:
		config, err := TLSConfig(caFile)
		if err != nil {
			return nil, fmt.Errorf("read the CA file: %w", err)
		}
		client.Transport = &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, MaxIdleConnsPerHost: 16,
			DialContext: descriptors.DialBackend, ForceAttemptHTTP2: config == nil, TLSHandshakeTimeout: 30 * time.Second,
			IdleConnTimeout: 5 * time.Second, // salt-api closes idle connections after 10 seconds
		}
	case caFile != "":
		return nil, errors.New("a CA file cannot be combined with an HTTP client; set only one of the two")
	default:
		client = *custom
	}
	client.Timeout = 0
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &client, nil
}

// AddCAHint adds advice to err if the server's certificate is signed by an unknown authority. It returns any other
// error unchanged.
func AddCAHint(err error) error {
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return fmt.Errorf("%w; give muster the CA's certificate", err)
	}
	return err
}
