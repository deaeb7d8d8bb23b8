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

// verified ends in Unusable where it would end in io.EOF, unless what was read has the checksum. So an image that is
// not the right one is an upload that broke off, and never gets a receipt.
type verified struct {
	content           io.Reader
	hash              hash.Hash
	algorithm, digits string
}

func verify(content io.Reader, checksum string) io.Reader {
	v := verified{content: content, hash: sha256.New()}
	if v.algorithm, v.digits, _ = strings.Cut(checksum, ":"); v.algorithm == "sha512" {
		v.hash = sha512.New()
	}
	return v
}

func (v verified) Read(p []byte) (int, error) {
	n, err := v.content.Read(p)
	v.hash.Write(p[:n])
	if errors.Is(err, io.EOF) {
		if got := fmt.Sprintf("%x", v.hash.Sum(nil)); got != v.digits {
			err = Unusable(fmt.Sprintf("its checksum is %s:%s, not the plan's", v.algorithm, got))
		}
	}
	return n, err
}
