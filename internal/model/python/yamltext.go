package python

import (
	"fmt"
	"strings"
)

const lineBreaks = "\n\r\u0085\u2028\u2029"

// text prints a string. It uses no quotes if YAML would read the text back as the same string, double quotes if the
// text needs escapes, and single quotes otherwise. A key is never wrapped over several lines.
func (y *yamlWriter) text(text string, indent int, isKey bool) {
	switch {
	case isWord(text) && implicitTag(text) == "!!str":
		y.word(text)
	case needsEscapes(text):
		y.doubleQuoted(text, indent, !isKey)
	case y.canBePlain(text):
		y.word("")
		y.folded(text, indent, !isKey)
	default:
		y.word("'")
		y.folded(strings.ReplaceAll(text, "'", "''"), indent, !isKey)
		y.put("'")
	}
}

// isWord is a fast check for the common strings that need no escapes and cannot be wrapped: ASCII letters, digits, _
// and /, and also . and - after the first character.
func isWord(text string) bool {
	for i := range len(text) {
		c := text[i]
		isAlphanumeric := (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9')
		if !isAlphanumeric && c != '_' && c != '/' && (i == 0 || (c != '.' && c != '-')) {
			return false
		}
	}
	return true
}

func needsEscapes(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r > '~' || (r < ' ' && r != '\n') }) ||
		strings.Contains(text, " \n") || strings.Contains(text, "\n ")
}

func (y *yamlWriter) canBePlain(text string) bool {
	if implicitTag(text) != "!!str" || (y.flow && strings.ContainsAny(text, ",?[]{}:")) {
		return false
	}
	opensCollection := strings.ContainsAny(text[:1], "-?") && (len(text) == 1 || text[1] == ' ')
	return !opensCollection && !strings.ContainsAny(text[:1], " #,[]{}&*!|>'\"%@`") &&
		!strings.HasPrefix(text, "---") && !strings.HasPrefix(text, "...") && !strings.ContainsAny(text[len(text)-1:], " :") &&
		!strings.Contains(text, "\n") && !strings.Contains(text, ": ") && !strings.Contains(text, " #")
}

// folded writes ASCII text. If mayFold is true, it wraps long lines at single spaces.
func (y *yamlWriter) folded(text string, indent int, mayFold bool) {
	for i := range len(text) {
		afterBreak := i > 0 && text[i-1] == '\n'
		switch {
		case text[i] == '\n':
			if !afterBreak {
				y.newLine()
			}
			y.newLine()
			if i+1 == len(text) || text[i+1] != '\n' {
				y.indent(indent)
			}
		case mayFold && y.foldsAt(text, i) && text[i+1] != ' ':
			y.indent(indent)
		default:
			y.put(text[i : i+1])
		}
	}
}

func (y *yamlWriter) foldsAt(text string, i int) bool {
	return text[i] == ' ' && y.column > lineWidth && i > 0 && i < len(text)-1 && text[i-1] != ' '
}

var shortEscapes = map[rune]string{
	0: `\0`, '\a': `\a`, '\b': `\b`, '\t': `\t`, '\n': `\n`, '\v': `\v`, '\f': `\f`, '\r': `\r`, 0x1b: `\e`,
	'"': `\"`, '\\': `\\`, 0x85: `\N`, 0xa0: `\_`, 0x2028: `\L`, 0x2029: `\P`,
}

func (y *yamlWriter) doubleQuoted(text string, indent int, mayFold bool) {
	y.word(`"`)
	for i, r := range text {
		switch {
		case r == ' ' && mayFold && y.foldsAt(text, i):
			y.indent(indent)
			if text[i+1] == ' ' {
				y.put(`\`)
			}
		case r >= ' ' && r <= '~' && r != '"' && r != '\\':
			y.put(text[i : i+1])
		case shortEscapes[r] != "":
			y.put(shortEscapes[r])
		case r <= 0xff:
			y.put(fmt.Sprintf(`\x%02X`, r))
		case r <= 0xffff:
			y.put(fmt.Sprintf(`\u%04X`, r))
		default:
			y.put(fmt.Sprintf(`\U%08X`, r))
		}
	}
	y.put(`"`)
}
