package view

import "regexp"

// writtenReport recognises the output of JUnit by its "(run)" suite, and the output of Markdown by its heading.
var writtenReport = regexp.MustCompile(
	`\A(<\?xml .*\?>\n<testsuites (?s:.*)<testsuite name="\(run\)"|### (Run|Simulated run).*: \w+\n)`)

// IsReport reports whether text was written by the function JUnit or the function Markdown.
func IsReport(text []byte) bool { return writtenReport.Match(text) }
