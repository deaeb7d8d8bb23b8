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

// Palette tells whether to use colour.
type Palette bool

// Colours returns the palette for a writer.
func Colours(w io.Writer, getenv func(string) string) Palette {
	return terminal(w, getenv) >= 0 && getenv("NO_COLOR") == ""
}

// paint shows text in the colour of a status.
func (p Palette) paint(status api.Status, text string) string {
	var style ansi.Style
	switch status {
	case api.Succeeded:
		style = style.ForegroundColor(ansi.Green)
	case api.Degraded, api.Stopping:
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

// safe returns a copy of what is to be shown, without control characters. Each view begins with it, so that no field
// can be forgotten.
func safe[T any](value T) T { return printable.Copy(value, printable.Line) }

// JSON prints a value for programs.
func JSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(printable.JSON(w))
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// table aligns cells, which may be coloured, in columns.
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

// fold breaks a line at spaces alone, so that a name stays whole, and begins the further lines with hang.
// A width of zero, as a pipe has, leaves it as it is.
func fold(text, hang string, width int) string {
	var folded, line string
	for word := range strings.SplitAfterSeq(text, " ") {
		if width > 0 && strings.TrimSpace(line) != "" && ansi.StringWidth(strings.TrimRight(line+word, " ")) > width {
			folded, line = folded+strings.TrimRight(line, " ")+"\n", hang
		}
		line += word
	}
	return folded + line
}

// widthOf is zero for anything but a terminal.
func widthOf(w io.Writer) (width int) {
	if file, ok := w.(*os.File); ok {
		width, _, _ = term.GetSize(int(file.Fd()))
	}
	return width
}

func printLines(w io.Writer, lines ...string) {
	for _, line := range lines {
		_, _ = fmt.Fprintln(w, line) // a reader that has gone changes no verdict
	}
}

// span rounds a duration to what a person cares about.
func span(d time.Duration) string {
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

// number leaves a zero out of a table.
func number(n int) string {
	if n == 0 {
		return "-"
	}
	return fmt.Sprint(n)
}

func plural(n int, noun string) string { return english.Plural(n, noun, "") }

// some joins the first names, and counts the rest.
func some(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// cause says why a result is what it is.
func cause(result api.Result) string {
	return strings.Trim(result.Reason+": "+result.Message, ": ")
}
