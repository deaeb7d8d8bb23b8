package image

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
)

// probeTimeout is how long, in real time, a server may take to send the start of an image.
const probeTimeout = 20 * time.Second

// Remote describes an image on its server.
type Remote struct {
	// Size is the size of the disk as a guest sees it, in bytes. It is 0 for a raw image whose length the server does
	// not give.
	Size    uint64
	length  uint64
	version string
}

// Probe reads the first few kilobytes of an image from its server, and then hangs up. It sends the same GET request as a
// fetch does, because some servers refuse HEAD or answer it differently. The error is Unusable if a fetch would fail too.
func (f *Fetcher) Probe(ctx context.Context, url string) (Remote, error) {
	grant, err := descriptors.Take(ctx, descriptors.Transfers, descriptors.PerDial)
	if err != nil {
		return Remote{}, err
	}
	defer grant.Release()
	ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, fmt.Errorf("no answer in %s", probeTimeout))
	defer cancel()
	d, err := get(ctx, f.client, url)
	if err != nil {
		return Remote{}, err
	}
	defer d.Close()
	source, err := inspect(d)
	if err != nil {
		return Remote{}, err
	}
	remote := Remote{Size: d.length, length: d.length, version: d.version}
	if source.format == hypervisor.Qcow2 {
		remote.Size = parseQcow2(source.head).size
	}
	return remote, nil
}

// NeedsFetch tells whether the pool lacks the file that the server has now, judging by the server's HTTP headers. If
// so, and the file is larger than poolFree, the error is TooLarge.
func (r Remote) NeedsFetch(ctx context.Context, placement Placement, poolFree uint64) (bool, error) {
	stored, err := placement.stored(ctx)
	if err != nil {
		return false, err
	}
	if _, err := findVersion(stored, r.version); !errors.Is(err, hypervisor.ErrNotFound) {
		return false, err
	}
	if r.length > poolFree {
		return true, TooLarge{r.length, poolFree}
	}
	return true, nil
}
