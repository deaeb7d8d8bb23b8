package salt

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// muster does not know the secrets in a minion's own pillar, so it cannot mask them. Salt repeats pillar values almost
// anywhere in its messages, with or without quotation marks. So a summary is never an edited copy of a message. It is
// built from the forms in this file, and a message that has none of these forms has no summary.
//
// A form may copy only its own fixed words, and these parts of a message: the name of an SLS, an environment, a function
// or an exception's class, a line number, and a pillar path that muster has asked for.

const (
	slsName      = `[\w.:/*@+-]+`
	functionName = `\w+\.\w+`
)

// form recognises one kind of message. Its phrase is a template for regexp.Regexp.Expand.
type form struct {
	pattern *regexp.Regexp
	phrase  string
}

// reworded returns a form that replaces the matching text with a phrase.
func reworded(pattern, phrase string) form { return form{regexp.MustCompile(pattern), phrase} }

// verbatim returns a form that copies the matching text. All that the pattern can match must be safe to show.
func verbatim(pattern string) form { return reworded(pattern, "$0") }

// failures say what failed. They match the first line of a message.
var failures = []form{
	// The minion could not run the function.
	verbatim(`^'` + functionName + `' is not available`),
	verbatim(`^(ERROR executing|Passed invalid arguments to) '?` + functionName + `'?`),
	verbatim(`^The minion function caused an exception`),
	reworded(`^`+trimmedMarker+`$`, "Salt dropped the text, because the result was larger than max_event_size"),

	// The states could not be compiled.
	verbatim(`^No matching sls found for '` + slsName + `' in env '` + slsName + `'`),
	reworded(`^No Top file or master_tops data matches found`, "no entry of the top file matches this minion"),
	verbatim(`^Unable to render top file`),
	verbatim(`^Rendering SLS '?` + slsName + `'? failed`),
	verbatim(`^SLS ` + slsName + ` does not render to a dictionary`),
	verbatim(`^(Pillar failed to render|Detected conflicting IDs|Cannot extend ID)`),
	verbatim(`^(No function declared|Too many functions declared|(Illegal|Invalid) requisite)`),
	reworded(`^(Unknown include: )?Specified SLS `, "an included SLS was not found"),
	reworded(`^(ID|State) .* (is not a dictionary|is not formed as a (list|string))`, "a state $2"),
	reworded(`^(Referenced state .*does not exist|The following requisites were not found)`, "a requisite was not found"),
	reworded(`^(A r|R)ecursive requisite`, "the requisites form a cycle"),

	// A state failed.
	verbatim(`^State '` + functionName + `' was not found`),
	verbatim(`^(One or more requisite failed|An exception occurred in this state|Missing parameter)`),
	verbatim(`^check_cmd (execution failed|determined the state failed)`),
	verbatim(`^(Unable to manage file|Parent directory not present|Failed to (commit change|cache|create))`),
	verbatim(`^(Problem|An error was) encountered (while )?(installing|removing|upgrading) package\(s\)`),
	verbatim(`^The following packages failed to (install/update|remove)`),
	verbatim(`^simulated failure`), // in a rehearsal
	reworded(`^'.*' (is an invalid keyword argument|are invalid keyword arguments)`, "the state has an unknown argument"),
	reworded(`^Pillar .* does not exist`, "a pillar key does not exist"),
	reworded(`^(User|Group) .* is not available`, "a user or group is not available"),
	reworded(`^Desired working directory .* is not available`, "the working directory is not available"),
	reworded(`^The named service .* is not available`, "the service is not available"),
	reworded(`^Service .* (failed to start|is dead)`, "the service $1"),
}

// causes say why something failed. They match anywhere in the first line of a message.
var causes = []form{
	reworded(`\bJinja variable `, "a Jinja variable is undefined"),
	verbatim(`\bJinja (syntax )?error`),
	reworded(`: (while (parsing|scanning|constructing) |mapping values are not allowed|could not find expected|`+
		`did not find expected|found (character|unexpected|unknown) )`, "the YAML is not valid"),
	reworded(`Source file .* not found|none of the specified sources were found`, "the source file was not found"),
	verbatim(`Minion in blackout mode`),
	verbatim(`No space left on device|Permission denied|Read-only file system|No such file or directory`),
	verbatim(`Connection refused|Name or service not known`),
}

// exceptions find the class of an exception in a Python traceback.
var exceptions = []form{
	verbatim(`Pillar value in key salt:control:cluster[\w:.-]* is not a dict`), // a path that muster itself asked for
	reworded(`Traceback \(most recent call last\):\n(?: .*\n)+(?:\w+\.)*(\w*(?:Error|Exception))(?::|\n|$)`, "$1"),
}

// places say where in an SLS or a template the mistake is.
var places = []form{
	reworded(`; line (\d+)(\n\n---|$)`, "line $1"),
	reworded(`^.* in SLS ['"\[](`+slsName+`)['"\]]`, "in SLS $1"),
}

// retryPrefix matches the text that Salt's `retry` option puts before the comment of a state's first attempt.
var retryPrefix = regexp.MustCompile(`^Attempt 1: Returned a result of "\w+", with the following comment: "`)

// summary summarizes each of Salt's messages, and joins the summaries into one line. It returns "" if no message has a
// known form.
func summary(texts []string) string {
	summaries := make([]string, len(texts))
	for i, text := range texts {
		summaries[i] = summarize(text)
	}
	return joinPhrases("; ", summaries...)
}

// summarize returns what is known to be safe in one message from Salt, or "" if nothing is.
func summarize(text string) string {
	text = retryPrefix.ReplaceAllString(strings.TrimSpace(text), "")
	line := firstLine(text)
	what := joinPhrases(": ", firstPhrase(failures, line), firstPhrase(causes, line))
	if what == "" {
		return ""
	}
	return joinPhrases(", ", joinPhrases(": ", what, firstPhrase(exceptions, text)), firstPhrase(places, text))
}

// firstPhrase returns the phrase of the first form that matches the text, or "" if no form matches.
func firstPhrase(forms []form, text string) string {
	for _, f := range forms {
		if match := f.pattern.FindStringSubmatchIndex(text); match != nil {
			return string(f.pattern.ExpandString(nil, f.phrase, text, match))
		}
	}
	return ""
}

// joinPhrases joins phrases, and leaves out those that are empty or repeat the phrase before them.
func joinPhrases(separator string, phrases ...string) string {
	return strings.Join(slices.Compact(slices.DeleteFunc(phrases, func(p string) bool { return p == "" })), separator)
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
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
