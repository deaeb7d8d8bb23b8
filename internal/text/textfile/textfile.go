// Package textfile reads text files in the encodings that editors save: UTF-8, or UTF-16 with a byte order mark.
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

// Decode removes a byte order mark. If the mark says that the text is UTF-16, Decode converts it to UTF-8. Text without
// a mark is returned as it is.
func Decode[T ~string | ~[]byte](text T) T {
	if len(text) == 0 || text[0] < 0xEF { // every mark starts with 0xEF, 0xFE or 0xFF
		return text
	}
	decoded, _, _ := transform.Bytes(decoder(), []byte(text)) // these decoders accept any bytes
	return T(decoded)
}

// Read returns a file's text, decoded as by Decode. It refuses a file whose text is larger than maxMiB.
func Read(path string, maxMiB int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return From(file, path, maxMiB)
}

// From is like Read, for a file that is already open. The name is used in errors.
func From(file io.Reader, name string, maxMiB int) ([]byte, error) {
	decoded := transform.NewReader(file, decoder())
	text, err := io.ReadAll(io.LimitReader(decoded, int64(maxMiB)<<20+1))
	if len(text) > maxMiB<<20 {
		return nil, fmt.Errorf("%s: the file is too large; it may have at most %d MiB", name, maxMiB)
	}
	return text, err
}
