package modeltext

import (
	"cmp"
	"strings"
)

// notePrefix starts the comments in which muster keeps what it must know of a file or an entry later.
const notePrefix = "# muster: "

// Note returns what SetNote left on the entry at a path or, given no path, on the file.
func (d *Document) Note(path ...string) string {
	at, _ := d.findNote(path)
	if at.from == at.to {
		return ""
	}
	return strings.TrimPrefix(strings.TrimSpace(d.lines[at.from]), notePrefix)
}

// SetNote puts a comment of one line above the entry at a path, or at the top of the file. An empty note removes it.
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
		return d.located(err)
	}
	return nil
}

// findNote returns the line of a note, or where one would go. An entry that has no line of its own can have none.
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
