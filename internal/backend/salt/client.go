// Package salt is a small client of salt-api's rest_cherrypy interface.
//
// Minions are named by their exact ids, which travel as list targets: no name is ever read as a glob.
// Only Match takes an expression.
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
	// maxRequests spares the master, whose few worker threads also serve its minions.
	maxRequests = 16
	// maxAnswer has room for one job's results from thousands of minions.
	maxAnswer = 1 << 30
)

// errUnauthorized is how salt-api answers a wrong password, a stale token and a forbidden function alike.
var errUnauthorized = errors.New("401 Unauthorized")

// ErrForbidden means that the master has refused a request although the login is good.
var ErrForbidden = errors.New("401 Unauthorized: the master's external_auth does not allow it")

// Config says where salt-api is and how to log in.
type Config struct {
	URL, Username, Password string
	// EAuth is the master's external_auth backend. The default is pam.
	EAuth string
	// CAFile holds the PEM certificates to trust in place of the system's.
	CAFile string
	// HTTPClient, if set, replaces the default one. It cannot be combined with CAFile.
	HTTPClient *http.Client
	// Patience bounds one request, in real time. The default is a minute.
	Patience time.Duration
	// OnToken, if set, is given each new token before it is used.
	OnToken func(token string)
}

// Client logs in when it first needs to, and again when its token is refused. It is safe for concurrent use.
type Client struct {
	cfg   Config
	http  *http.Client
	slots chan struct{}
	// token holds one value, empty before the first login. Whoever has taken it out may log in.
	token chan string
}

// New checks the configuration. It makes no request.
func New(cfg Config) (*Client, error) {
	u, err := url.Parse(cfg.URL)
	switch {
	case err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https"):
		return nil, errors.New("the Salt URL must look like https://salt.example:8000")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the Salt URL must hold no credentials, query or fragment")
	case cfg.Username == "" || cfg.Password == "":
		return nil, errors.New("salt-api needs a username and a password")
	}
	cfg.URL, cfg.EAuth = strings.TrimRight(cfg.URL, "/"), cmp.Or(cfg.EAuth, "pam")
	cfg.Patience = cmp.Or(cfg.Patience, time.Minute)
	c := &Client{cfg: cfg, slots: make(chan struct{}, maxRequests), token: make(chan string, 1)}
	c.token <- ""
	if c.http, err = trust.HTTPClient(cfg.CAFile, cfg.HTTPClient); err != nil {
		return nil, fmt.Errorf("salt-api: %w", err)
	}
	return c, nil
}

// Close drops the connections that are not in use.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Patience returns how long one request may take.
func (c *Client) Patience() time.Duration { return c.cfg.Patience }

// Username returns the user as whom the client logs in.
func (c *Client) Username() string { return c.cfg.Username }

// lowstate is one command: a client, a function and its arguments.
type lowstate map[string]any

// run sends one command and decodes its result into out.
func (c *Client) run(ctx context.Context, low lowstate, out any) error {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Patience)
	defer cancel()
	body, err := c.authorized(ctx, http.MethodPost, "/", []lowstate{low})
	if err == nil {
		err = decode(body, out)
	}
	if err != nil {
		return fmt.Errorf("ask salt-api for %s: %w", low["fun"], err)
	}
	return nil
}

// authorized sends a request with the token, and once more with a new one if that is refused.
func (c *Client) authorized(ctx context.Context, method, path string, payload any) (io.ReadCloser, error) {
	var token string
	for range 2 {
		var err error
		if token, err = c.tokenOtherThan(ctx, token); err != nil {
			return nil, err
		}
		if body, err := c.send(ctx, method, path, token, payload); !errors.Is(err, errUnauthorized) {
			return body, err
		}
	}
	return nil, fmt.Errorf("%w to %s", ErrForbidden, c.cfg.Username)
}

// tokenOtherThan logs in unless someone else has done so since stale was handed out.
func (c *Client) tokenOtherThan(ctx context.Context, stale string) (string, error) {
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
	if token = session.Token; err == nil && token == "" {
		err = errors.New("the answer holds no token")
	}
	if err != nil {
		return "", fmt.Errorf("log in as %s with eauth %s: %w", c.cfg.Username, c.cfg.EAuth, err)
	}
	if c.cfg.OnToken != nil {
		c.cfg.OnToken(token)
	}
	return token, nil
}

// send returns the body of a successful answer. That of any other is left unread, since it may quote the request.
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
		return nil, fmt.Errorf("%s: does netapi_enable_clients list local, local_async, runner and wheel?", resp.Status)
	case http.StatusForbidden:
		return nil, fmt.Errorf("%s: does rest_cherrypy's authorized_ips list this host?", resp.Status)
	case http.StatusServiceUnavailable:
		return nil, fmt.Errorf("%s: is salt-master running?", resp.Status)
	}
	return nil, errors.New(resp.Status)
}

// decode reads {"return": [out]}, and closes the body.
func decode(body io.ReadCloser, out any) error {
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxAnswer))
	if err != nil {
		return err
	}
	var answer struct{ Return []json.RawMessage }
	if json.Unmarshal(data, &answer) != nil || len(answer.Return) != 1 || json.Unmarshal(answer.Return[0], out) != nil {
		return errors.New("the answer is not in the form that salt-api gives")
	}
	return nil
}
