// Package fuzztest holds what the parsers' fuzz tests ask of every parser.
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

// Quickly fails the test if read takes long. It counts the process's CPU time, so a busy machine fails nothing.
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

// AsWindowsSaves returns a text with a byte order mark and CRLF. One that has either, or is no UTF-8, stays as it is.
func AsWindowsSaves(text string) string {
	if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\uFEFF") {
		return text
	}
	return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")
}

// lineBreak matches what YAML takes for one.
var lineBreak = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")

// NamesALine fails the test unless err starts with file and one of the lines of text, or the line after its last.
func NamesALine(t *testing.T, err error, file, text string) {
	t.Helper()
	rest, namesFile := strings.CutPrefix(err.Error(), file+":")
	number, _, _ := strings.Cut(rest, ":")
	line, _ := strconv.Atoi(number)
	require.True(t, namesFile && line >= 1 && line <= len(lineBreak.FindAllString(text, -1))+2, "no line in: %v", err)
}
