package portprober

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
)

const maxHeaderBytes = 64 << 10

// request is one GET.
type request struct {
	url     *url.URL
	header  http.Header
	tls     *tls.Config // nil trusts the system's certificates
	timeout time.Duration
	maxBody int
	use     descriptors.Use
}

// response is a server's answer, with at most request.maxBody bytes of its body.
type response struct {
	status   int
	location string
	body     []byte
	cut      bool // the body was longer
}

// noAnswerError says why a server gave no answer. Its text is muster's own, and so is fit for a message. The cause may
// quote the server.
type noAnswerError struct {
	why   string
	cause error
}

func (e *noAnswerError) Error() string { return e.why }

// get sends a request on a connection of its own, and closes that connection. It uses no proxy and follows no redirect.
// An error is a *noAnswerError, unless it says nothing about the server.
func (cfg Config) get(ctx context.Context, r request) (response, error) {
	grant, err := descriptors.Take(ctx, r.use, descriptorsNeeded(r.url.Hostname()))
	if err != nil {
		return response{}, err
	}
	defer grant.Release()
	// The transport is given a finished connection, because a dial of its own could outlive the request and the grant.
	var began time.Time
	timed := Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		began = time.Now() // a wait for a free descriptor does not count
		return cfg.Dial(ctx, network, address)
	}}
	conn, err := timed.connect(ctx, hostAndPort(r.url), r.timeout)
	if err != nil {
		if why, _ := describeDialError(err); why != "" && ctx.Err() == nil {
			return response{}, &noAnswerError{why, err}
		}
		return response{}, err
	}
	defer conn.Close()
	grant.Keep(1)
	inTime, cancel := context.WithDeadline(ctx, began.Add(r.timeout))
	defer cancel()
	answer, err := r.exchange(inTime, conn)
	switch {
	case err == nil:
		return answer, nil
	case ctx.Err() != nil:
		return response{}, ctx.Err()
	}
	return response{}, &noAnswerError{describeExchangeError(err), err}
}

func (r request) exchange(ctx context.Context, conn net.Conn) (response, error) {
	transport := &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		TLSClientConfig:   cmp.Or(r.tls, &tls.Config{}).Clone(),
		DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaderBytes,
	}
	req := &http.Request{Method: http.MethodGet, URL: r.url, Host: r.header.Get("Host"), Header: http.Header{}}
	req.Header.Set("User-Agent", "muster")
	maps.Copy(req.Header, r.header)
	transport.TLSClientConfig.ServerName = (&url.URL{Host: req.Host}).Hostname() // if empty, the URL's host is used
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return response{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusSwitchingProtocols { // the body is the bare connection, which ctx does not end
		return response{status: resp.StatusCode}, nil
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(r.maxBody)+1))
	return response{resp.StatusCode, resp.Header.Get("Location"), body[:min(len(body), r.maxBody)], len(body) > r.maxBody}, err
}

func describeExchangeError(err error) string {
	switch {
	case os.IsTimeout(err):
		return "connected, but the answer timed out"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "the certificate's authority is not trusted (see the setting ca_file)"
	case errors.As(err, new(x509.HostnameError)):
		return "the certificate is for another name"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "the certificate has expired, or is otherwise not valid"
	case errors.As(err, new(tls.RecordHeaderError)):
		return "the port does not speak TLS"
	}
	return "connected, but got no complete HTTP answer"
}

// hostAndPort returns the address to dial for an http:// or https:// URL.
func hostAndPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
}

// shown returns a URL without its credentials, query and fragment, for a message.
func shown(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}

// statusText returns a text such as "404 Not Found". It does not use the server's own words.
func (r response) statusText() string {
	return strings.TrimSpace(strconv.Itoa(r.status) + " " + http.StatusText(r.status))
}
