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

// The forms in which a backend may quote a secret.

var (
	// onlyKey matches a line of YAML that opens a map, whose key a message may well need to name.
	onlyKey = regexp.MustCompile(`^[\w.-]+:$`)
	// assigned matches the value of a key such as password, in YAML, JSON or a script.
	assigned = regexp.MustCompile(`(?i)(?:pass(?:w(?:or)?d|phrase)?|secret|token|(?:api|access|secret)[_-]?key)` +
		`["']?[ \t]*[:=][ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|(([^\s"']+)\S*))`)
)

// parts returns a text, and the pieces of it that a backend may quote by themselves: a parser gives the line at fault,
// and whatever uses a password gives that.
func parts(text string) []string {
	all := []string{text}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != text && !onlyKey.MatchString(line) {
			all = append(all, line)
		}
	}
	for _, match := range assigned.FindAllStringSubmatch(text, -1) {
		all = append(all, match[1:]...) // a quote after a bare value may be part of it, or end what it is in
	}
	return all
}

var (
	asPython = strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	asMarkup = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
)

// escaped returns a text as it is, and as Go, JSON, Python, URLs, XML and HTML write it.
func escaped(text string) []string {
	inside := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	inJSON, _ := json.Marshal(text) // a string always marshals
	var inXML bytes.Buffer
	_ = xml.EscapeText(&inXML, []byte(text)) // a buffer takes everything
	inQuery, inMarkup := url.QueryEscape(text), asMarkup.Replace(text)
	inAttribute := strings.ReplaceAll(inMarkup, `"`, "&quot;")
	return []string{
		text, strings.Join(strings.Fields(text), " "),
		inside(strconv.Quote(text)), inside(strconv.QuoteToASCII(text)), inside(string(inJSON)), asPython.Replace(text),
		inQuery, strings.ReplaceAll(inQuery, "+", "%20"), url.PathEscape(text),
		inXML.String(), html.EscapeString(text), inMarkup, inAttribute,
		strings.ReplaceAll(inAttribute, "'", "&apos;"), strings.ReplaceAll(inAttribute, "'", "&#x27;"),
	}
}

// inBase64 returns a text's encoding, and the letters that stand for it within that of a longer text. Those depend on
// where in a group of three bytes it begins, and leave out the two at its ends, which it shares with its neighbours.
func inBase64(text string) []string {
	forms := []string{base64.StdEncoding.EncodeToString([]byte(text))}
	for before := range 3 {
		letters := base64.StdEncoding.EncodeToString(append(make([]byte, before), text...))
		forms = append(forms, letters[(8*before+5)/6:8*(before+len(text))/6])
	}
	return forms
}
