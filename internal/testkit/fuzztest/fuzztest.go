// Package fuzztest has the checks that the fuzz tests of all parsers share.
package fuzztest

import (
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// Quickly fails the test if read takes 5 seconds or more. It measures CPU time, so a busy machine does not fail the
// test.
func Quickly(t *testing.T, read func()) {
	t.Helper()
	used := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano())
	}
	before := used()
	read()
	require.Less(t, used()-before, 5*time.Second)
}

// AsWindowsSaves adds a byte order mark to a text and changes its line endings to CRLF. It returns the text unchanged if
// the text already has a byte order mark or a CR, or is not UTF-8.
func AsWindowsSaves(text string) string {
	if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\uFEFF") {
		return text
	}
	return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")
}

// lineBreak matches everything that YAML treats as a line break.
var lineBreak = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")

// NamesALine fails the test unless err starts with "FILE:LINE:". LINE must be the number of a line in text, or one more
// than the last line's number.
func NamesALine(t *testing.T, err error, file, text string) {
	t.Helper()
	rest, namesFile := strings.CutPrefix(err.Error(), file+":")
	number, _, _ := strings.Cut(rest, ":")
	line, _ := strconv.Atoi(number)
	require.True(t, namesFile && line >= 1 && line <= len(lineBreak.FindAllString(text, -1))+2, "no line in: %v", err)
}
