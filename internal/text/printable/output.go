package printable

import (
	"regexp"
	"strings"
)

var (
	// escapeSequence matches the sequences with which programs set colours, move the cursor, set a window's title or
	// switch the character set.
	escapeSequence = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|[ -/]*[0-~])`)
	lineEnds       = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
)

// Output is like Lines, for what a program wrote to a terminal. It removes whole escape sequences, so that a colour code
// leaves nothing behind. It turns a carriage return into a line feed.
func Output(text string) string {
	if strings.Contains(text, "\x1b") {
		text = escapeSequence.ReplaceAllString(text, "")
	}
	return Lines(lineEnds.Replace(text))
}
