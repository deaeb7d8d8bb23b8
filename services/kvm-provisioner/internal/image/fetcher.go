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

// TooLarge is the error for an image that is larger than the pool's free space.
type TooLarge struct{ size, poolFree uint64 }

func (e TooLarge) Error() string {
	return fmt.Sprintf("the image needs %s, but the pool has only %s free",
		humanize.IBytes(e.size), humanize.IBytes(e.poolFree))
}

// Fetcher streams images from their servers to hypervisors. A fetch keeps running even if the try that started it ends.
// Other VMs may be waiting for the same fetch, and a retry should not have to download a large image again.
type Fetcher struct {
	client *http.Client
	log    zerolog.Logger
	starts chan *Fetch
	// complete caches the names of the uploads that passed CheckComplete. An upload never changes, so no entry expires.
	complete sync.Map
	// uploading holds the names of the uploads in progress. They look unused until they are complete, but must not be
	// deleted.
	uploading sync.Map

	mu         sync.Mutex
	inProgress map[Placement]*Fetch
}

// Fetch is one attempt to copy an image from its HTTP server to a storage pool. If the pool already has the file that
// the server now serves, nothing is uploaded.
type Fetch struct {
	placement Placement
	// poolFree is the size limit for the image, in bytes.
	poolFree uint64
	// onDone holds the functions to call when the fetch ends.
	onDone []func()
	// descriptorWaits passes on the news that the fetch is waiting for file descriptors. The tries that share the fetch
	// can then report why they are waiting.
	descriptorWaits descriptors.Relay
	done            chan struct{}
	result          Result
}

// Result is the outcome of a fetch.
type Result struct {
	// Build is a hash of the content of the file on the server. See Image.Build.
	Build string
	// New is true if the pool had no image with this content before the fetch.
	New bool
	Err error
}

// Result returns the outcome of the fetch, or false if the fetch is still running. It does not block.
func (f *Fetch) Result() (result Result, done bool) {
	select {
	case <-f.done:
		return f.result, true
	default:
		return Result{}, false
	}
}

// NewFetcher returns a fetcher that does nothing until Run is called.
func NewFetcher(client *http.Client, log zerolog.Logger) *Fetcher {
	return &Fetcher{client: client, log: log, starts: make(chan *Fetch), inProgress: map[Placement]*Fetch{}}
}

// Run runs the fetches that Join starts. When ctx ends, Run aborts them and returns.
func (f *Fetcher) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case fetch := <-f.starts:
			running.Go(func() { f.runFetch(fetch.descriptorWaits.Context(ctx), fetch) })
		case <-ctx.Done():
			return nil
		}
	}
}

func (f *Fetcher) runFetch(ctx context.Context, fetch *Fetch) {
	var result Result
	result.Err = panics.Catch(ctx, func() error {
		// One file descriptor is for the download, and the others are for the upload's connection.
		grant, err := descriptors.Take(ctx, descriptors.Transfers, 1+hypervisor.DescriptorsPerDial)
		if err != nil {
			return err
		}
		defer grant.Release()
		i, isNew, err := f.fetch(descriptors.Cover(ctx), fetch.placement, fetch.poolFree)
		result.Build, result.New = i.Build, isNew
		return err
	})
	f.finish(fetch, result)
}

// Join returns the fetch that is copying an image to a pool, and starts that fetch if it is not running. wake is called
// when the fetch ends. A new fetch fails with TooLarge if the image's Content-Length exceeds poolFree.
func (f *Fetcher) Join(ctx context.Context, placement Placement, poolFree uint64, wake func()) (*Fetch, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fetch := f.inProgress[placement]
	if fetch == nil {
		fetch = &Fetch{placement: placement, poolFree: poolFree, done: make(chan struct{})}
		select {
		case f.starts <- fetch:
			f.inProgress[placement] = fetch
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	fetch.onDone = append(fetch.onDone, fetch.descriptorWaits.Join(ctx), wake)
	return fetch, nil
}

func (f *Fetcher) finish(fetch *Fetch, result Result) {
	f.mu.Lock()
	delete(f.inProgress, fetch.placement)
	f.mu.Unlock()
	fetch.result = result
	close(fetch.done)
	for _, wake := range fetch.onDone {
		wake()
	}
}

// Find searches the pool for a copy of the image whose content hash (Image.Build) equals build. It returns
// hypervisor.ErrNotFound if there is none, which means that the image must be fetched.
func (f *Fetcher) Find(ctx context.Context, placement Placement, build string) (Image, error) {
	stored, err := placement.stored(ctx)
	if err != nil {
		return Image{}, err
	}
	for _, i := range stored {
		// Older versions of muster did not record the content hash, so derive it from the plan's checksum.
		i.Build = cmp.Or(i.Build, placement.Build())
		if build == "" || i.Build != build {
			continue
		}
		if err := f.CheckComplete(ctx, placement, i.Volume); !isUnusable(err) {
			return i, err
		}
	}
	return Image{}, hypervisor.ErrNotFound
}

// CheckComplete returns an Unusable error if a finished upload holds a truncated image. It reads the upload only if an
// older version of muster made it. The current version checks each image before it records the upload as finished.
func (f *Fetcher) CheckComplete(ctx context.Context, placement Placement, upload string) error {
	if _, passed := f.complete.Load(upload); passed || !IsLegacyUpload(upload) {
		return nil
	}
	if err := placement.checkComplete(ctx, upload); err != nil {
		return err
	}
	f.complete.Store(upload, true)
	return nil
}

func findVersion(stored []Image, version string) (Image, error) {
	if i := slices.IndexFunc(stored, func(i Image) bool { return i.version == version }); i >= 0 && version != noVersion {
		return stored[i], nil
	}
	return Image{}, hypervisor.ErrNotFound
}

// fetch downloads and stores an image, unless the pool already has it.
func (f *Fetcher) fetch(ctx context.Context, placement Placement, poolFree uint64) (i Image, isNew bool, err error) {
	// Another fetch may have stored the image since the caller checked.
	if i, err := f.Find(ctx, placement, placement.Build()); !errors.Is(err, hypervisor.ErrNotFound) {
		return i, false, err
	}
	stored, err := placement.stored(ctx)
	if err != nil {
		return i, false, err
	}
	d, err := get(ctx, f.client, placement.URL)
	if err != nil {
		return i, false, err
	}
	defer d.Close()
	if i, err := findVersion(stored, d.version); err == nil {
		return i, false, nil
	}
	if d.length > poolFree {
		return i, false, TooLarge{d.length, poolFree}
	}
	source, err := openSource(placement, d)
	if err != nil {
		return i, false, err
	}
	if i, isNew, err = f.store(ctx, placement, source, d.version); err != nil {
		return i, false, err
	}
	if err := f.deleteUnused(ctx, placement); err != nil {
		f.log.Warn().Err(err).Msg("cannot clean up the pool's unused image uploads")
	}
	return i, isNew, nil
}

// openSource detects the format of a download, and adds the verification of its checksum. It rejects a download if
// there would be no way to detect that it is truncated.
func openSource(placement Placement, d *download) (*source, error) {
	var content io.Reader = d
	if placement.Checksum != "" {
		content = newChecksumReader(d, placement.Checksum)
	}
	source, err := inspect(content)
	if err == nil && d.endsByClose && placement.Checksum == "" && !source.hasKnownLength() {
		err = Unusable("the file may be truncated, because neither the server nor a partition table gives its length; " +
			"add a checksum to the plan")
	}
	return source, err
}
