package modeltext

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

const byteOrderMark = "\uFEFF"

// Document is a file of a model that is being edited. An edit replaces the lines of one entry, and all other lines keep
// their bytes. The result is read back, and the edit is refused unless the data changed as asked and in no other way.
// After an error the Document is of no more use.
type Document struct {
	name    string // for errors
	mark    string // the byte order mark, if it has one
	newline string
	onlyCR  bool       // its lines end in \r, and here in \n
	lines   []string   // with their line ends
	root    *yaml.Node // nil if it holds nothing
	data    map[string]any
}

// Parse reads a file, which may be empty. An error names the file and the line.
func Parse(name string, content []byte) (*Document, error) {
	if !utf8.Valid(content) {
		return nil, fmt.Errorf("%s: only UTF-8 files can be edited", name)
	}
	d := &Document{name: name, newline: "\n"}
	body, marked := strings.CutPrefix(string(content), byteOrderMark)
	if marked {
		d.mark = byteOrderMark
	}
	if strings.Contains(body, "\r\n") {
		d.newline = "\r\n"
	} else if d.onlyCR = strings.Contains(body, "\r") && !strings.Contains(body, "\n"); d.onlyCR {
		body = strings.ReplaceAll(body, "\r", "\n")
	}
	if err := d.load(body); err != nil {
		return nil, d.located(err)
	}
	return d, nil
}

func (d *Document) load(body string) error {
	if _, fault := yamldoc.ReadTagged([]byte(body)); fault != nil {
		return &lineError{fault.Line, fault.Message}
	}
	var file yaml.Node // read again, since yamldoc gives no columns for JSON
	if err := yaml.Unmarshal([]byte(body), &file); err != nil {
		return err
	}
	d.lines, d.root, d.data = slices.Collect(strings.Lines(body)), nil, nil
	if len(file.Content) == 0 || (file.Content[0].Tag == "!!null" && file.Content[0].Value == "") {
		return nil
	}
	d.root = file.Content[0]
	data, err := dataOf(d.root)
	if d.data, _ = data.(map[string]any); err == nil && data != nil && d.data == nil {
		return faultAt(d.root, "the file must be a map, with keys such as classes and parameters")
	}
	return err
}

func (d *Document) located(err error) error {
	if at, ok := errors.AsType[*lineError](err); ok {
		return fmt.Errorf("%s:%d: %w", d.name, at.line, err)
	}
	return fmt.Errorf("%s: %w", d.name, err)
}

// Bytes returns the file as it now is.
func (d *Document) Bytes() []byte {
	body := strings.Join(d.lines, "")
	if d.onlyCR {
		body = strings.ReplaceAll(body, "\n", "\r")
	}
	return []byte(d.mark + body)
}

// Get returns the data at a path as it is written, with its references and escapes. A map is a map[string]any.
func (d *Document) Get(path ...string) (value any, found bool) {
	value = d.data
	for _, key := range path {
		m, _ := value.(map[string]any)
		if value, found = m[key]; !found {
			break
		}
	}
	return value, found
}

// Set gives a path a value that Literal made, and tells whether it had another or none.
func (d *Document) Set(value *yaml.Node, path ...string) (changed bool, err error) {
	wanted, err := dataOf(value)
	if old, found := d.Get(path...); err != nil || (found && reflect.DeepEqual(old, wanted)) {
		return false, err
	}
	return true, d.edit(path, value, with(d.data, path, wanted, true))
}

// Remove deletes the entry at a path, with its note. A map that loses its last entry stays, as {}.
func (d *Document) Remove(path ...string) error {
	if _, found := d.Get(path...); !found {
		return nil
	}
	if err := d.SetNote("", path...); err != nil {
		return err
	}
	return d.edit(path, nil, with(d.data, path, nil, false))
}

// edit sets a path or, given no value, removes it.
func (d *Document) edit(path []string, value *yaml.Node, wanted map[string]any) error {
	at := d.locate(path, value == nil)
	lines, err := d.rewrite(at, path[at.depth:], value)
	if err == nil {
		err = d.splice(at.from, at.to, lines, wanted)
	}
	if err != nil {
		return d.located(fmt.Errorf("cannot edit %s: %w", strings.Join(path, ":"), err))
	}
	return nil
}

// splice replaces lines, and makes sure of what the file then says.
func (d *Document) splice(from, to int, lines []string, wanted map[string]any) error {
	head := strings.Join(d.lines[:from], "")
	if head != "" && !strings.HasSuffix(head, "\n") {
		head += d.newline
	}
	middle := strings.ReplaceAll(strings.Join(lines, ""), "\n", d.newline)
	if d.load(head+middle+strings.Join(d.lines[to:], "")) != nil || !reflect.DeepEqual(d.data, wanted) {
		return &lineError{from + 1, "other data would change with it, perhaps through an anchor or a <<; edit it by hand"}
	}
	return nil
}

// place is the lines that an edit replaces: those of one entry, or none where the entry is new.
type place struct {
	from, to   int
	indent     int
	depth      int        // how many keys of the path lead to the map that holds the entry
	key, value *yaml.Node // nil for a new entry; the value alone if the whole file is to be laid out anew
}

// locate follows a path for as long as its maps have a line for each key. For a removal it stops above a map that
// needs more than the loss of some lines: one that would be left empty, or that repeats the key.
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
		if at.key, at.value = m.Content[i], m.Content[i+1]; i+2 < len(m.Content) {
			limit = min(limit, m.Content[i+2].Line-1)
		}
		m = at.value
		if depth == len(path)-1 || !isBlockMap(m) || (removal && depth == len(path)-2 && !losesOnlyLines(m, path[depth+1])) {
			return d.span(at, at.key.Line, limit)
		}
	}
}

func losesOnlyLines(m *yaml.Node, name string) bool {
	return len(m.Content) > 2 && len(without(m.Content, name)) == len(m.Content)-2
}

// span gives a place the lines from its first up to a limit, without the blank lines and comments at the end.
func (d *Document) span(at place, first, limit int) place {
	at.from, at.to = min(first-1, limit), limit
	for ; at.to > at.from+1; at.to-- {
		if line := strings.TrimSpace(d.lines[at.to-1]); line != "" && line != "..." && !isComment(line, at.value) {
			break
		}
	}
	return at
}

// rewrite returns the lines for a place, once the rest of the path has been changed in it.
func (d *Document) rewrite(at place, path []string, value *yaml.Node) (lines []string, err error) {
	holder := at.value
	if at.key != nil {
		at.key.HeadComment = "" // it is above the place
		holder = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{at.key, at.value}}
	} else if holder != nil {
		holder.HeadComment = ""
	}
	indentedList := at.key != nil && at.value.Kind == yaml.SequenceNode && isBlock(at.value) && at.value.Column > at.key.Column
	var comments []string
	for _, line := range d.lines[at.from:at.to] {
		if line = strings.TrimSpace(line); isComment(line, at.value) {
			comments = append(comments, line)
		}
	}
	if holder, err = change(holder, path, value); err != nil {
		return nil, err
	}
	var rendered []byte
	if tidy(holder); len(holder.Content) > 0 {
		rendered, err = render(holder, !indentedList)
	}
	// A comment whose neighbour is gone moves above the entry.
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

// isComment tells a comment from a line of a long text that starts with #.
func isComment(line string, within *yaml.Node) bool {
	return strings.HasPrefix(line, "#") && !strings.Contains(within.Value, line) &&
		!slices.ContainsFunc(within.Content, func(n *yaml.Node) bool { return !isComment(line, n) })
}
