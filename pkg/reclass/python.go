package reclass

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode"
)

// These scalars are strings to the caller, but differ from strings as keys and inside text.
type (
	timestamp string // as Python prints it
	binary    string
)

// pythonStr is how a value reads inside text, and as a key.
func pythonStr(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case timestamp:
		return string(v)
	case nil:
		return "None"
	case bool:
		if v {
			return "True"
		}
		return "False"
	case float64:
		return pythonFloat(v)
	case binary:
		return "b" + pythonQuote(string(v))
	case *branch:
		return pythonCollection(v)
	}
	return fmt.Sprint(value)
}

// pythonCollection prints a branch that has been rendered.
func pythonCollection(b *branch) string {
	parts := make([]string, len(b.cells))
	for i, c := range b.cells {
		if parts[i] = pythonRepr(c.value); !b.isList {
			parts[i] = pythonRepr(c.key) + ": " + parts[i]
		}
	}
	if b.isList {
		return "[" + strings.Join(parts, ", ") + "]"
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func pythonRepr(value any) string {
	if text, ok := value.(string); ok {
		return pythonQuote(text)
	}
	return pythonStr(value)
}

func pythonFloat(f float64) string {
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

func pythonQuote(text string) string {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	out := []rune{quote}
	for _, r := range text {
		var escape string
		switch {
		case r == quote || r == '\\':
			escape = `\` + string(r)
		case r == '\n' || r == '\r' || r == '\t':
			escape = strings.Trim(strconv.QuoteRune(r), "'")
		case unicode.IsPrint(r):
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
	return string(append(out, quote))
}

// keyIdentity is equal for keys that Python takes for the same, such as 1, 1.0 and true.
func keyIdentity(key any) any {
	switch k := key.(type) {
	case bool:
		if k {
			return int64(1)
		}
		return int64(0)
	case float64:
		if k == float64(int64(k)) {
			return int64(k)
		}
	case *big.Int:
		return [1]string{k.String()}
	}
	return key
}

// expandTabs is Python's str.expandtabs, which reclass's parser applies to any text that it reads.
func expandTabs(text string) string {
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
