package salt

import (
	"encoding/json"
	"regexp"
	"strings"
)

// muster does not know the secrets in a minion's own pillar, so it cannot mask them in Salt's messages. Instead, this
// file removes the parts of a message that may repeat a state's arguments or a program's output.
//
// Only whole words are removed. The worker later masks the secrets that it does know by searching for them, and would
// not recognise a secret that had been cut in half.

const (
	omitted   = "…"
	traceback = "Traceback (most recent call last)"
)

var (
	// retryPrefix matches the text that Salt's `retry` option wraps around the comment of a state's first attempt.
	retryPrefix = regexp.MustCompile(`^Attempt 1: Returned a result of "\w+", with the following comment: "(.*?)"?(\n|$)`)
	// exceptionClass captures the class name in the last line of a Python traceback.
	exceptionClass = regexp.MustCompile(`\n  .*\n([A-Za-z_][\w.]*)(:|\n|$)`)
	// quotation matches quoted text. The opening quote must not follow a letter, so an apostrophe does not start a match.
	quotation = regexp.MustCompile(`\B'[^']*'|\B"[^"]*"`)
	// safeQuotation matches a quotation that cannot be a command line: a single word, or a Jinja phrase such as 'dict
	// object' or 'end of template'.
	safeQuotation = regexp.MustCompile(`^.(\S*|\S+ object|end of [a-z ]+).$`)
	// program matches the program name at the start of a command line. It does not match a leading VAR=value.
	program = regexp.MustCompile(`^[\w./-]+\s`)
	// privateURL matches a URL with credentials or a query string.
	privateURL = regexp.MustCompile(`\S*://\S*[@?]\S*`)
	// partlyOmittedWord matches a word that contains the placeholder for removed text (the constant omitted).
	partlyOmittedWord = regexp.MustCompile(`\S*` + omitted + `\S*`)
	// unquotedArguments matches the phrases in which Salt repeats a state's name or argument without quotation marks.
	unquotedArguments = regexp.MustCompile(`(requisite failed|Please choose one of the following): .*|( in state) \[.*\]`)
)

// summary summarizes each of Salt's messages, and joins the summaries into one line.
func summary(texts []string) string {
	lines := make([]string, len(texts))
	for i, text := range texts {
		lines[i] = summarize(text)
	}
	return strings.Join(lines, " ")
}

// summarize returns the first line of a message from Salt, without the parts that may contain secrets. It drops the
// later lines, which hold program output and excerpts of rendered files.
func summarize(text string) string {
	text = strings.TrimSpace(text)
	if before, trace, found := strings.Cut(text, traceback); found {
		text, _, _ = strings.Cut(before, ": ")
		if class := exceptionClass.FindStringSubmatch(trace); class != nil {
			text = strings.TrimPrefix(text+": "+class[1], ": ")
		}
	}
	text, _, _ = strings.Cut(retryPrefix.ReplaceAllString(text, "$1\n"), "\n")
	text = quotation.ReplaceAllStringFunc(text, func(quoted string) string {
		if safeQuotation.MatchString(quoted) {
			return quoted
		}
		return omitted
	})
	text = unquotedArguments.ReplaceAllString(strings.TrimSpace(text), "$1$2 "+omitted)
	return partlyOmittedWord.ReplaceAllString(withoutPrivateURLs(text), omitted)
}

func withoutPrivateURLs(text string) string { return privateURL.ReplaceAllString(text, omitted) }

// withoutArguments keeps the program name of a command line, and replaces the arguments with a placeholder.
func withoutArguments(command string) string {
	if !strings.ContainsAny(command, " \t\n=") {
		return command
	}
	return strings.TrimSpace(strings.TrimSpace(program.FindString(command)) + " " + omitted)
}

// textsOf converts a JSON string, list of strings, number or boolean to strings. It returns nil for any other list or
// map.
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

// scalar returns a pillar key or a state id as a string. In JSON, either may be a number.
func scalar(value json.RawMessage) string { return strings.Join(textsOf(value), " ") }
