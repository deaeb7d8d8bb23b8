package trust

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
)

// HTTPClient returns a client for requests that carry a backend's credentials: a copy of given, or else one that
// trusts as Only does. It follows no redirect, which would take the credentials elsewhere and turn a POST into a GET
// that seems to succeed. It has no timeout, which is for each request's context to set.
func HTTPClient(caFile string, given *http.Client) (*http.Client, error) {
	var client http.Client
	switch {
	case given == nil:
		config, err := Only(caFile)
		if err != nil {
			return nil, fmt.Errorf("read the CA file: %w", err)
		}
		client.Transport = &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, MaxIdleConnsPerHost: 16,
			DialContext: descriptors.DialBackend, ForceAttemptHTTP2: config == nil, TLSHandshakeTimeout: 30 * time.Second,
			IdleConnTimeout: 5 * time.Second, // salt-api hangs up after 10
		}
	case caFile != "":
		return nil, errors.New("a CA file cannot be combined with an HTTP client")
	default:
		client = *given
	}
	client.Timeout = 0
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &client, nil
}

// Advise adds what to do to the error of a server whose certificate nobody vouches for.
func Advise(err error) error {
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return fmt.Errorf("%w; give muster the CA's certificate", err)
	}
	return err
}
