package provision

import (
	"context"
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
)

// How much of a console is read, and how much of that is shown.
const (
	consoleBytes = 4 << 10
	consoleLines = 10
)

// console returns the end of what the guest wrote to its serial port, as a remark to follow a message, or nothing if
// that cannot be had. A guest may write anything, so only printable text is kept. It may also write
// secrets that muster does not know, so unless show is set, the remark only says where the console is.
func (v vm) console(ctx context.Context, show bool) string {
	tail, _ := v.conn.Download(ctx, v.Pool, v.volumeName(consoleVolume), -consoleBytes, consoleBytes)
	if len(tail) > 0 && !show {
		return " (its console is in the volume " + v.volumeName(consoleVolume) + ")"
	}
	text := string(tail)
	if len(tail) == consoleBytes {
		_, text, _ = strings.Cut(text, "\n") // a secret that is cut in two would not be recognised and scrubbed
	}
	var lines []string
	for line := range strings.Lines(ansi.Strip(strings.ToValidUTF8(text, ""))) {
		if line = strings.TrimSpace(strings.Map(printable, line)); line != "" {
			lines = append(lines, line)
		}
	}
	if lines == nil {
		return ""
	}
	return " (its console ends: " + strings.Join(lines[max(0, len(lines)-consoleLines):], " | ") + ")"
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}
