package provision

import (
	"context"
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
)

// consoleNote reads the last consoleBytes bytes of the console log, and shows at most consoleLines lines.
const (
	consoleBytes = 4 << 10
	consoleLines = 10
)

// consoleNote returns a remark about the guest's serial console to append to a message, or "" if the console log is
// empty or unreadable. If show is true, the remark quotes the last lines of the log, without control characters.
// Otherwise it only names the log's volume, because a guest may print secrets that muster cannot scrub.
func (v vm) consoleNote(ctx context.Context, show bool) string {
	tail, _ := v.conn.Download(ctx, v.Pool, v.volumeName(consoleVolume), -consoleBytes, consoleBytes)
	if len(tail) > 0 && !show {
		return " (its console is in the volume " + v.volumeName(consoleVolume) + ")"
	}
	text := string(tail)
	if len(tail) == consoleBytes {
		_, text, _ = strings.Cut(text, "\n") // drop the partial first line: half a secret would escape scrubbing
	}
	var lines []string
	for line := range strings.Lines(ansi.Strip(strings.ToValidUTF8(text, ""))) {
		line = strings.TrimSpace(strings.Map(printable, line))
		if line != "" {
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
