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

// stallTimeout is how long, in real time, a download may go without receiving a byte.
const stallTimeout = 2 * time.Minute

var errStalled = fmt.Errorf("the image transfer made no progress for %s", stallTimeout)

// download is an HTTP response that contains an image. The caller must close it.
type download struct {
	body  io.ReadCloser
	stall *time.Timer
	abort context.CancelCauseFunc
	// aborted returns an error if muster cancelled the download, and nil otherwise.
	aborted func() error

	// length is the Content-Length, or 0 if the server sent none.
	length uint64
	// endsByClose is true if the server marks the end of the file only by closing the connection. A broken transfer then
	// looks the same as a complete transfer.
	endsByClose bool
	// version is a hash of the response's headers, which changes when the file on the server changes. See versionOf.
	version string
}

// get starts to download an image. Its errors omit the URL, because the URL's query may contain a secret signature.
func get(ctx context.Context, client *http.Client, address string) (*download, error) {
	ctx, abort := context.WithCancelCause(ctx)
	d := &download{body: http.NoBody, abort: abort, aborted: ctx.Err}
	d.stall = time.AfterFunc(stallTimeout, func() { abort(errStalled) })
	if err := d.open(ctx, client, address); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func newRequest(ctx context.Context, address string) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, Unusable("the image's URL is not valid")
	}
	request.Header.Set("Accept-Encoding", "identity") // compression would change the length and the checksum
	request.Header.Set("Cache-Control", "no-cache")   // make a proxy check whether the file has changed
	return request, nil
}

func (d *download) open(ctx context.Context, client *http.Client, address string) error {
	request, err := newRequest(ctx, address)
	if err != nil {
		return err
	}
	response, err := client.Do(request) //nolint:bodyclose // download.Close closes the body
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return err
	}
	d.body, d.length, d.version = response.Body, uint64(max(0, response.ContentLength)), versionOf(response)
	d.endsByClose = response.ContentLength < 0 && response.TransferEncoding == nil && response.ProtoMajor < 2
	status := response.StatusCode
	message := fmt.Sprintf("the image server answered %d %s", status, http.StatusText(status))
	switch {
	case status == http.StatusOK:
		return nil
	case status/100 == 5 || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests:
		return errors.New(message)
	}
	return Unusable(message + "; check the URL")
}

// versionOf returns a hash that changes when the file on the server changes. It covers the ETag, Last-Modified, the
// length, and the URL's path after redirects. It returns noVersion if the headers cannot reveal a change.
func versionOf(response *http.Response) string {
	tag, modified := response.Header.Get("ETag"), response.Header.Get("Last-Modified")
	if tag == "" && modified == "" {
		return noVersion
	}
	if modified != "" && modified == response.Header.Get("Date") { // the file could change again in the same second
		return noVersion
	}
	var path string
	if response.Request != nil {
		path = response.Request.URL.Path
	}
	sum := sha256.Sum256(fmt.Appendln(nil, tag, modified, response.ContentLength, path))
	return fmt.Sprintf("%x", sum[:8])
}

// Read reads the body, and restarts the stall timer. If the transfer breaks and the server sent no Content-Length, Read
// returns an Unusable error, so that the download is not retried.
func (d *download) Read(p []byte) (int, error) {
	d.stall.Reset(stallTimeout)
	n, err := d.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && d.length == 0 && d.aborted() == nil {
		err = Unusable("the file is truncated: the download was interrupted, and the server sent no Content-Length")
	}
	return n, err
}

func (d *download) Close() {
	d.stall.Stop()
	d.abort(nil)
	d.body.Close()
}
