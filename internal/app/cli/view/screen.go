// Package view puts plans, runs and hosts into words and tables.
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

// Screen is standard error: lines that scroll by and, on a terminal, a panel below them that is redrawn in place.
// It is safe for concurrent use.
type Screen struct {
	w       io.Writer
	fd      int // of the terminal, or -1
	palette Palette

	mu    sync.Mutex
	panel []string
}

// NewScreen returns the screen that writes to w.
func NewScreen(w io.Writer, getenv func(string) string) *Screen {
	return &Screen{w: w, fd: terminal(w, getenv), palette: Colours(w, getenv)}
}

func terminal(w io.Writer, getenv func(string) string) int {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && getenv("TERM") != "dumb" {
		return int(file.Fd())
	}
	return -1
}

// IsTerminal tells whether a person is likely to be reading.
func (s *Screen) IsTerminal() bool { return s.fd >= 0 }

// Say prints a line.
func (s *Screen) Say(format string, args ...any) {
	s.print(printable.Line(fmt.Sprintf(format, args...)) + "\n")
}

// Write prints whole lines.
func (s *Screen) Write(lines []byte) (int, error) {
	s.print(string(lines))
	return len(lines), nil
}

// Logger returns a logger whose lines scroll by with the others.
func (s *Screen) Logger(level zerolog.Level) zerolog.Logger {
	return zerolog.New(printable.Console(s, bool(s.palette))).Level(level).With().Timestamp().Logger()
}

func (s *Screen) print(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.redraw(text, s.panel)
}

// size is zero for anything but a terminal.
func (s *Screen) size() (width, height int) {
	width, height, _ = term.GetSize(s.fd)
	return width, height
}

// show replaces the panel. It is cut to the terminal, since a line that wraps or scrolls away cannot be erased.
func (s *Screen) show(panel []string) {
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

func (s *Screen) redraw(text string, panel []string) {
	if len(s.panel) > 0 {
		text = "\r" + ansi.CursorUp(len(s.panel)) + ansi.EraseScreenBelow + text
	}
	if s.panel = panel; len(panel) > 0 {
		text += strings.Join(panel, "\n") + "\n"
	}
	_, _ = io.WriteString(s.w, text) // progress that cannot be shown is no reason to stop a run
}
