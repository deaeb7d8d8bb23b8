package python

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Str formats a value as Python's str does.
func Str(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case Time:
		return string(v)
	}
	return Repr(value)
}

// Repr formats a value as Python's repr does.
func Repr(value any) string {
	var parts []string
	switch v := value.(type) {
	case nil:
		return "None"
	case bool:
		if v {
			return "True"
		}
		return "False"
	case int64:
		return strconv.FormatInt(v, 10)
	case float64:
		return floatRepr(v)
	case string:
		return quote([]rune(v), unicode.IsPrint)
	case Bytes:
		octets := make([]rune, len(v))
		for i := range octets {
			octets[i] = rune(v[i])
		}
		return "b" + quote(octets, func(r rune) bool { return r >= ' ' && r <= '~' })
	case Time:
		return v.repr()
	case []any:
		for _, element := range v {
			parts = append(parts, Repr(element))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case *Dict:
		for key, element := range v.All() {
			parts = append(parts, Repr(key)+": "+Repr(element))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(value)
}

func floatRepr(f float64) string {
	switch size := math.Abs(f); {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(f), "+"))
	case size >= 1e16 || (size != 0 && size < 1e-4):
		return strconv.FormatFloat(f, 'e', -1, 64)
	case f == math.Trunc(f):
		return strconv.FormatFloat(f, 'f', 1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}

func (t Time) repr() string {
	if day, err := time.Parse(time.DateOnly, string(t)); err == nil {
		return day.Format("datetime.date(2006, 1, 2)")
	}
	at, err := time.Parse(time.DateTime+"-07:00", string(t))
	hasZone := err == nil
	if !hasZone {
		at, _ = time.Parse(time.DateTime, string(t))
	}
	text := at.Format("datetime.datetime(2006, 1, 2, ") + fmt.Sprintf("%d, %d", at.Hour(), at.Minute())
	if micro := at.Nanosecond() / 1000; micro != 0 {
		text += fmt.Sprintf(", %d, %d", at.Second(), micro)
	} else if at.Second() != 0 {
		text += fmt.Sprintf(", %d", at.Second())
	}
	switch _, offset := at.Zone(); {
	case offset > 0:
		text += fmt.Sprintf(", tzinfo=datetime.timezone(datetime.timedelta(seconds=%d))", offset)
	case offset < 0:
		text += fmt.Sprintf(", tzinfo=datetime.timezone(datetime.timedelta(days=-1, seconds=%d))", 24*60*60+offset)
	case hasZone:
		text += ", tzinfo=datetime.timezone.utc"
	}
	return text + ")"
}

func quote(text []rune, printable func(rune) bool) string {
	mark := '\''
	if slices.Contains(text, '\'') && !slices.Contains(text, '"') {
		mark = '"'
	}
	out := []rune{mark}
	for _, r := range text {
		var escape string
		switch {
		case r == mark || r == '\\':
			escape = `\` + string(r)
		case r == '\n' || r == '\r' || r == '\t':
			escape = strings.Trim(strconv.QuoteRune(r), "'")
		case printable(r):
			escape = string(r)
		case r <= 0xff:
			escape = fmt.Sprintf(`\x%02x`, r)
		case r <= 0xffff:
			escape = fmt.Sprintf(`\u%04x`, r)
		default:
			escape = fmt.Sprintf(`\U%08x`, r)
		}
		out = append(out, []rune(escape)...)
	}
	return string(append(out, mark))
}

// ExpandTabs replaces each tab with spaces up to the next multiple of eight columns, as Python's str.expandtabs does.
func ExpandTabs(text string) string {
	const stop = 8
	if !strings.Contains(text, "\t") {
		return text
	}
	var out strings.Builder
	column := 0
	for _, r := range text {
		switch r {
		case '\t':
			out.WriteString(strings.Repeat(" ", stop-column%stop))
			column = 0
			continue
		case '\n', '\r':
			column = 0
		default:
			column++
		}
		out.WriteRune(r)
	}
	return out.String()
}
