// Package view formats plans, runs and hosts for the muster command: as text, tables, JSON, JUnit XML and Markdown.
package view

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"
	"github.com/rs/zerolog"
	"golang.org/x/term"

	"github.com/muster-fleet/muster/internal/text/printable"
)

// Screen writes progress and logs to standard error. On a terminal, it also keeps a panel below the scrolling lines, and
// redraws that panel in place. A Screen is safe for concurrent use.
type Screen struct {
	w       io.Writer
	fd      int // the terminal's file descriptor, or -1 if w is not a terminal
	palette Palette

	mu    sync.Mutex
	panel []string
}

// NewScreen returns a Screen that writes to w.
func NewScreen(w io.Writer, getenv func(string) string) *Screen {
	return &Screen{w: w, fd: terminalFD(w, getenv), palette: Colours(w, getenv)}
}

// terminalFD returns w's file descriptor if w is a terminal that understands escape sequences, and otherwise -1.
func terminalFD(w io.Writer, getenv func(string) string) int {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && getenv("TERM") != "dumb" {
		return int(file.Fd())
	}
	return -1
}

// IsTerminal reports whether the screen is a terminal.
func (s *Screen) IsTerminal() bool { return s.fd >= 0 }

// Say formats and prints one line. Control characters in the line are made harmless.
func (s *Screen) Say(format string, args ...any) {
	s.print(printable.Line(fmt.Sprintf(format, args...)) + "\n")
}

// Explain is like Say, for a longer text. On a terminal, it wraps the text between words.
func (s *Screen) Explain(format string, args ...any) {
	width, _ := s.size()
	s.print(fold(printable.Line(fmt.Sprintf(format, args...)), "  ", width) + "\n")
}

// Write prints text above the panel. The text must consist of complete lines.
func (s *Screen) Write(lines []byte) (int, error) {
	s.print(string(lines))
	return len(lines), nil
}

// Logger returns a logger that writes to the screen, above the panel.
func (s *Screen) Logger(level zerolog.Level) zerolog.Logger {
	return zerolog.New(printable.Console(s, bool(s.palette))).Level(level).With().Timestamp().Logger()
}

func (s *Screen) print(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.redraw(text, s.panel)
}

// size returns the terminal's size, or zeros if the screen is not a terminal.
func (s *Screen) size() (width, height int) {
	width, height, _ = term.GetSize(s.fd)
	return width, height
}

// setPanel replaces the panel. It truncates the panel to the terminal's size, because a line that wraps or scrolls off the
// screen cannot be erased.
func (s *Screen) setPanel(panel []string) {
	width, height := s.size()
	if width < 2 || height < 3 {
		panel = nil
	}
	for i := range panel {
		panel[i] = ansi.Truncate(panel[i], width-1, "…")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.redraw("", panel[:max(min(len(panel), height-2), 0)])
}

// redraw erases the old panel, prints text, and draws the new panel. The caller must hold s.mu.
func (s *Screen) redraw(text string, panel []string) {
	if len(s.panel) > 0 {
		text = "\r" + ansi.CursorUp(len(s.panel)) + ansi.EraseScreenBelow + text
	}
	s.panel = panel
	if len(panel) > 0 {
		text += strings.Join(panel, "\n") + "\n"
	}
	_, _ = io.WriteString(s.w, text) // a failure to show progress must not stop the run
}
