package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// maxSilence is how long UntilSilent lets the API server go without answering any request.
const maxSilence = 5 * time.Second

// pulse sees each request on its way out, and notes when the API server last answered and what its clock showed.
type pulse struct {
	next    http.RoundTripper
	conceal func(any)
	last    *atomic.Pointer[beat]
}

type beat struct {
	asked, answered time.Time
	date            time.Time // zero if the answer had none
}

// RoundTrip learns the token from the request, since a file or a plugin can supply another at any time.
func (p pulse) RoundTrip(request *http.Request) (*http.Response, error) {
	if _, credentials, ok := strings.Cut(request.Header.Get("Authorization"), " "); ok {
		p.conceal(credentials)
	}
	asked := time.Now()
	response, err := p.next.RoundTrip(request)
	if err == nil {
		date, _ := http.ParseTime(response.Header.Get("Date"))
		p.last.Store(&beat{asked, time.Now(), date})
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport, to close its connections.
func (p pulse) WrappedRoundTripper() http.RoundTripper { return p.next }

// UntilSilent returns a context that ends once the API server has answered nobody for maxSilence. A short deadline would
// not do: when thousands of tries ask at once, the last has a long wait at a server that is well.
func (c *Client) UntilSilent(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for left := maxSilence; left > 0; left = maxSilence - time.Since(c.lastBeat().answered) {
			select {
			case <-time.After(left):
			case <-ctx.Done():
				return
			}
		}
		cancel(c.unreachable(fmt.Errorf("it has been silent for %s", maxSilence)))
	}()
	return ctx, func() { cancel(nil) }
}

// Younger tells whether an object is certain to be younger than age. It goes by the server's clock alone, which may be
// far from ours. Both of its readings are cut to whole seconds, so an object may pass for older than it is, by 2 s
// and the time that the last answer took.
func (c *Client) Younger(o *Object, age time.Duration) bool {
	last := c.lastBeat()
	latest := last.date.Add(time.Second + time.Since(last.asked))
	return !last.date.IsZero() && latest.Sub(o.GetCreationTimestamp().Time) < age
}

// Older tells whether an object is certain to be older than age. It errs as far as Younger does, the other way.
func (c *Client) Older(o *Object, age time.Duration) bool {
	last := c.lastBeat()
	earliest := last.date.Add(time.Since(last.answered))
	return !last.date.IsZero() && earliest.Sub(o.GetCreationTimestamp().Add(time.Second)) > age
}

func (c *Client) lastBeat() beat {
	if last := c.last.Load(); last != nil {
		return *last
	}
	return beat{}
}
