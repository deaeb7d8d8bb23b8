package virtsim

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Image returns the image that HTTPClient serves. It is the header of an empty 1MiB qcow2 disk, which is small enough
// for any disk that a plan can ask for.
func Image() []byte {
	image := make([]byte, 512)
	copy(image, "QFI\xfb")
	binary.BigEndian.PutUint32(image[4:], 3)      // the version
	binary.BigEndian.PutUint32(image[20:], 16)    // clusters of 64KiB
	binary.BigEndian.PutUint64(image[24:], 1<<20) // the disk's size
	return image
}

// HTTPClient returns a client that answers every URL with Image, followed by the URL's fragment if it has one. The
// client never uses the network.
func (s *Sim) HTTPClient() *http.Client { return &http.Client{Transport: imageServer{}} }

// SubstituteImage replaces a real image's URL and checksum for use with the simulator. The image that HTTPClient serves
// at the new URL matches the new checksum. Equal checksums stay equal and different checksums stay different, so muster
// still recognises which VMs share an image.
func SubstituteImage(url, checksum string) (simulatedURL, simulatedChecksum string) {
	url, _, _ = strings.Cut(url, "#")
	return url + "#" + checksum, fmt.Sprintf("sha256:%x", sha256.Sum256(append(Image(), checksum...)))
}

type imageServer struct{}

func (imageServer) RoundTrip(request *http.Request) (*http.Response, error) {
	image := append(Image(), request.URL.Fragment...)
	return &http.Response{
		Request: request, Status: "200 OK", StatusCode: http.StatusOK, Header: http.Header{"Etag": {`"1"`}},
		ContentLength: int64(len(image)), Body: io.NopCloser(bytes.NewReader(image)),
	}, nil
}
