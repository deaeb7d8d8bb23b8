package python

import (
	"encoding/base64"
	"fmt"
	"io"
	"math"
	"strings"
	"unicode/utf16"
)

const bufferSize = 64 << 10

// sink takes what a printer has buffered, and keeps the first error.
type sink struct {
	to  io.Writer
	err error
}

func (s *sink) drain(b []byte) []byte {
	if s.err == nil {
		_, s.err = s.to.Write(b)
	}
	return b[:0]
}

// WriteJSON prints a value as json.dumps does, with an indent of two or with no spaces at all, and ends the line.
// Where that function fails, a Time is a string and Bytes are base64.
func WriteJSON(w io.Writer, value any, pretty bool) error {
	j := &jsonWriter{sink{to: w}, pretty}
	j.drain(append(j.value(nil, value, 0), '\n'))
	return j.err
}

// JSONKey is how a key of a dict is spelt in JSON.
func JSONKey(key any) string {
	switch v := key.(type) {
	case nil:
		return "null"
	case bool:
		if v {
			return "true"
		}
		return "false"
	case float64:
		if math.IsNaN(v) {
			return "NaN"
		}
		return strings.Replace(floatRepr(v), "inf", "Infinity", 1)
	case Bytes:
		return base64.StdEncoding.EncodeToString([]byte(v))
	}
	return Str(key)
}

type jsonWriter struct {
	sink
	pretty bool
}

func (j *jsonWriter) value(b []byte, value any, depth int) []byte {
	switch v := value.(type) {
	case string:
		return appendJSONString(b, v)
	case Time, Bytes:
		return appendJSONString(b, JSONKey(v))
	case []any:
		b = append(b, '[')
		for i, element := range v {
			b = j.value(j.next(b, i, depth+1), element, depth+1)
		}
		return append(j.end(b, len(v), depth), ']')
	case *Dict:
		b = append(b, '{')
		for i, element := range v.values {
			b = append(appendJSONString(j.next(b, i, depth+1), JSONKey(v.keys.list[i])), ':')
			if j.pretty {
				b = append(b, ' ')
			}
			b = j.value(b, element, depth+1)
		}
		return append(j.end(b, len(v.values), depth), '}')
	}
	return append(b, JSONKey(value)...)
}

// next begins an element of a collection.
func (j *jsonWriter) next(b []byte, i, depth int) []byte {
	if len(b) >= bufferSize {
		b = j.drain(b)
	}
	if i > 0 {
		b = append(b, ',')
	}
	return j.end(b, 1, depth)
}

// end ends the line, unless the collection is empty.
func (j *jsonWriter) end(b []byte, elements, depth int) []byte {
	if !j.pretty || elements == 0 {
		return b
	}
	return appendSpaces(append(b, '\n'), 2*depth)
}

func appendSpaces(b []byte, n int) []byte {
	const spaces = "                                "
	for ; n > len(spaces); n -= len(spaces) {
		b = append(b, spaces...)
	}
	return append(b, spaces[:n]...)
}

func appendJSONString(b []byte, text string) []byte {
	plain := 0
	for plain < len(text) && text[plain]-' ' <= '~'-' ' && text[plain] != '"' && text[plain] != '\\' {
		plain++
	}
	b = append(append(b, '"'), text[:plain]...)
	for _, r := range text[plain:] {
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case r >= ' ' && r <= '~':
			b = append(b, byte(r))
		case strings.ContainsRune("\b\f\n\r\t", r):
			b = append(b, '\\', "btn_fr"[r-'\b'])
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				b = fmt.Appendf(b, `\u%04x`, unit)
			}
		}
	}
	return append(b, '"')
}
