// Package yamldoc reads a file of YAML or JSON into nodes that know their lines.
// Its errors quote nothing from the file, where a password may be what broke the syntax.
package yamldoc

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Fault says why a file cannot be read.
type Fault struct {
	Line    int
	Message string
}

// Read returns the one document that data holds, or nil if it is empty.
func Read(data []byte) (*yaml.Node, *Fault) {
	root, fault := ReadTagged(data)
	return root, cmp.Or(fault, checkTags(root))
}

// ReadTagged is Read for a caller that sees to tags such as !vault itself.
func ReadTagged(data []byte) (root *yaml.Node, _ *Fault) {
	if text := bytes.TrimPrefix(data, []byte("\uFEFF")); json.Valid(text) {
		return readJSON(text), nil
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, Explain(err, data)
		case document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, &Fault{document.Line, "a second document begins; the file may hold only one"}
		default:
			root = document.Content[0]
		}
	}
}

// checkTags refuses the likes of !vault and !include, whose text would otherwise be taken for the value.
func checkTags(n *yaml.Node) *Fault {
	if n == nil {
		return nil
	}
	if n.Style&yaml.TaggedStyle != 0 && !standardTag.MatchString(n.Tag) {
		return &Fault{n.Line, "YAML tags are not read; a value that starts with ! needs quotes"}
	}
	for _, child := range n.Content {
		if fault := checkTags(child); fault != nil {
			return fault
		}
	}
	return nil
}

var (
	standardTag   = regexp.MustCompile(`^!!(str|int|float|bool|null|map|seq|merge)$`)
	errorPrefix   = regexp.MustCompile(`^yaml: (?:unmarshal errors:\s*)?(?:line (\d+): )?`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	noText        = regexp.MustCompile(`[^\t\r\n -~\x{85}\x{A0}-\x{FFFC}\x{10000}-\x{10FFFF}]`)
	unquotedRange = regexp.MustCompile(`[\[{,][^"'\n#]*\w\[\w+:\w+`)
)

// Explain gives an error of the YAML library a line and, where it can, the likely cause.
func Explain(err error, data []byte) *Fault {
	fault := &Fault{Line: 1, Message: err.Error()}
	if m := errorPrefix.FindStringSubmatch(fault.Message); m != nil {
		line, _ := strconv.Atoi(m[1])
		fault.Line, fault.Message = max(line, 1), fault.Message[len(m[0]):]
	}
	switch anchor := unknownAnchor.FindStringSubmatch(fault.Message); {
	case anchor != nil:
		return &Fault{lineOf(data, "*"+anchor[1]), "this alias has no anchor; a value that starts with * needs quotes"}
	case strings.Contains(fault.Message, "UTF-8") || strings.Contains(fault.Message, "control characters"):
		at := append(noText.FindIndex(data), 0)[0]
		return &Fault{lineAt(data, at), "this line has a control character, or the file is not saved as UTF-8"}
	case strings.Contains(fault.Message, "expected ','") && unquotedRange.Match(data):
		fault.Message += `; within [ ] or { }, a range needs quotes: "cmp[01:09]"`
	case strings.Contains(fault.Message, "cannot start any token") && bytes.Contains(data, []byte("\n\t")):
		fault.Message += "; YAML is indented with spaces, not tabs"
	case bytes.Contains(data, []byte("\u00A0")):
		fault.Message += "; line " + strconv.Itoa(lineOf(data, "\u00A0")) + " has a no-break space, which is no space to YAML"
	}
	return fault
}

func lineOf(data []byte, text string) int {
	return lineAt(data, max(bytes.Index(data, []byte(text)), 0))
}

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }

// Key returns as much of a mistyped key as is safe to print: {password:x}, with no space, is a key that holds its value.
func Key(key string) string {
	if end := strings.IndexAny(key, ":= "); end >= 0 {
		return key[:end+1] + "…"
	}
	return key
}
