package provision

import (
	"context"
	"errors"
	"math"
	"net/url"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// This file judges a VM's images under --check, without downloading them.

// checkImages tells whether an image would be fetched, and what the check could not find out. It fails if an image is
// missing or truncated, or does not fit on its disk or in the pool. It skips the disks in kept, and writes nothing.
func (c creation) checkImages(ctx context.Context, kept []hypervisor.Volume) (fetches bool, doubts []string, _ error) {
	for _, disk := range c.disksToFill(kept) {
		remote, needsFetch, err := c.checkImage(ctx, disk)
		if err == nil {
			_, err = diskSize(disk, remote.Size)
		}
		switch publisher := c.publisherOf(ctx, disk.Image); {
		case worker.IsCertain(err) && publisher != "":
			doubts = append(doubts, "stage "+publisher+" may change the image's server first; today: would fail: "+err.Error())
		case err != nil:
			return false, nil, err
		case needsFetch && disk.Checksum != "":
			doubts = append(doubts, "the image is on its server, but only a download can verify its checksum")
		case needsFetch && remote.MaybeTruncated:
			doubts = append(doubts, "the image's server serves no ranges, so only a download can show that the file is whole")
		}
		fetches = fetches || needsFetch
	}
	return fetches, doubts, nil
}

// checkImage describes a disk's image, and tells whether it would be fetched. As in a real run, the server is not asked
// about an image that the pool has under its checksum.
func (c creation) checkImage(ctx context.Context, disk spec.Disk) (_ image.Remote, fetches bool, _ error) {
	placement := c.placement(disk)
	if stored, err := c.images.Find(ctx, placement, placement.Build()); !errors.Is(err, hypervisor.ErrNotFound) {
		return image.Remote{Size: stored.Size}, false, err
	}
	remote, err := c.probe(ctx, disk.Image)
	if err != nil {
		return remote, true, err
	}
	fetches, err = remote.NeedsFetch(ctx, placement, c.poolFree())
	return remote, fetches, c.imageError(err)
}

// poolFree returns the size of the largest image that may be fetched.
func (c creation) poolFree() uint64 {
	if c.params.CheckFit {
		return c.resources.PoolFree
	}
	return math.MaxUint64
}

// publisherOf names an earlier stage that a check has not carried out, and that might put an image on its server. That is a
// stage with a target whose name or address is the host in the image's URL. It returns "" if there is none.
func (c creation) publisherOf(ctx context.Context, imageURL string) string {
	f, err := c.forecast(ctx, c.task)
	if err != nil {
		return ""
	}
	parsed, _ := url.Parse(imageURL) // the parameters were validated
	isServer := func(i int) bool {
		t := f.plan.Targets[i]
		return !f.leftOut[i] && t.Name != c.name && slices.ContainsFunc([]string{t.Name, t.Address, t.FoundAt},
			func(host string) bool { return strings.EqualFold(host, parsed.Hostname()) })
	}
	for _, u := range c.task.Unapplied() {
		i := f.stageIndex(u.Stage)
		if i >= 0 && !u.Waits && !u.Uses(spec.Absent.Name) && !u.Uses(leaveHostAlone...) &&
			slices.ContainsFunc(workingTargets(f.plan.Stages[i]), isServer) {
			return u.Stage
		}
	}
	return ""
}

// probeResult is an image server's answer about one URL.
type probeResult struct {
	lock   chan struct{} // holds a value while a try reads or sets the answer
	asked  bool
	remote image.Remote
	err    error
}

// probe asks an image's server about the image. All tries of a stage share one answer. A server that does not answer gives
// the reason "unreachable", which the worker reports as unchecked if an earlier stage might start that server.
func (c creation) probe(ctx context.Context, url string) (image.Remote, error) {
	s, err := c.stage(ctx, c.task)
	if err == nil {
		err = c.worker.Allow(allow.Images, url)
	}
	if err != nil {
		return image.Remote{}, err
	}
	entry, _ := s.probes.LoadOrStore(url, &probeResult{lock: make(chan struct{}, 1)})
	r := entry.(*probeResult)
	select {
	case r.lock <- struct{}{}:
		defer func() { <-r.lock }()
	case <-ctx.Done():
		return image.Remote{}, ctx.Err()
	}
	if !r.asked {
		remote, err := c.images.Probe(ctx, url)
		if ctx.Err() != nil {
			return image.Remote{}, ctx.Err()
		}
		r.asked, r.remote, r.err = true, remote, err
	}
	if r.err == nil || errors.Is(r.err, allow.ErrRefused) {
		return r.remote, r.err
	}
	if errors.As(r.err, new(image.Unusable)) {
		return r.remote, c.imageError(r.err)
	}
	return r.remote, worker.Fail(api.ReasonUnreachable, "cannot ask the image's server: %v", r.err)
}
