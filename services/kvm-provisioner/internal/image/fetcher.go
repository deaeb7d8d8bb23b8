package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/process/panics"
)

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
	// whole holds the names of the uploads that CheckWhole has passed. An upload never changes.
	whole sync.Map
	// uploading holds the names of the uploads that may yet get a receipt.
	uploading sync.Map

	mu       sync.Mutex
	underWay map[Place]*Fetch
}

// Fetch is one attempt to bring the server's present image to a place. It uploads nothing if that is there already.
type Fetch struct {
	place   Place
	room    uint64
	waiters []func()
	waits   descriptors.Relay
	done    chan struct{}
	result  Result
}

// Result is how a fetch went.
type Result struct {
	// Build is the one that the server has.
	Build string
	// New tells that the place did not have that build before.
	New bool
	Err error
}

// Result tells whether the fetch is over, and if so how it went.
func (f *Fetch) Result() (result Result, over bool) {
	select {
	case <-f.done:
		return f.result, true
	default:
		return Result{}, false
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
			running.Go(func() { f.carryOut(fetch.waits.Context(ctx), fetch) })
		case <-ctx.Done():
			return nil
		}
	}
}

func (f *Fetcher) carryOut(ctx context.Context, fetch *Fetch) {
	var result Result
	result.Err = panics.Catch(ctx, func() error {
		grant, err := descriptors.Take(ctx, descriptors.Transfers, 1+hypervisor.PerDial) // the server's, and the upload's
		if err != nil {
			return err
		}
		defer grant.Release()
		i, isNew, err := f.fetch(descriptors.Cover(ctx), fetch.place, fetch.room)
		result.Build, result.New = i.Build, isNew
		return err
	})
	f.finish(fetch, result)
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
	fetch.waiters = append(fetch.waiters, fetch.waits.Join(ctx), wake)
	return fetch, nil
}

func (f *Fetcher) finish(fetch *Fetch, result Result) {
	f.mu.Lock()
	delete(f.underWay, fetch.place)
	f.mu.Unlock()
	fetch.result = result
	close(fetch.done)
	for _, wake := range fetch.waiters {
		wake()
	}
}

// Find returns a build of an image, or hypervisor.ErrNotFound if it has yet to be fetched.
func (f *Fetcher) Find(ctx context.Context, place Place, build string) (Image, error) {
	stored, err := place.stored(ctx)
	if err != nil {
		return Image{}, err
	}
	for _, i := range stored {
		if i.Build = cmp.Or(i.Build, place.Build()); build == "" || i.Build != build {
			continue
		}
		if err := f.CheckWhole(ctx, place, i.Volume); !isUnusable(err) {
			return i, err
		}
	}
	return Image{}, hypervisor.ErrNotFound
}

// CheckWhole returns Unusable if an upload with a receipt is cut off. Only one without an extension can be.
func (f *Fetcher) CheckWhole(ctx context.Context, place Place, upload string) error {
	if _, passed := f.whole.Load(upload); passed || !IsUploadWithoutExtension(upload) {
		return nil
	}
	if err := place.checkWhole(ctx, upload); err != nil {
		return err
	}
	f.whole.Store(upload, true)
	return nil
}

// Current returns the image that the server has now, or hypervisor.ErrNotFound unless the place is known to have it.
// It writes nothing.
func (f *Fetcher) Current(ctx context.Context, place Place) (Image, error) {
	stored, err := place.stored(ctx)
	if err != nil || len(stored) == 0 || place.Checksum != "" {
		return Image{}, cmp.Or(err, hypervisor.ErrNotFound)
	}
	grant, err := descriptors.Take(ctx, descriptors.Transfers, descriptors.PerDial)
	if err != nil {
		return Image{}, err
	}
	defer grant.Release()
	d, err := get(ctx, f.client, place.URL)
	if err != nil {
		return Image{}, err
	}
	d.Close()
	return withVersion(stored, d.version)
}

func withVersion(stored []Image, version string) (Image, error) {
	if i := slices.IndexFunc(stored, func(i Image) bool { return i.version == version }); i >= 0 && version != noVersion {
		return stored[i], nil
	}
	return Image{}, hypervisor.ErrNotFound
}

func (f *Fetcher) fetch(ctx context.Context, place Place, room uint64) (i Image, isNew bool, err error) {
	// Another fetch may have ended since the caller looked.
	if i, err := f.Find(ctx, place, place.Build()); !errors.Is(err, hypervisor.ErrNotFound) {
		return i, false, err
	}
	stored, err := place.stored(ctx)
	if err != nil {
		return i, false, err
	}
	d, err := get(ctx, f.client, place.URL)
	if err != nil {
		return i, false, err
	}
	defer d.Close()
	if i, err := withVersion(stored, d.version); err == nil {
		return i, false, nil
	}
	if d.length > room {
		return i, false, TooLarge{d.length, room}
	}
	source, err := f.inspect(place, d)
	if err != nil {
		return i, false, err
	}
	if i, isNew, err = f.store(ctx, place, source, d.version); err != nil {
		return i, false, err
	}
	if err := f.sweep(ctx, place); err != nil {
		f.log.Warn().Err(err).Msg("cannot delete the uploads that have no receipt")
	}
	return i, isNew, nil
}

// inspect also turns away a download of which nobody could tell whether it is whole.
func (f *Fetcher) inspect(place Place, d *download) (*source, error) {
	var content io.Reader = d
	if place.Checksum != "" && !f.Unchecked {
		content = verify(d, place.Checksum)
	}
	source, err := inspect(content)
	if err == nil && d.endsUnmarked && place.Checksum == "" && !source.tellsItsLength() {
		err = Unusable("neither its server nor its partition table gives its length, so it may be cut off; give a checksum")
	}
	return source, err
}
