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

func decoder() transform.Transformer { return unicode.BOMOverride(encoding.Nop.NewDecoder()) }

// Decode removes a byte order mark. If the mark says that the text is UTF-16, Decode converts it to UTF-8.
func Decode[T ~string | ~[]byte](text T) T {
	decoded, _, _ := transform.Bytes(decoder(), []byte(text)) // these decoders accept any bytes
	return T(decoded)
}

// Read returns a file's text, decoded as by Decode. It refuses a file of more than mostMiB.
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
	decoded := transform.NewReader(file, decoder())
	text, err := io.ReadAll(io.LimitReader(decoded, int64(mostMiB)<<20+1))
	if len(text) > mostMiB<<20 {
		return nil, fmt.Errorf("%s: it may have at most %d MiB", name, mostMiB)
	}
	return text, err
}
