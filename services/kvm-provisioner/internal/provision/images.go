package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// fetching is what a try remembers of one disk's image.
type fetching struct {
	fetch *image.Fetch
	err   error  // why the last fetch broke off
	build string // what the last fetch found
}

func (b build) place(disk spec.Disk) image.Place {
	return image.Place{Conn: b.conn, Pool: b.Pool, URL: disk.Image, Checksum: disk.Checksum}
}

// image returns a disk's image once it is on the hypervisor, and until then sees that it is being fetched.
func (b build) image(ctx context.Context, disk spec.Disk) (image.Image, error) {
	s, err := b.stage(ctx, b.task)
	if err != nil {
		return image.Image{}, err
	}
	if b.fetches[disk.Name] == nil {
		b.fetches[disk.Name] = &fetching{}
	}
	f, place := b.fetches[disk.Name], b.place(disk)
	waiting := worker.Waiting("still fetching the image to %s", b.host)
	if f.err != nil {
		// Not Waiting, which would reset the pause between attempts, and hide the cause from a timeout.
		waiting = fmt.Errorf("%w; trying again", f.err)
	}
	if f.fetch != nil {
		result, over := f.fetch.Result()
		if !over {
			return image.Image{}, waiting
		}
		if err := b.fetched(f, result); err != nil {
			return image.Image{}, err
		}
	}
	wanted, err := s.wantedBuild(place, f.build)
	if err != nil {
		return image.Image{}, err
	}
	found, err := b.Images.Find(ctx, place, wanted)
	switch {
	case !errors.Is(err, hypervisor.ErrNotFound):
		return found, err
	case b.task.Check:
		if found, err = b.Images.Current(ctx, place); errors.Is(err, hypervisor.ErrNotFound) {
			return found, b.task.Change("image", "fetched", nil)
		}
		return found, b.judgeImage(err)
	case b.task.Last() && f.err != nil:
		return found, f.err
	}
	room := uint64(math.MaxUint64)
	if b.params.CheckFit {
		room = b.resources.PoolFree
	}
	return found, b.task.Begin(func() (err error) {
		f.fetch, err = b.Images.Join(ctx, place, room, func() { b.Wake(b.name) })
		return cmp.Or(err, waiting)
	})
}

// wantedBuild returns the build that a VM must get, or "" if the image's server has yet to be asked. Without a checksum
// that is the first build which any of the stage's VMs fetched, so that all of them get the same.
func (s *stage) wantedBuild(place image.Place, fetched string) (string, error) {
	if place.Checksum != "" {
		return place.Build(), nil
	}
	if fetched != "" {
		if first, _ := s.builds.LoadOrStore(place.URL, fetched); first != fetched {
			return "", worker.Fail(reasonBadImage, "the image has changed on its server since this stage's first VM got it; "+
				"give its checksum, or a URL that names one build")
		}
	}
	first, _ := s.builds.Load(place.URL)
	build, _ := first.(string)
	return build, nil
}

// fetched judges the end of a fetch.
func (b build) fetched(f *fetching, result image.Result) error {
	*f = fetching{build: result.Build}
	if result.Err != nil {
		*f, b.resources = fetching{err: b.judgeImage(result.Err)}, nil
		return f.err
	}
	if result.New {
		b.task.Record("image", "fetched")
	}
	return nil
}

// judgeImage makes an error a failure, if asking again would not help.
func (b build) judgeImage(err error) error {
	if unusable, ok := errors.AsType[image.Unusable](err); ok {
		return worker.Fail(reasonBadImage, "cannot use the image: %s", unusable)
	}
	if tooLarge, ok := errors.AsType[image.TooLarge](err); ok {
		return worker.Fail(reasonDoesNotFit, "%s: %v", b.host, tooLarge)
	}
	if err != nil {
		return fmt.Errorf("fetch the image: %w", err)
	}
	return nil
}
