// Package salt is a small client of salt-api's rest_cherrypy interface.
//
// Callers name minions by their exact ids. The client sends the ids as a list target, so Salt never reads an id as a
// glob. Only Match takes a target expression.
package salt

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/backend/trust"
)

const (
	// maxRequests limits the concurrent requests. The master has few worker threads, and its minions need them too.
	maxRequests = 16
	// maxResponseBytes limits a response or an event. It is large enough for a job's results from thousands of minions.
	maxResponseBytes = 1 << 30
)

// errUnauthorized is HTTP 401. salt-api uses that status for a wrong password, an expired token and a forbidden
// function.
var errUnauthorized = errors.New("401 Unauthorized")

// ErrForbidden means that the login works, but the master does not allow the user to make the request.
var ErrForbidden = errors.New("401 Unauthorized: the master's external_auth does not allow this function")

// Config says where salt-api is and how to log in.
type Config struct {
	URL, Username, Password string
	// EAuth is the master's external_auth backend. The default is pam.
	EAuth string
	// CAFile is a file of PEM certificates to trust instead of the system's certificates.
	CAFile string
	// HTTPClient, if set, replaces the default HTTP client. It cannot be combined with CAFile.
	HTTPClient *http.Client
	// Timeout limits each request, in real time. The default is a minute.
	Timeout time.Duration
	// OnToken, if set, is called with each new login token before the token is used.
	OnToken func(token string)
}

// Client calls salt-api. It logs in before its first request, and again whenever its token is refused. It is safe for
// concurrent use.
type Client struct {
	cfg  Config
	http *http.Client
	// slots is a semaphore that enforces maxRequests.
	slots chan struct{}
	// token holds the login token, which is "" before the first login. The channel is also a lock: only the goroutine that
	// has taken the token out may log in.
	token chan string
}

// New validates the configuration and returns a client. It does not contact salt-api.
func New(cfg Config) (*Client, error) {
	u, err := url.Parse(cfg.URL)
	switch {
	case err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https"):
		return nil, errors.New("the Salt URL must look like https://salt.example:8000")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the Salt URL must not contain credentials, a query or a fragment")
	case cfg.Username == "" || cfg.Password == "":
		return nil, errors.New("salt-api needs a username and a password")
	}
	cfg.URL, cfg.EAuth = strings.TrimRight(cfg.URL, "/"), cmp.Or(cfg.EAuth, "pam")
	cfg.Timeout = cmp.Or(cfg.Timeout, time.Minute)
	c := &Client{cfg: cfg, slots: make(chan struct{}, maxRequests), token: make(chan string, 1)}
	c.token <- ""
	c.http, err = trust.HTTPClient(cfg.CAFile, cfg.HTTPClient)
	if err != nil {
		return nil, fmt.Errorf("salt-api: %w", err)
	}
	return c, nil
}

// Close closes the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Timeout returns how long one request may take.
func (c *Client) Timeout() time.Duration { return c.cfg.Timeout }

// Username returns the name of the user that the client logs in as.
func (c *Client) Username() string { return c.cfg.Username }

// lowstate is Salt's name for one salt-api command: a client type such as local or wheel, a function, and its
// arguments.
type lowstate map[string]any

// run sends one command and decodes its result into out.
func (c *Client) run(ctx context.Context, low lowstate, out any) error {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	body, err := c.sendWithToken(ctx, http.MethodPost, "/", []lowstate{low})
	if err == nil {
		err = decode(body, out)
	}
	if err != nil {
		return fmt.Errorf("ask salt-api for %s: %w", low["fun"], err)
	}
	return nil
}

// sendWithToken sends a request with the login token. If salt-api refuses the token, it gets a new token and retries
// once.
func (c *Client) sendWithToken(ctx context.Context, method, path string, payload any) (io.ReadCloser, error) {
	var token string
	for range 2 {
		var err error
		token, err = c.freshToken(ctx, token)
		if err != nil {
			return nil, err
		}
		if body, err := c.send(ctx, method, path, token, payload); !errors.Is(err, errUnauthorized) {
			return body, err
		}
	}
	return nil, fmt.Errorf("%w for the user %s", ErrForbidden, c.cfg.Username)
}

// freshToken returns a login token to use in place of the token stale. If another goroutine has already logged in
// again, freshToken returns that goroutine's token. Otherwise it logs in.
func (c *Client) freshToken(ctx context.Context, stale string) (string, error) {
	var token string
	select {
	case token = <-c.token:
		defer func() { c.token <- token }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if token != stale && token != "" {
		return token, nil
	}
	var session struct{ Token string }
	credentials := map[string]string{"username": c.cfg.Username, "password": c.cfg.Password, "eauth": c.cfg.EAuth}
	body, err := c.send(ctx, http.MethodPost, "/login", "", credentials)
	if err == nil {
		err = decode(body, &session)
	}
	token = session.Token
	if err == nil && token == "" {
		err = errors.New("the login response contains no token")
	}
	if err != nil {
		return "", fmt.Errorf("log in as %s with eauth %s: %w", c.cfg.Username, c.cfg.EAuth, err)
	}
	if c.cfg.OnToken != nil {
		c.cfg.OnToken(token)
	}
	return token, nil
}

// send makes one HTTP request and returns the body of a successful response. It never reads the body of an error
// response, because that body may quote secrets from the request.
func (c *Client) send(ctx context.Context, method, path, token string, payload any) (io.ReadCloser, error) {
	var body bytes.Buffer
	if payload != nil {
		if err := json.NewEncoder(&body).Encode(payload); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.cfg.URL+path, &body)
	if err != nil {
		return nil, err
	}
	if payload != nil {
		req.Header.Set("Content-Type", "application/json")
		req.Header.Set("Accept", "application/json")
	}
	if token != "" {
		req.Header.Set("X-Auth-Token", token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, trust.AddCAHint(err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusUnauthorized:
		return nil, errUnauthorized
	case http.StatusBadRequest:
		return nil, fmt.Errorf("%s: check that the master's netapi_enable_clients lists local, local_async, runner and wheel",
			resp.Status)
	case http.StatusForbidden:
		return nil, fmt.Errorf("%s: check that the master's rest_cherrypy.authorized_ips lists this host", resp.Status)
	case http.StatusServiceUnavailable:
		return nil, fmt.Errorf("%s: check that salt-master is running", resp.Status)
	}
	return nil, errors.New(resp.Status)
}

// decode reads a response of the form {"return": [VALUE]}, stores VALUE in out, and closes the body.
func decode(body io.ReadCloser, out any) error {
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxResponseBytes))
	if err != nil {
		return err
	}
	var answer struct{ Return []json.RawMessage }
	if json.Unmarshal(data, &answer) != nil || len(answer.Return) != 1 || json.Unmarshal(answer.Return[0], out) != nil {
		return errors.New("the response is not in salt-api's JSON format; check that the Salt URL points at salt-api")
	}
	return nil
}
