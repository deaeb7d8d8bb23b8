package modeltext

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// Document is a model file that is being edited. An edit replaces the lines of one entry, and leaves all other lines
// byte for byte as they were. Each edit is checked by parsing the result, and is refused unless the data changed
// exactly as requested. Do not use a Document after one of its methods has returned an error.
type Document struct {
	name    string // the file name, for errors
	mark    string // the file's byte order mark, if any
	newline string
	onlyCR  bool       // the file ends its lines with \r, which lines holds as \n
	lines   []string   // including their line endings
	root    *yaml.Node // nil if the file has no data
	data    map[string]any
}

// Parse reads a file, which may be empty. An error names the file and the line.
func Parse(name string, content []byte) (*Document, error) {
	if !utf8.Valid(content) {
		return nil, fmt.Errorf("%s: only UTF-8 files can be edited", name)
	}
	body := string(textfile.Decode(content))
	d := &Document{name: name, mark: strings.TrimSuffix(string(content), body), newline: "\n"}
	if strings.Contains(body, "\r\n") {
		d.newline = "\r\n"
	} else if strings.Contains(body, "\r") && !strings.Contains(body, "\n") {
		d.onlyCR = true
		body = strings.ReplaceAll(body, "\r", "\n")
	}
	if err := d.load(body); err != nil {
		return nil, d.withLocation(err)
	}
	return d, nil
}

func (d *Document) load(body string) error {
	if _, problem := yamldoc.ReadTagged([]byte(body)); problem != nil {
		return &lineError{problem.Line, problem.Message}
	}
	var file yaml.Node // parse again, because edits need columns and yamldoc gives none for JSON
	if err := yaml.Unmarshal([]byte(body), &file); err != nil {
		return err
	}
	d.lines, d.root, d.data = slices.Collect(strings.Lines(body)), nil, nil
	if len(file.Content) == 0 || (file.Content[0].Tag == "!!null" && file.Content[0].Value == "") {
		return nil
	}
	d.root = file.Content[0]
	data, err := dataOf(d.root)
	d.data, _ = data.(map[string]any)
	if err == nil && data != nil && d.data == nil {
		return errorAt(d.root, "the file must be a map, with keys such as classes and parameters")
	}
	return err
}

// withLocation prefixes an error with the file's name and, if known, the line.
func (d *Document) withLocation(err error) error {
	if at, ok := errors.AsType[*lineError](err); ok {
		return fmt.Errorf("%s:%d: %w", d.name, at.line, err)
	}
	return fmt.Errorf("%s: %w", d.name, err)
}

// Bytes returns the content of the file, with the edits so far.
func (d *Document) Bytes() []byte {
	body := strings.Join(d.lines, "")
	if d.onlyCR {
		body = strings.ReplaceAll(body, "\n", "\r")
	}
	return []byte(d.mark + body)
}

// Get returns the data at a path. References and escapes are left as they are written. A map is a map[string]any.
func (d *Document) Get(path ...string) (value any, found bool) {
	value = d.data
	for _, key := range path {
		m, _ := value.(map[string]any)
		value, found = m[key]
		if !found {
			break
		}
	}
	return value, found
}

// Set sets the value at a path, and reports whether that changed the data. The value must come from Literal.
func (d *Document) Set(value *yaml.Node, path ...string) (changed bool, err error) {
	wanted, err := dataOf(value)
	if old, found := d.Get(path...); err != nil || (found && reflect.DeepEqual(old, wanted)) {
		return false, err
	}
	return true, d.edit(path, value, withPath(d.data, path, wanted, true))
}

// Remove deletes the entry at a path, and any "# muster:" comment above the entry. If the entry was the last in its
// map, the map is kept as {}.
func (d *Document) Remove(path ...string) error {
	if _, found := d.Get(path...); !found {
		return nil
	}
	if err := d.SetNote("", path...); err != nil {
		return err
	}
	return d.edit(path, nil, withPath(d.data, path, nil, false))
}

// edit sets the value at a path, or removes the entry if value is nil. wanted is the data that the file must hold
// afterwards.
func (d *Document) edit(path []string, value *yaml.Node, wanted map[string]any) error {
	at := d.locate(path, value == nil)
	lines, err := d.rewrite(at, path[at.depth:], value)
	if err == nil {
		err = d.splice(at.from, at.to, lines, wanted)
	}
	if err != nil {
		return d.withLocation(fmt.Errorf("cannot edit %s: %w", strings.Join(path, ":"), err))
	}
	return nil
}

