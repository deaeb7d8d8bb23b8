package view

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/term"

	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// Palette is true if output should be coloured.
type Palette bool

// Colours returns the palette for w. Colour is used only on a terminal, and only if NO_COLOR is empty.
func Colours(w io.Writer, getenv func(string) string) Palette {
	return terminalFD(w, getenv) >= 0 && getenv("NO_COLOR") == ""
}

// paint returns text in the colour of a status, or unchanged if colour is off.
func (p Palette) paint(status api.Status, text string) string {
	var style ansi.Style
	switch status {
	case api.Succeeded:
		style = style.ForegroundColor(ansi.Green)
	case api.Degraded, api.Stopping, api.ReasonUnchecked:
		style = style.ForegroundColor(ansi.Yellow)
	case api.Failed, api.Cancelled, api.SetAside:
		style = style.ForegroundColor(ansi.Red)
	case api.Running:
		style = style.ForegroundColor(ansi.Cyan)
	default:
		style = style.Faint()
	}
	if !p {
		return text
	}
	return style.Styled(text)
}

// safe returns a deep copy of value whose strings hold no control characters, so that a backend's message cannot take over
// the terminal. Each view calls safe on its whole input first, so that no field is missed.
func safe[T any](value T) T { return printable.Copy(value, printable.Line) }

// JSON prints a value as indented JSON, with control characters escaped.
func JSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(printable.JSON(w))
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// table aligns cells in columns, and returns a line for each row. A cell may contain colour codes.
func table(rows [][]string) []string {
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], ansi.StringWidth(cell))
		}
	}
	lines := make([]string, len(rows))
	for i, row := range rows {
		var line strings.Builder
		for j, cell := range row {
			line.WriteString(cell + strings.Repeat(" ", widths[j]-ansi.StringWidth(cell)+2))
		}
		lines[i] = strings.TrimRight(line.String(), " ")
	}
	return lines
}

// fold wraps text to a width, and starts each continuation line with indent. It breaks only at spaces, so that a host's
// name stays in one piece. A width of zero, which is what a pipe has, turns wrapping off.
func fold(text, indent string, width int) string {
	var folded, line string
	for word := range strings.SplitAfterSeq(text, " ") {
		if width > 0 && strings.TrimSpace(line) != "" && ansi.StringWidth(strings.TrimRight(line+word, " ")) > width {
			folded += strings.TrimRight(line, " ") + "\n"
			line = indent
		}
		line += word
	}
	return folded + line
}

// widthOf returns the width of the terminal that w writes to, or zero if w is not a terminal.
func widthOf(w io.Writer) (width int) {
	if file, ok := w.(*os.File); ok {
		width, _, _ = term.GetSize(int(file.Fd()))
	}
	return width
}

func printLines(w io.Writer, lines ...string) {
	for _, line := range lines {
		_, _ = fmt.Fprintln(w, line) // a failed write must not change the exit code
	}
}

// roundedDuration formats a duration with the precision that a reader needs: 3d, 2h5m, 42s or 150ms.
func roundedDuration(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	case d >= time.Hour:
		return task.Span(d.Round(time.Minute))
	case d >= time.Second:
		return task.Span(d.Round(time.Second))
	}
	return max(d, 0).Round(time.Millisecond).String()
}

// number formats a count for a table, where zero is shown as "-".
func number(n int) string {
	if n == 0 {
		return "-"
	}
	return fmt.Sprint(n)
}

func plural(n int, noun string) string { return english.Plural(n, noun, "") }

// when returns text if condition is true, and otherwise "".
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// cause returns a result's "reason: message", or whichever of the two is set.
func cause(result api.Result) string {
	return strings.Trim(result.Reason+": "+result.Message, ": ")
}
