// Package printable makes untrusted text, such as that of a plan, a backend or an event, safe to print. It neutralises
// the characters that could send commands to a terminal, or change the direction in which nearby text is displayed.
package printable

import (
	"bytes"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"
	"unicode"

	"github.com/rs/zerolog"
)

// isUnsafe reports whether r is a C0 or C1 control, a bidirectional control, or a line or paragraph separator.
func isUnsafe(r rune) bool {
	return unicode.IsControl(r) || (r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp))
}

// Line replaces each control character with a space, and each byte of invalid UTF-8 with U+FFFD.
func Line(text string) string { return replaceUnsafe(text, "") }

// Lines is like Line, but keeps line feeds and tabs.
func Lines(text string) string { return replaceUnsafe(text, "\n\t") }

func replaceUnsafe(text, keep string) string {
	return strings.Map(func(r rune) rune {
		if isUnsafe(r) && !strings.ContainsRune(keep, r) {
			return ' '
		}
		return r
	}, text)
}

// Copy returns a deep copy of a value, with clean applied to every string and every map key. Unexported fields are
// copied unchanged. The value must not contain a cycle of pointers.
func Copy[T any](value T, clean func(string) string) T {
	rewrite(reflect.ValueOf(&value).Elem(), clean)
	return value
}

// rewrite applies clean to every string in v. It copies each pointer's target, slice and map before changing anything
// in them, so the caller's original value is not modified.
func rewrite(v reflect.Value, clean func(string) string) {
	cleanCopy := func(original reflect.Value) reflect.Value {
		copied := reflect.New(original.Type()).Elem()
		copied.Set(original)
		rewrite(copied, clean)
		return copied
	}
	switch kind := v.Kind(); {
	case !v.CanSet():
	case kind == reflect.String:
		v.SetString(clean(v.String()))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			rewrite(v.Field(i), clean)
		}
	case v.IsZero():
	case kind == reflect.Pointer:
		v.Set(cleanCopy(v.Elem()).Addr())
	case kind == reflect.Interface:
		v.Set(cleanCopy(v.Elem()))
	case kind == reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			rewrite(v.Index(i), clean)
		}
	case kind == reflect.Map:
		copied := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, entry := range v.Seq2() {
			copied.SetMapIndex(cleanCopy(key), cleanCopy(entry))
		}
		v.Set(copied)
	}
}

// JSON returns a writer for encoded JSON. JSON allows some control characters unescaped, and the writer replaces those
// with \u escapes, which decode to the same text. A call to Write must not split a UTF-8 character.
func JSON(w io.Writer) io.Writer { return escaper{w} }

type escaper struct{ w io.Writer }

func (e escaper) Write(data []byte) (int, error) {
	escaped := bytes.NewBuffer(make([]byte, 0, len(data)))
	for _, r := range string(data) {
		// The encoder has already escaped the C0 controls in strings. Any that remain are its indentation.
		if r >= ' ' && isUnsafe(r) {
			fmt.Fprintf(escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	if _, err := escaped.WriteTo(e.w); err != nil {
		return 0, err
	}
	return len(data), nil
}

// Console returns a writer that formats each zerolog entry as one human-readable line, with no control characters from
// the entry.
func Console(w io.Writer, colour bool) io.Writer {
	return zerolog.ConsoleWriter{
		Out: w, TimeFormat: time.TimeOnly, NoColor: !colour,
		FormatPrepare: func(entry map[string]any) error {
			for key, value := range entry {
				entry[key] = Copy(value, Line)
			}
			return nil
		},
	}
}
