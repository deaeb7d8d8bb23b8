// Package textfile reads text as people save it.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file's text without its byte order mark, and in UTF-8 if the mark says that it is not.
func Read(path string, mostMiB int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return From(file, path, mostMiB)
}

// From is Read for a file that is open.
func From(file io.Reader, name string, mostMiB int) ([]byte, error) {
	decoded := transform.NewReader(file, unicode.BOMOverride(encoding.Nop.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, int64(mostMiB)<<20+1))
	if len(text) > mostMiB<<20 {
		return nil, fmt.Errorf("%s: it may have at most %d MiB", name, mostMiB)
	}
	return text, err
}
