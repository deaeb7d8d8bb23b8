package modeltext

import (
	"cmp"
	"strings"
)

// notePrefix starts a note: a comment in which muster records something about a file or an entry for later use.
const notePrefix = "# muster: "

// Note returns the text of the "# muster:" comment above the entry at a path. With no path, it returns the text of the
// comment at the top of the file.
func (d *Document) Note(path ...string) string {
	at, _ := d.findNote(path)
	if at.from == at.to {
		return ""
	}
	return strings.TrimPrefix(strings.TrimSpace(d.lines[at.from]), notePrefix)
}

// SetNote puts a one-line comment above the entry at a path or, with no path, at the top of the file. An empty note
// removes the comment.
func (d *Document) SetNote(note string, path ...string) error {
	at, ok := d.findNote(path)
	if !ok || note == d.Note(path...) {
		return nil
	}
	var lines []string
	if note != "" {
		lines = []string{strings.Repeat(" ", at.indent) + notePrefix + note + "\n"}
	}
	if err := d.splice(at.from, at.to, lines, d.data); err != nil {
		return d.withLocation(err)
	}
	return nil
}

// findNote returns the line of the "# muster:" comment above an entry. If there is none, it returns the empty range
// where the comment would go. ok is false if the entry has no line of its own, and so cannot have such a comment.
func (d *Document) findNote(path []string) (at place, ok bool) {
	line, step := 0, 1
	if len(path) > 0 {
		entry := d.locate(path, false)
		if entry.key == nil || entry.depth != len(path)-1 {
			return at, false
		}
		at, line, step = place{from: entry.from, to: entry.from, indent: entry.indent}, entry.from-1, -1
	}
	for ; line >= 0 && line < len(d.lines); line += step {
		switch comment := cmp.Or(strings.TrimSpace(d.lines[line]), "#"); {
		case strings.HasPrefix(strings.TrimPrefix(d.lines[line], strings.Repeat(" ", at.indent)), notePrefix):
			at.from, at.to = line, line+1
			return at, true
		case comment[0] != '#':
			return at, true
		}
	}
	return at, true
}