// splice replaces d.lines[from:to] with lines. It fails unless the file then holds exactly the wanted data.
func (d *Document) splice(from, to int, lines []string, wanted map[string]any) error {
	head := strings.Join(d.lines[:from], "")
	if head != "" && !strings.HasSuffix(head, "\n") {
		head += d.newline
	}
	middle := strings.ReplaceAll(strings.Join(lines, ""), "\n", d.newline)
	if d.load(head+middle+strings.Join(d.lines[to:], "")) != nil || !reflect.DeepEqual(d.data, wanted) {
		return &lineError{from + 1, "other data would change too, perhaps through an anchor or a <<; edit the file by hand"}
	}
	return nil
}

// place is the range of lines that an edit replaces. It covers one entry, and is empty if the entry is new.
type place struct {
	from, to int // indexes into Document.lines; to is exclusive
	indent   int
	depth    int // how many keys of the path lead to the map that holds the entry
	// key and value are the entry's nodes. Both are nil for a new entry. If the whole file must be reformatted, key is nil
	// and value is the file's root.
	key, value *yaml.Node
}

// locate finds the lines to replace in order to edit a path. It descends only through block-style maps, where each key
// has its own line.
//
// Deleting an entry's lines does not remove it properly if it is its map's only entry, or if the map has the key twice.
// For such a removal, locate returns the lines of the whole map.
func (d *Document) locate(path []string, removal bool) place {
	limit := len(d.lines)
	switch {
	case d.root == nil:
		return place{from: limit, to: limit}
	case !isBlockMap(d.root):
		return d.span(place{value: d.root}, d.root.Line, limit)
	}
	for m, depth := d.root, 0; ; depth++ {
		at, i := place{depth: depth, indent: m.Content[0].Column - 1}, find(m, path[depth])
		if i < 0 {
			last := len(m.Content) - 2
			end := d.span(place{value: m.Content[last+1]}, m.Content[last].Line, limit).to
			at.from, at.to = end, end
			return at
		}
		at.key, at.value = m.Content[i], m.Content[i+1]
		if i+2 < len(m.Content) {
			limit = min(limit, m.Content[i+2].Line-1)
		}
		m = at.value
		if depth == len(path)-1 || !isBlockMap(m) || (removal && depth == len(path)-2 && !canDeleteLines(m, path[depth+1])) {
			return d.span(at, at.key.Line, limit)
		}
	}
}

// canDeleteLines reports whether a map has the key exactly once, and has other keys too.
func canDeleteLines(m *yaml.Node, name string) bool {
	return len(m.Content) > 2 && len(without(m.Content, name)) == len(m.Content)-2
}

// span sets at.from and at.to to cover the lines from first to limit. Both line numbers count from 1 and are inclusive.
// Blank lines and comments at the end of the range are left out.
func (d *Document) span(at place, first, limit int) place {
	at.from, at.to = min(first-1, limit), limit
	for ; at.to > at.from+1; at.to-- {
		if line := strings.TrimSpace(d.lines[at.to-1]); line != "" && line != "..." && !isComment(line, at.value) {
			break
		}
	}
	return at
}

// rewrite applies the edit to the entry at a place, and returns the new lines for that place. path is relative to the
// map that holds the entry.
func (d *Document) rewrite(at place, path []string, value *yaml.Node) (lines []string, err error) {
	holder := at.value
	if at.key != nil {
		at.key.HeadComment = "" // this comment is above the replaced lines, and stays there
		holder = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{at.key, at.value}}
	} else if holder != nil {
		holder.HeadComment = ""
	}
	indentedList := at.key != nil && at.value.Kind == yaml.SequenceNode && isBlock(at.value) && at.value.Column > at.key.Column
	var comments []string
	for _, line := range d.lines[at.from:at.to] {
		line = strings.TrimSpace(line)
		if isComment(line, at.value) {
			comments = append(comments, line)
		}
	}
	if holder, err = change(holder, path, value); err != nil {
		return nil, err
	}
	var rendered []byte
	prepareForEncoder(holder)
	if len(holder.Content) > 0 {
		rendered, err = render(holder, !indentedList)
	}
	// Keep the comments that belonged to removed values, by moving them above the entry.
	margin := strings.Repeat(" ", at.indent)
	for _, comment := range comments {
		if !strings.Contains(string(rendered), comment+"\n") {
			lines = append(lines, margin+comment+"\n")
		}
	}
	for line := range strings.Lines(string(rendered)) {
		if line != "\n" {
			line = margin + line
		}
		lines = append(lines, line)
	}
	return lines, err
}

// isComment reports whether a line is a comment. A line that starts with # is not a comment if it is part of a
// multi-line string inside the given node.
func isComment(line string, within *yaml.Node) bool {
	return strings.HasPrefix(line, "#") && !strings.Contains(within.Value, line) &&
		!slices.ContainsFunc(within.Content, func(n *yaml.Node) bool { return !isComment(line, n) })
}
