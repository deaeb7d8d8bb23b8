package virtsim

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
)

// Image returns what HTTPClient serves: the header of a qcow2 disk of 1MiB, which fits any disk that a plan can ask for.
func Image() []byte {
	image := make([]byte, 512)
	copy(image, "QFI\xfb")
	binary.BigEndian.PutUint32(image[4:], 3)      // the version
	binary.BigEndian.PutUint32(image[20:], 16)    // clusters of 64KiB
	binary.BigEndian.PutUint64(image[24:], 1<<20) // the disk's size
	return image
}

// HTTPClient returns a client that answers every URL with Image, and never touches the network.
func (s *Sim) HTTPClient() *http.Client { return &http.Client{Transport: imageServer{}} }

type imageServer struct{}

func (imageServer) RoundTrip(request *http.Request) (*http.Response, error) {
	image := Image()
	return &http.Response{
		Request: request, Status: "200 OK", StatusCode: http.StatusOK, Header: http.Header{"Etag": {`"1"`}},
		ContentLength: int64(len(image)), Body: io.NopCloser(bytes.NewReader(image)),
	}, nil
}
