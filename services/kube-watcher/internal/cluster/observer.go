package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// maxSilence is how long LimitLastLook waits for the API server to answer any request.
const maxSilence = 5 * time.Second

// observer is an http.RoundTripper that sees every request to the API server. It records when the server last answered,
// and the time on the server's clock.
type observer struct {
	next    http.RoundTripper
	conceal func(any)
	last    *atomic.Pointer[responseTimes]
}

// responseTimes describes the latest response from the API server.
type responseTimes struct {
	asked, answered time.Time // by the local clock
	date            time.Time // the Date header, which is by the server's clock; zero if the response had none
}

// RoundTrip passes each request's token to conceal, so that the token is scrubbed from logs and messages. Doing that
// once at the start would not be enough, because a token file or a credential plugin can supply a new token at any
// time.
func (o observer) RoundTrip(request *http.Request) (*http.Response, error) {
	if _, credentials, ok := strings.Cut(request.Header.Get("Authorization"), " "); ok {
		o.conceal(credentials)
	}
	asked := time.Now()
	response, err := o.next.RoundTrip(request)
	if err == nil {
		date, _ := http.ParseTime(response.Header.Get("Date"))
		o.last.Store(&responseTimes{asked, time.Now(), date})
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport, to close its connections.
func (o observer) WrappedRoundTripper() http.RoundTripper { return o.next }

// LimitLastLook returns the context for one call of an action. On the last call, which comes after the try's timeout, the
// context is cancelled once the API server has answered no request at all for maxSilence. So a hung server cannot delay
// the try's result. A short deadline would not work: when thousands of tries send requests at once, the last request
// waits a long time even though the server is healthy.
func (c *Client) LimitLastLook(ctx context.Context, last bool) (context.Context, context.CancelFunc) {
	if !last {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for left := maxSilence; left > 0; left = maxSilence - time.Since(c.lastResponse().answered) {
			select {
			case <-time.After(left):
			case <-ctx.Done():
				return
			}
		}
		cancel(c.unreachable(fmt.Errorf("it has answered no request for %s", maxSilence)))
	}()
	return ctx, func() { cancel(nil) }
}

// Younger reports whether an object is certainly younger than age. It uses only the server's clock, which may differ a
// lot from the local clock. The server truncates both the creation time and the Date header to whole seconds. So
// Younger may overestimate the age by up to 2 s plus the duration of the last request.
func (c *Client) Younger(o *Object, age time.Duration) bool {
	last := c.lastResponse()
	latest := last.date.Add(time.Second + time.Since(last.asked))
	return !last.date.IsZero() && latest.Sub(o.GetCreationTimestamp().Time) < age
}

// Older reports whether an object is certainly older than age. It may underestimate the age by as much as Younger may
// overestimate it.
func (c *Client) Older(o *Object, age time.Duration) bool {
	last := c.lastResponse()
	earliest := last.date.Add(time.Since(last.answered))
	return !last.date.IsZero() && earliest.Sub(o.GetCreationTimestamp().Add(time.Second)) > age
}

func (c *Client) lastResponse() responseTimes {
	if last := c.last.Load(); last != nil {
		return *last
	}
	return responseTimes{}
}
