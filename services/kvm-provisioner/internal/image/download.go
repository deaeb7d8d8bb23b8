package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// stallLimit is how long, in real time, a download may go without a byte.
const stallLimit = 2 * time.Minute

var errStalled = fmt.Errorf("the transfer stood still for %s", stallLimit)

// download is a server's answer with an image. The caller must close it.
type download struct {
	body  io.ReadCloser
	stall *time.Timer
	abort context.CancelCauseFunc
	// aborted returns an error once muster itself has ended the download.
	aborted func() error

	// length is 0 if the server gives none.
	length uint64
	// endsUnmarked tells that the server ends the file by hanging up, which is also how a broken transfer ends.
	endsUnmarked bool
	version      string
}

// get keeps the URL out of its errors, since its query may be a signature.
func get(ctx context.Context, client *http.Client, address string) (*download, error) {
	ctx, abort := context.WithCancelCause(ctx)
	d := &download{body: http.NoBody, abort: abort, aborted: ctx.Err}
	d.stall = time.AfterFunc(stallLimit, func() { abort(errStalled) })
	if err := d.open(ctx, client, address); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *download) open(ctx context.Context, client *http.Client, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return Unusable("its URL is not valid")
	}
	request.Header.Set("Accept-Encoding", "identity") // so that the length and the checksum are the file's
	request.Header.Set("Cache-Control", "no-cache")   // so that a proxy asks the server whether the file has changed
	response, err := client.Do(request)               //nolint:bodyclose // Close does
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return err
	}
	d.body, d.length, d.version = response.Body, uint64(max(0, response.ContentLength)), versionOf(response)
	d.endsUnmarked = response.ContentLength < 0 && response.TransferEncoding == nil && response.ProtoMajor < 2
	status := response.StatusCode
	answer := fmt.Sprintf("its server answers %d %s", status, http.StatusText(status))
	switch {
	case status == http.StatusOK:
		return nil
	case status/100 == 5 || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests:
		return errors.New(answer)
	}
	return Unusable(answer)
}

// versionOf hashes what changes when a server's file does. That includes the path at the end of any redirects.
func versionOf(response *http.Response) string {
	tag, modified := response.Header.Get("ETag"), response.Header.Get("Last-Modified")
	if tag == "" && modified == "" {
		return noVersion
	}
	if modified != "" && modified == response.Header.Get("Date") { // it could change again within that second
		return noVersion
	}
	var path string
	if response.Request != nil {
		path = response.Request.URL.Path
	}
	sum := sha256.Sum256(fmt.Appendln(nil, tag, modified, response.ContentLength, path))
	return fmt.Sprintf("%x", sum[:8])
}

// Read puts the stall timer off for as long as bytes arrive. A download without a length that breaks off is Unusable.
func (d *download) Read(p []byte) (int, error) {
	d.stall.Reset(stallLimit)
	n, err := d.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && d.length == 0 && d.aborted() == nil {
		err = Unusable("it is cut off: the download broke off, and its server gives no length")
	}
	return n, err
}

func (d *download) Close() {
	d.stall.Stop()
	d.abort(nil)
	d.body.Close()
}
