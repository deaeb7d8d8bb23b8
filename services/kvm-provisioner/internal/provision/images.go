package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// fetchState tracks the download of one disk's image during a try.
type fetchState struct {
	fetch *image.Fetch // the fetch in progress, if any
	err   error        // the error of the last fetch
	build string       // the content hash of the image that the last fetch found
}

// stillFetching marks the error with which a try waits for a fetch.
type stillFetching struct{ error }

func (e stillFetching) Unwrap() error { return e.error }

// disksToFill returns the disks that have an image, apart from those whose volumes are in kept.
func (c creation) disksToFill(kept []hypervisor.Volume) []spec.Disk {
	return slices.DeleteFunc(slices.Clone(c.params.Disks), func(disk spec.Disk) bool {
		return disk.Image == "" || slices.ContainsFunc(kept, func(v hypervisor.Volume) bool { return v.Name == c.diskName(disk) })
	})
}

func (c creation) placement(disk spec.Disk) image.Placement {
	return image.Placement{Conn: c.conn, Pool: c.Pool, URL: disk.Image, Checksum: disk.Checksum}
}

// ensureImage returns a disk's image if it is in the pool. Otherwise ensureImage starts or joins a fetch, and returns
// an error that makes the try wait.
func (c creation) ensureImage(ctx context.Context, disk spec.Disk) (image.Image, error) {
	s, err := c.stage(ctx, c.task)
	if err != nil {
		return image.Image{}, err
	}
	if c.fetches == nil {
		c.fetches = map[string]*fetchState{}
	}
	if c.fetches[disk.Name] == nil {
		c.fetches[disk.Name] = &fetchState{}
	}
	f, placement := c.fetches[disk.Name], c.placement(disk)
	waiting := error(stillFetching{worker.Waiting("still fetching the image to %s", c.host)})
	if f.err != nil {
		// Report the last fetch's error as a plain error. worker.Waiting would reset the retry backoff. It would also keep
		// the fetch's error out of the message if the try times out.
		waiting = fmt.Errorf("%w; trying again", f.err)
	}
	if f.fetch != nil {
		result, done := f.fetch.Result()
		if !done {
			return image.Image{}, waiting
		}
		if err := c.recordFetch(f, result); err != nil {
			return image.Image{}, err
		}
	}
	wanted, err := s.wantedBuild(placement, f.build)
	if err != nil {
		return image.Image{}, err
	}
	found, err := c.images.Find(ctx, placement, wanted)
	switch {
	case !errors.Is(err, hypervisor.ErrNotFound):
		return found, err
	case c.task.Last() && f.err != nil:
		return found, f.err
	}
	return found, c.task.Begin(func() (err error) {
		f.fetch, err = c.images.Join(ctx, placement, c.poolFree(), func() { c.worker.Wake(c.name) })
		return cmp.Or(err, waiting)
	})
}

// wantedBuild returns the content hash (image.Image.Build) of the image that a VM must use. It returns "" if the hash
// is unknown until the image has been fetched. If the plan has no checksum, the stage's first fetch decides the hash,
// so that all the stage's VMs get the same image.
func (s *stage) wantedBuild(placement image.Placement, fetched string) (string, error) {
	if placement.Checksum != "" {
		return placement.Build(), nil
	}
	if fetched != "" {
		first, _ := s.builds.LoadOrStore(placement.URL, fetched)
		if first != fetched {
			return "", worker.Fail(spec.ReasonBadImage,
				"the image has changed on its server since it was fetched for the stage's first VM; "+
					"add a checksum to the plan, or use a URL whose content does not change")
		}
	}
	first, _ := s.builds.Load(placement.URL)
	build, _ := first.(string)
	return build, nil
}

// recordFetch stores the result of a finished fetch in f, and returns the fetch's error.
func (c creation) recordFetch(f *fetchState, result image.Result) error {
	*f = fetchState{build: result.Build}
	if result.Err != nil {
		*f = fetchState{err: c.imageError(result.Err)}
		c.resources = nil // read the pool's free space again before the next fetch
		return f.err
	}
	if result.New {
		c.task.Record("image", "fetched")
	}
	return nil
}

// imageError converts a permanent fetch error to a failure of the try. Any other error is wrapped, and will be retried.
func (c creation) imageError(err error) error {
	if unusable, ok := errors.AsType[image.Unusable](err); ok {
		return worker.Certain(worker.Fail(spec.ReasonBadImage, "cannot use the image: %s", unusable))
	}
	if tooLarge, ok := errors.AsType[image.TooLarge](err); ok {
		return worker.Fail(spec.ReasonDoesNotFit, "%s: %v", c.host, tooLarge)
	}
	if err != nil {
		return fmt.Errorf("fetch the image: %w", err)
	}
	return nil
}
