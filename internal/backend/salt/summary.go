package salt

import (
	"encoding/json"
	"regexp"
	"strings"
)

// muster cannot mask the secrets in a minion's own pillar, because it does not know them. This file therefore cuts from
// Salt's words the parts that repeat what a state was given or what a program printed. It cuts whole words, because
// the worker would not recognise what was left of a secret that it does know.

const (
	omitted   = "…"
	traceback = "Traceback (most recent call last)"
)

var (
	// attempt is what `retry` wraps around the comment of a state's first attempt.
	attempt = regexp.MustCompile(`^Attempt 1: Returned a result of "\w+", with the following comment: "(.*?)"?(\n|$)`)
	// exception finds the class in the line that ends a traceback.
	exception = regexp.MustCompile(`\n  .*\n([A-Za-z_][\w.]*)(:|\n|$)`)
	// quotation has no letter before it, so that an apostrophe begins none.
	quotation = regexp.MustCompile(`\B'[^']*'|\B"[^"]*"`)
	// oneName is a quotation that holds no command line: one word, or Jinja's 'dict object' or 'end of template'.
	oneName = regexp.MustCompile(`^.(\S*|\S+ object|end of [a-z ]+).$`)
	// program is the start of a command line, unless that sets a variable.
	program = regexp.MustCompile(`^[\w./-]+\s`)
	// privateURL has a user or a query.
	privateURL = regexp.MustCompile(`\S*://\S*[@?]\S*`)
	// cutWord is a word of which a part has been cut.
	cutWord = regexp.MustCompile(`\S*` + omitted + `\S*`)
	// echoes are Salt's phrases that repeat a state's name or argument without quotation marks.
	echoes = regexp.MustCompile(`(requisite failed|Please choose one of the following): .*|( in state) \[.*\]`)
)

// summary puts some of Salt's texts on one line.
func summary(texts []string) string {
	lines := make([]string, len(texts))
	for i, text := range texts {
		lines[i] = summarize(text)
	}
	return strings.Join(lines, " ")
}

// summarize keeps the first line. The lines after it hold programs' output and excerpts of rendered files.
func summarize(text string) string {
	text = strings.TrimSpace(text)
	if before, trace, found := strings.Cut(text, traceback); found {
		text, _, _ = strings.Cut(before, ": ")
		if class := exception.FindStringSubmatch(trace); class != nil {
			text = strings.TrimPrefix(text+": "+class[1], ": ")
		}
	}
	text, _, _ = strings.Cut(attempt.ReplaceAllString(text, "$1\n"), "\n")
	text = quotation.ReplaceAllStringFunc(text, func(quoted string) string {
		if oneName.MatchString(quoted) {
			return quoted
		}
		return omitted
	})
	text = echoes.ReplaceAllString(strings.TrimSpace(text), "$1$2 "+omitted)
	return cutWord.ReplaceAllString(withoutPrivateURLs(text), omitted)
}

func withoutPrivateURLs(text string) string { return privateURL.ReplaceAllString(text, omitted) }

// withoutArguments cuts a command line to its program.
func withoutArguments(command string) string {
	if !strings.ContainsAny(command, " \t\n=") {
		return command
	}
	return strings.TrimSpace(strings.TrimSpace(program.FindString(command)) + " " + omitted)
}

// textsOf reads a string, a list of strings, a number or a boolean. It gives nothing for a structure.
func textsOf(value json.RawMessage) []string {
	var texts []string
	var text string
	switch {
	case json.Unmarshal(value, &texts) == nil:
		return texts
	case json.Unmarshal(value, &text) == nil:
		return []string{text}
	case strings.ContainsAny(string(value), "[{"):
		return nil
	}
	return []string{string(value)}
}

// scalar gives a key or an id, which may be a number, as text.
func scalar(value json.RawMessage) string { return strings.Join(textsOf(value), " ") }
