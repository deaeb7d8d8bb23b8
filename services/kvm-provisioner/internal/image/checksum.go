package image

import (
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"
)

// checksumReader hashes an image while it is read. If the checksum does not match, Read returns an Unusable error
// instead of io.EOF. The upload then fails, so a wrong image is never recorded as complete.
type checksumReader struct {
	content           io.Reader
	hash              hash.Hash
	algorithm, digits string
}

func newChecksumReader(content io.Reader, checksum string) io.Reader {
	r := checksumReader{content: content, hash: sha256.New()}
	r.algorithm, r.digits, _ = strings.Cut(checksum, ":")
	if r.algorithm == "sha512" {
		r.hash = sha512.New()
	}
	return r
}

func (r checksumReader) Read(p []byte) (int, error) {
	n, err := r.content.Read(p)
	r.hash.Write(p[:n])
	if errors.Is(err, io.EOF) {
		if got := fmt.Sprintf("%x", r.hash.Sum(nil)); got != r.digits {
			err = Unusable(fmt.Sprintf(
				"the file's checksum is %s:%s, which differs from the plan's; check the URL and the checksum", r.algorithm, got))
		}
	}
	return n, err
}
