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
)

const (
	// listLimit allows for a list of the whole fleet, which costs MAAS about 40 ms a machine.
	listLimit = 5 * time.Minute
	// quickLimit bounds every other read.
	quickLimit = time.Minute
	// writeLimit outlasts the 90 s for which MAAS itself repeats a write that meets a database conflict.
	writeLimit = 2 * time.Minute
	// readsAtOnce bounds the reads about single machines. A region serves 16 requests at once.
	readsAtOnce = 2
	maxAnswer   = 512 << 20
	// maxSkew is how old a request's timestamp may be.
	maxSkew = 5 * time.Minute
)

// Config says where a MAAS is and how to sign in.
type Config struct {
	// URL is the region's, such as http://maas.example:5240/MAAS. The API's own root will do too.
	URL string
	// APIKey is consumer_key:token_key:token_secret.
	APIKey string
	// CAFile, if set, holds the only authorities that are trusted, in PEM.
	CAFile string
	// HTTPClient, if set, replaces the network. CAFile must then be empty.
	HTTPClient *http.Client
}

// Client asks one MAAS. It sends each request once: whether to repeat one depends on what the machine shows by then.
type Client struct {
	root        *url.URL
	credentials string
	http        *http.Client
	reads       chan struct{}
	zone        zone
	// ahead is how far MAAS's clock was found to be ahead of ours, if that made it refuse a request.
	ahead atomic.Int64
}

// NewClient checks the configuration, and sends nothing.
func NewClient(cfg Config) (*Client, error) {
	c := &Client{reads: make(chan struct{}, readsAtOnce)}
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

// Close drops the connections that are idle.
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
	parts := apiKey.FindStringSubmatch(strings.TrimSpace(strings.TrimPrefix(key, "\ufeff")))
	if parts == nil {
		return "", errors.New("the MAAS API key must be three words joined by colons, as `maas apikey --username NAME` prints")
	}
	return fmt.Sprintf(`OAuth oauth_version="1.0", oauth_signature_method="PLAINTEXT", `+
		`oauth_consumer_key="%s", oauth_token="%s", oauth_signature="%%26%s"`, parts[1], parts[2], parts[3]), nil
}

// request is one call. MAAS takes parameters only as a form: it accepts JSON, and silently ignores it.
type request struct {
	method string
	path   string
	query  url.Values
	form   url.Values
	limit  time.Duration
}

// sender is send or inTurn.
type sender func(ctx context.Context, r request, answer any) (http.Header, error)

// inTurn is send for a read about one machine, which a thousand callers may want at once. Reads about many machines
// do not queue behind those: whoever gathers them paces them.
func (c *Client) inTurn(ctx context.Context, r request, answer any) (http.Header, error) {
	select {
	case c.reads <- struct{}{}:
		defer func() { <-c.reads }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return c.send(ctx, r, answer)
}

// write discards the answer: the machine in it can show an old status and an old address.
func (c *Client) write(ctx context.Context, r request) error {
	r.method, r.limit = cmp.Or(r.method, http.MethodPost), writeLimit
	_, err := c.send(ctx, r, &struct{}{})
	return err
}

func (c *Client) send(ctx context.Context, r request, answer any) (http.Header, error) {
	r.method = cmp.Or(r.method, http.MethodGet)
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(r.limit, quickLimit))
	defer cancel()
	resp, err := c.do(ctx, r)
	if err != nil {
		return nil, c.unanswered(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	if err != nil {
		return nil, c.unanswered(err)
	}
	if resp.StatusCode != http.StatusOK {
		return nil, newError(resp, body)
	}
	if r.method == http.MethodPost && string(body) == "OK" { // how a few writes answer
		return resp.Header, nil
	}
	if err := json.Unmarshal(body, answer); err != nil {
		return nil, fmt.Errorf("%s does not answer as MAAS does; check the URL: %w", c.root, err)
	}
	return resp.Header, nil
}

// do sends a request. MAAS does nothing about one whose timestamp it finds too old, so that one is signed again by
// MAAS's own clock, as all later requests are.
func (c *Client) do(ctx context.Context, r request) (*http.Response, error) {
	signed := time.Now().Add(time.Duration(c.ahead.Load()))
	resp, err := c.doSigned(ctx, r, signed)
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	theirs, _ := http.ParseTime(resp.Header.Get("Date"))
	if theirs.Before(signed.Add(maxSkew - time.Minute)) { // the header may be a proxy's, and has only whole seconds
		return resp, nil
	}
	resp.Body.Close()
	c.ahead.Store(int64(time.Until(theirs)))
	return c.doSigned(ctx, r, theirs)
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

// unanswered names the server in place of the request, whose query can list a hundred machines.
func (c *Client) unanswered(err error) error {
	if whole, ok := errors.AsType[*url.Error](err); ok {
		err = whole.Err
	}
	return fmt.Errorf("MAAS at %s: %w", c.root.Host, trust.Advise(err))
}
