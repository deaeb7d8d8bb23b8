package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/hypervisor"
)

// stallLimit is how long, in real time, a download may go without a byte.
const stallLimit = 2 * time.Minute

var errStalled = fmt.Errorf("the transfer stood still for %s", stallLimit)

// TooLarge says that a pool has no room for an image.
type TooLarge struct{ size, room uint64 }

func (e TooLarge) Error() string {
	return fmt.Sprintf("the image has %s, and the pool has %s free", humanize.IBytes(e.size), humanize.IBytes(e.room))
}

// Fetcher streams images from their servers to hypervisors. A fetch outlives the try that began it, since other VMs
// wait for it too, and since a retry should not start a large image over.
type Fetcher struct {
	// Unchecked has checksums passed over, for a rehearsal's images, which are stand-ins.
	Unchecked bool

	client *http.Client
	log    zerolog.Logger
	starts chan *Fetch

	mu       sync.Mutex
	underWay map[Place]*Fetch
}

// Fetch is one attempt to bring an image to a place.
type Fetch struct {
	place   Place
	room    uint64
	waiters []func()
	done    chan struct{}
	err     error
}

// Result tells whether the fetch is over, and if so how it went.
func (f *Fetch) Result() (over bool, err error) {
	select {
	case <-f.done:
		return true, f.err
	default:
		return false, nil
	}
}

// NewFetcher returns a fetcher that does nothing until Run is called.
func NewFetcher(client *http.Client, log zerolog.Logger) *Fetcher {
	return &Fetcher{client: client, log: log, starts: make(chan *Fetch), underWay: map[Place]*Fetch{}}
}

// Run carries out fetches until ctx ends, which aborts them.
func (f *Fetcher) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case fetch := <-f.starts:
			running.Go(func() { f.finish(fetch, f.fetch(ctx, fetch.place, fetch.room)) })
		case <-ctx.Done():
			return nil
		}
	}
}

// Join returns the fetch to a place, which it starts unless it is under way. It calls wake when that is over.
// An image whose server says that it has more bytes than room is TooLarge.
func (f *Fetcher) Join(ctx context.Context, place Place, room uint64, wake func()) (*Fetch, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fetch := f.underWay[place]
	if fetch == nil {
		fetch = &Fetch{place: place, room: room, done: make(chan struct{})}
		select {
		case f.starts <- fetch:
			f.underWay[place] = fetch
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	fetch.waiters = append(fetch.waiters, wake)
	return fetch, nil
}

func (f *Fetcher) finish(fetch *Fetch, err error) {
	f.mu.Lock()
	delete(f.underWay, fetch.place)
	f.mu.Unlock()
	fetch.err = err
	close(fetch.done)
	for _, wake := range fetch.waiters {
		wake()
	}
}

func (f *Fetcher) fetch(ctx context.Context, place Place, room uint64) error {
	// Another fetch may have ended since the caller looked.
	if _, err := place.Find(ctx); !errors.Is(err, hypervisor.ErrNotFound) {
		return err
	}
	download, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	stall := time.AfterFunc(stallLimit, func() { abort(errStalled) })
	defer stall.Stop()
	response, err := f.get(download, place.URL)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if size := uint64(max(0, response.ContentLength)); size > room {
		return TooLarge{size, room}
	}
	var content io.Reader = watched{response.Body, stall}
	if place.Checksum != "" && !f.Unchecked {
		content = verify(content, place.Checksum)
	}
	if err := place.store(ctx, content); err != nil {
		return err
	}
	if err := place.sweep(ctx); err != nil {
		f.log.Warn().Err(err).Msg("cannot delete what is left of broken uploads")
	}
	return nil
}

// get keeps the URL out of its errors, since its query may be a signature.
func (f *Fetcher) get(ctx context.Context, address string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, Unusable("its URL is not valid")
	}
	request.Header.Set("Accept-Encoding", "identity") // so that the length and the checksum are the file's
	response, err := f.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return nil, err
	}
	status := response.StatusCode
	if status == http.StatusOK {
		return response, nil
	}
	response.Body.Close()
	answer := fmt.Sprintf("its server answers %d %s", status, http.StatusText(status))
	if status/100 == 5 || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests {
		return nil, errors.New(answer)
	}
	return nil, Unusable(answer)
}

// watched puts a timer off for as long as bytes arrive.
type watched struct {
	io.Reader
	stall *time.Timer
}

func (w watched) Read(p []byte) (int, error) {
	w.stall.Reset(stallLimit)
	return w.Reader.Read(p)
}
