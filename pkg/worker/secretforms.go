package worker

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"encoding/xml"
	"html"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// A backend's error may quote only part of a secret, or quote it in an escaped form. This file lists those forms, so
// that they can be masked too.

var (
	// bareYAMLKey matches a line of YAML that has only a key, such as "runcmd:". Such a line is not masked, because an
	// error message may need to name the key.
	bareYAMLKey = regexp.MustCompile(`^[\w.-]+:$`)
	// passwordAssignment captures the value of a key such as "password" or "token", in YAML, JSON or a script.
	passwordAssignment = regexp.MustCompile(`(?i)(?:pass(?:w(?:or)?d|phrase)?|secret|token|(?:api|access|secret)[_-]?key)` +
		`["']?[ \t]*[:=][ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|(([^\s"']+)\S*))`)
)

// fragments returns a secret text, and the pieces of it that a backend may quote on their own. The pieces are the text's
// lines, which a parser's error may quote, and the values of assignments such as "password: x".
func fragments(text string) []string {
	all := []string{text}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line != text && !bareYAMLKey.MatchString(line) {
			all = append(all, line)
		}
	}
	return append(all, passwords(text)...)
}

// passwords returns the values of assignments such as "password: x" in a text.
func passwords(text string) (all []string) {
	for _, match := range passwordAssignment.FindAllStringSubmatch(text, -1) {
		// An unquoted value is captured twice: up to its first quote character, and whole. The quote may belong to the
		// password, or may close a string around the assignment.
		all = append(all, match[1:]...)
	}
	return all
}

var (
	pythonEscaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	markupEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
)

// escapedForms returns a text unchanged, with its whitespace collapsed, and escaped for Go, JSON, Python, URLs, XML and
// HTML.
func escapedForms(text string) []string {
	inside := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	inJSON, _ := json.Marshal(text) // a string always marshals
	var inXML bytes.Buffer
	_ = xml.EscapeText(&inXML, []byte(text)) // writing to a buffer cannot fail
	inQuery, inMarkup := url.QueryEscape(text), markupEscaper.Replace(text)
	inAttribute := strings.ReplaceAll(inMarkup, `"`, "&quot;")
	return []string{
		text, strings.Join(strings.Fields(text), " "),
		inside(strconv.Quote(text)), inside(strconv.QuoteToASCII(text)), inside(string(inJSON)), pythonEscaper.Replace(text),
		inQuery, strings.ReplaceAll(inQuery, "+", "%20"), url.PathEscape(text),
		inXML.String(), html.EscapeString(text), inMarkup, inAttribute,
		strings.ReplaceAll(inAttribute, "'", "&apos;"), strings.ReplaceAll(inAttribute, "'", "&#x27;"),
	}
}

// base64Forms returns a text in base64, both by itself and as it appears inside a longer encoded text. Base64 encodes
// groups of three bytes, so the text is encoded in one of three ways, depending on its offset in the longer text. Each of
// those three forms leaves out its first or last character if that character also depends on the neighbouring bytes.
func base64Forms(text string) []string {
	forms := []string{base64.StdEncoding.EncodeToString([]byte(text))}
	for before := range 3 {
		letters := base64.StdEncoding.EncodeToString(append(make([]byte, before), text...))
		forms = append(forms, letters[(8*before+5)/6:8*(before+len(text))/6])
	}
	return forms
}
