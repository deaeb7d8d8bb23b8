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

// sink writes the buffer of a jsonWriter or yamlWriter to an io.Writer. It keeps the first write error, and writes
// nothing after that error.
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

// WriteJSON prints a value as Python's json.dumps does, followed by a newline. With pretty it indents by two spaces;
// without, it prints no spaces. json.dumps fails on dates and binary data, but WriteJSON prints a Time as a string and
// Bytes as base64.
func WriteJSON(w io.Writer, value any, pretty bool) error {
	j := &jsonWriter{sink{to: w}, pretty}
	j.drain(append(j.value(nil, value, 0), '\n'))
	return j.err
}

// JSONKey returns the text that json.dumps prints for a scalar used as a dict key, without the quotes.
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
		return append(j.breakLine(b, len(v), depth), ']')
	case *Dict:
		b = append(b, '{')
		for i, element := range v.values {
			b = append(appendJSONString(j.next(b, i, depth+1), JSONKey(v.keys.list[i])), ':')
			if j.pretty {
				b = append(b, ' ')
			}
			b = j.value(b, element, depth+1)
		}
		return append(j.breakLine(b, len(v.values), depth), '}')
	}
	return append(b, JSONKey(value)...)
}

// next writes the comma and line break that come before element i of a list or dict.
func (j *jsonWriter) next(b []byte, i, depth int) []byte {
	if len(b) >= bufferSize {
		b = j.drain(b)
	}
	if i > 0 {
		b = append(b, ',')
	}
	return j.breakLine(b, 1, depth)
}

// breakLine starts a new, indented line. It does nothing in compact output, or if the list or dict has no elements.
func (j *jsonWriter) breakLine(b []byte, elements, depth int) []byte {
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
	for plain < len(text) && text[plain] >= ' ' && text[plain] <= '~' && text[plain] != '"' && text[plain] != '\\' {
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
			b = append(b, '\\', "btn_fr"[r-'\b']) // the letters for bytes 8 to 13; JSON has none for 11
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				b = fmt.Appendf(b, `\u%04x`, unit)
			}
		}
	}
	return append(b, '"')
}
