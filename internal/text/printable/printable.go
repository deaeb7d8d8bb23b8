// Package printable keeps text from a plan, a backend or an event from steering a terminal, or from changing the
// order in which the text around it is read.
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

// steers is true of the C0 and C1 controls, the bidirectional controls, and the line and paragraph separators.
func steers(r rune) bool {
	return unicode.IsControl(r) || (r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp))
}

// Line puts a space in the place of each control character, and U+FFFD in that of each byte that is not UTF-8.
func Line(text string) string { return blank(text, "") }

// Lines is Line, but keeps line feeds and tabs.
func Lines(text string) string { return blank(text, "\n\t") }

func blank(text, keep string) string {
	return strings.Map(func(r rune) rune {
		if steers(r) && !strings.ContainsRune(keep, r) {
			return ' '
		}
		return r
	}, text)
}

// Copy returns a copy of a value in which clean has been applied to every string, however deep, and to every key.
// Fields that are not exported are copied as they are. The value must not refer to itself.
func Copy[T any](value T, clean func(string) string) T {
	rewrite(reflect.ValueOf(&value).Elem(), clean)
	return value
}

// rewrite cleans v in place. It first replaces whatever v points to with a copy.
func rewrite(v reflect.Value, clean func(string) string) {
	cleanCopy := func(original reflect.Value) reflect.Value {
		fresh := reflect.New(original.Type()).Elem()
		fresh.Set(original)
		rewrite(fresh, clean)
		return fresh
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
		fresh := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, entry := range v.Seq2() {
			fresh.SetMapIndex(cleanCopy(key), cleanCopy(entry))
		}
		v.Set(fresh)
	}
}

// JSON returns a writer for encoded JSON. It writes the control characters that JSON may hold raw as \u escapes,
// which decode to the same text. Each write must hold whole characters.
func JSON(w io.Writer) io.Writer { return escaper{w} }

type escaper struct{ w io.Writer }

func (e escaper) Write(data []byte) (int, error) {
	escaped := bytes.NewBuffer(make([]byte, 0, len(data)))
	for _, r := range string(data) {
		if r >= ' ' && steers(r) { // an encoder escapes the C0 controls itself, and indents with some of them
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

// Console returns a writer that shows each of zerolog's entries as one line for a person.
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
