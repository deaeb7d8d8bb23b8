package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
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
	Size uint64
	// MaybeTruncated is true if only a download can show that the file is whole.
	MaybeTruncated bool

	length  uint64
	version string
}

// Probe reads the first few kilobytes of an image from its server, and then hangs up. It sends the same GET request as a
// fetch does, because some servers refuse HEAD or answer it differently. It then asks for the ranges that show whether the
// file is whole. The error is Unusable if a fetch would fail too.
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
	d.Close()
	ranges := f.rangesOf(ctx, url)
	switch needs := partitionedSize(source.head); {
	case source.format == hypervisor.Qcow2:
		err = parseQcow2(source.head).checkComplete(ranges)
	case d.length == 0:
		err, remote.MaybeTruncated = ranges.checkLength(needs), needs == 0 && d.endsByClose
	case d.length < needs:
		err = truncatedError(needs)
	}
	if isUnusable(err) {
		return Remote{}, err
	}
	remote.MaybeTruncated = remote.MaybeTruncated || err != nil
	return remote, nil
}

// rangesOf reads an image with HTTP range requests. It returns an error if the server does not serve ranges.
func (f *Fetcher) rangesOf(ctx context.Context, url string) rangeReader {
	return func(offset, length uint64) ([]byte, error) {
		request, err := newRequest(ctx, url)
		if err != nil {
			return nil, err
		}
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
		response, err := f.client.Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		switch {
		case response.StatusCode == http.StatusPartialContent:
			return io.ReadAll(io.LimitReader(response.Body, int64(length)))
		case response.StatusCode == http.StatusRequestedRangeNotSatisfiable,
			response.StatusCode == http.StatusOK && response.ContentLength >= 0 && uint64(response.ContentLength) <= offset:
			return nil, nil // the file ends before the range
		}
		return nil, errors.New("the server does not serve ranges")
	}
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
