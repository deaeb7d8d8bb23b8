package maas

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/internal/backend/trust"
	"github.com/muster-fleet/muster/internal/text/textfile"
)

const (
	// listTimeout is long enough for a list of all machines, which takes MAAS about 40 ms per machine.
	listTimeout = 5 * time.Minute
	// readTimeout applies to every other read.
	readTimeout = time.Minute
	// writeTimeout is longer than the 90 s for which MAAS itself retries a write after a database conflict.
	writeTimeout = 2 * time.Minute
	// maxThrottledReads limits the concurrent calls of sendThrottled. A MAAS region serves only 16 requests at once.
	maxThrottledReads = 2
	maxResponseBytes  = 512 << 20
	// maxTimestampAge is the age at which MAAS rejects a request's OAuth timestamp.
	maxTimestampAge = 5 * time.Minute
)

// Config says where a MAAS is and how to sign in.
type Config struct {
	// URL is the region controller's URL, such as http://maas.example:5240/MAAS. It may also end in /api/2.0/.
	URL string
	// APIKey is consumer_key:token_key:token_secret.
	APIKey string
	// CAFile, if set, is a PEM file with the certificate authorities to trust instead of the system's.
	CAFile string
	// HTTPClient, if set, is used instead of the default client. CAFile must then be empty.
	HTTPClient *http.Client
}

// Client calls the API of one MAAS. It does not retry a failed request, because only the caller can tell from the
// machine's current state whether a retry is safe.
type Client struct {
	root        *url.URL
	credentials string
	http        *http.Client
	readSlots   chan struct{}
	zone        zoneCache
	// clockOffset is how far MAAS's clock is ahead of ours, in nanoseconds. It stays 0 until MAAS rejects a timestamp.
	clockOffset atomic.Int64
}

// NewClient validates the configuration and returns a client. It does not contact MAAS.
func NewClient(cfg Config) (*Client, error) {
	c := &Client{readSlots: make(chan struct{}, maxThrottledReads)}
	var err error
	if c.root, err = apiRoot(cfg.URL); err != nil {
		return nil, err
	}
	if c.credentials, err = credentials(cfg.APIKey); err != nil {
		return nil, err
	}
	if c.http, err = trust.HTTPClient(cfg.CAFile, cfg.HTTPClient); err != nil {
		return nil, fmt.Errorf("MAAS: %w", err)
	}
	return c, nil
}

// Close closes the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

func apiRoot(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery != "" {
		return nil, errors.New("the MAAS URL must look like http://maas.example:5240/MAAS, with no user name or query")
	}
	path := strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/api/2.0")
	return &url.URL{Scheme: u.Scheme, Host: u.Host, Path: cmp.Or(path, "/MAAS") + "/api/2.0/"}, nil
}

var apiKey = regexp.MustCompile(`^([\w.~-]+):([\w.~-]+):([\w.~-]+)$`)

// credentials returns the part of the Authorization header that never changes.
func credentials(key string) (string, error) {
	parts := apiKey.FindStringSubmatch(strings.TrimSpace(textfile.Decode(key)))
	if parts == nil {
		return "", errors.New("the MAAS API key must be three words joined by colons, as `maas apikey --username NAME` prints")
	}
	return fmt.Sprintf(`OAuth oauth_version="1.0", oauth_signature_method="PLAINTEXT", `+
		`oauth_consumer_key="%s", oauth_token="%s", oauth_signature="%%26%s"`, parts[1], parts[2], parts[3]), nil
}

// request is one API call. The body is always a form, because MAAS accepts a JSON body but silently ignores it.
type request struct {
	method  string
	path    string
	query   url.Values
	form    url.Values
	timeout time.Duration
}

// sender is the type of the methods Client.send and Client.sendThrottled.
type sender func(ctx context.Context, r request, result any) (http.Header, error)

// sendThrottled is like send, but limits the number of concurrent requests. Use it for reads about a single machine,
// which a thousand callers may make at once. Batched reads call send directly, so that they do not queue behind the
// single-machine reads. The code that builds the batches limits their rate itself.
func (c *Client) sendThrottled(ctx context.Context, r request, result any) (http.Header, error) {
	select {
	case c.readSlots <- struct{}{}:
		defer func() { <-c.readSlots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return c.send(ctx, r, result)
}

// write sends a request that changes something. It discards the response, because the machine record in the response
// can have an outdated status and address.
func (c *Client) write(ctx context.Context, r request) error {
	r.method, r.timeout = cmp.Or(r.method, http.MethodPost), writeTimeout
	_, err := c.send(ctx, r, &struct{}{})
	return err
}

// send makes a request, and decodes the JSON response into result. Any status but 200, or 204 for a deletion, gives
// an *Error.
func (c *Client) send(ctx context.Context, r request, result any) (http.Header, error) {
	r.method = cmp.Or(r.method, http.MethodGet)
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(r.timeout, readTimeout))
	defer cancel()
	resp, err := c.do(ctx, r)
	if err != nil {
		return nil, c.networkError(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxResponseBytes))
	if err != nil {
		return nil, c.networkError(err)
	}
	if r.method == http.MethodDelete && resp.StatusCode == http.StatusNoContent {
		return resp.Header, nil
	}
	if resp.StatusCode != http.StatusOK {
		return nil, newError(resp, body)
	}
	if r.method == http.MethodPost && string(body) == "OK" { // a few writes answer with this instead of JSON
		return resp.Header, nil
	}
	if err := json.Unmarshal(body, result); err != nil {
		return nil, fmt.Errorf("%s does not answer as MAAS does; check the URL: %w", c.root, err)
	}
	return resp.Header, nil
}

// do signs and sends a request. If our clock is too far behind MAAS's, MAAS rejects the request without acting on it.
// In that case do signs the request with MAAS's time and sends it again. Later requests use MAAS's time from the start.
func (c *Client) do(ctx context.Context, r request) (*http.Response, error) {
	signed := time.Now().Add(time.Duration(c.clockOffset.Load()))
	resp, err := c.doSigned(ctx, r, signed)
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	maasTime, _ := http.ParseTime(resp.Header.Get("Date"))
	// Retry only if the Date header shows that our timestamp was too old. Allow a minute of error, because the header may
	// come from a proxy, and has only whole seconds.
	if maasTime.Before(signed.Add(maxTimestampAge - time.Minute)) {
		return resp, nil
	}
	resp.Body.Close()
	c.clockOffset.Store(int64(time.Until(maasTime)))
	return c.doSigned(ctx, r, maasTime)
}

func (c *Client) doSigned(ctx context.Context, r request, at time.Time) (*http.Response, error) {
	address := c.root.String() + r.path
	if query := r.query.Encode(); query != "" {
		address += "?" + query
	}
	req, err := http.NewRequestWithContext(ctx, r.method, address, strings.NewReader(r.form.Encode()))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization",
		fmt.Sprintf(`%s, oauth_nonce="%s", oauth_timestamp="%d"`, c.credentials, rand.Text(), at.Unix()))
	req.Header.Set("User-Agent", "muster")
	if r.method != http.MethodGet {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	return c.http.Do(req)
}

// networkError wraps the error of a request that got no response. It replaces the request's URL with the host, because
// the URL can list a hundred machines.
func (c *Client) networkError(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	return fmt.Errorf("MAAS at %s: %w", c.root.Host, trust.AddCAHint(err))
}
