package notifier

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/internal/service/settings"
)

const (
	postTimeout = 30 * time.Second
	// maxRetryAfter keeps one wrong header from silencing a webhook for good.
	maxRetryAfter = 24 * time.Hour
)

// newClient returns a client that follows no redirect, since that would pass a notification to a host that the settings
// do not name. It keeps no connection, so the body of an answer never has to be read.
func newClient() *http.Client {
	return &http.Client{
		Timeout:       postTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10,
		},
	}
}

// failure is a delivery that did not succeed.
type failure struct {
	// problem is muster's own text. It quotes neither an error nor the receiver, since both may repeat the URL.
	problem string
	// status is 0 if there was no answer.
	status     int
	retryAfter time.Duration
}

// isRefusal tells whether sending the same request again soon would be of no use.
func (f failure) isRefusal() bool {
	return f.status >= 300 && f.status < 500 &&
		f.status != http.StatusRequestTimeout && f.status != http.StatusTooManyRequests
}

// post sends a notification once. It returns nil if the receiver has accepted it.
func (s *sender) post(ctx context.Context, n notification) *failure {
	body, contentType := any(n), "application/cloudevents+json; charset=utf-8"
	if s.webhook.Format == settings.FormatSlack {
		body, contentType = slackMessage(n), "application/json"
	}
	data, _ := json.Marshal(body) // cannot fail
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.webhook.URL, bytes.NewReader(data))
	if err != nil {
		return &failure{problem: "its URL is not valid"}
	}
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("User-Agent", "muster")
	answer, err := s.client.Do(request)
	if err != nil {
		return &failure{problem: explain(err)}
	}
	defer answer.Body.Close()
	if answer.StatusCode/100 == 2 {
		return nil
	}
	return &failure{
		problem: strings.TrimSpace(fmt.Sprint("it answered ", answer.StatusCode, " ", http.StatusText(answer.StatusCode))),
		status:  answer.StatusCode, retryAfter: retryAfter(answer.Header.Get("Retry-After"), s.cfg.Clock.Now()),
	}
}

func explain(err error) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its host name cannot be resolved"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its certificate is not valid, or is not from a trusted CA"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return "it did not answer in time"
	}
	return "it gave no valid HTTP answer"
}

// retryAfter reads a Retry-After header, which has either seconds or a date.
func retryAfter(header string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(header); err == nil {
		return min(max(date.Sub(now), 0), maxRetryAfter)
	}
	return 0
}
