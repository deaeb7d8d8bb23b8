package view

import "regexp"

// writtenReport matches the output of JUnit, by its last suite, and that of Markdown, by its heading.
var writtenReport = regexp.MustCompile(
	`\A(<\?xml .*\?>\n<testsuites (?s:.*)<testsuite name="\(run\)"|### (Run|Simulated run).*: \w+\n)`)

// IsReport tells whether JUnit or Markdown wrote a text.
func IsReport(text []byte) bool { return writtenReport.Match(text) }
