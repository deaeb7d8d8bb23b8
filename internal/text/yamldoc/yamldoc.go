// Package yamldoc parses YAML or JSON into nodes with line numbers, and resolves YAML's merge keys (<<). Its errors
// never quote the file, because the text that broke the syntax may be a password.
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

	"github.com/muster-fleet/muster/internal/text/textfile"
)

// Problem says why a file cannot be read, and at which line.
type Problem struct {
	Line    int
	Message string
}

// Read parses a file that holds one document. It returns nil for an empty file, and refuses custom tags such as !vault.
func Read(data []byte) (*yaml.Node, *Problem) {
	root, problem := ReadTagged(data)
	return root, cmp.Or(problem, checkTags(root))
}

// ReadTagged is like Read, but accepts custom tags such as !vault. The caller must handle them.
func ReadTagged(data []byte) (root *yaml.Node, _ *Problem) {
	if text := textfile.Decode(data); json.Valid(text) {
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
			return nil, &Problem{document.Line, "a second document begins here, but the file may hold only one"}
		default:
			root = document.Content[0]
		}
	}
}

// ReadAll is like Read, for a file with any number of documents. It skips empty documents.
func ReadAll(data []byte) (roots []*yaml.Node, _ *Problem) {
	if text := textfile.Decode(data); json.Valid(text) {
		if root := readJSON(text); root != nil {
			roots = append(roots, root)
		}
		return roots, nil
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return roots, checkTags(&yaml.Node{Content: roots})
		case err != nil:
			return nil, Explain(err, data)
		case document.Content[0].ShortTag() != "!!null":
			roots = append(roots, document.Content[0])
		}
	}
}

// checkTags refuses custom tags such as !vault and !include. If such a tag were ignored, the ciphertext or file name
// after it would be mistaken for the value.
func checkTags(n *yaml.Node) *Problem {
	if n == nil {
		return nil
	}
	if n.Style&yaml.TaggedStyle != 0 && !standardTag.MatchString(n.Tag) {
		return &Problem{n.Line, "YAML tags are not supported; a value that starts with ! needs quotes"}
	}
	for _, child := range n.Content {
		if problem := checkTags(child); problem != nil {
			return problem
		}
	}
	return nil
}

var (
	standardTag   = regexp.MustCompile(`^!!(str|int|float|bool|null|map|seq|merge)$`)
	errorPrefix   = regexp.MustCompile(`^yaml: (?:unmarshal errors:\s*)?(?:line (\d+): )?`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	unprintable   = regexp.MustCompile(`[^\t\r\n -~\x{85}\x{A0}-\x{FFFC}\x{10000}-\x{10FFFF}]`)
	unquotedValue = regexp.MustCompile(`[\[{,][^"'\n#]*\$\{\{`)
	unquotedRange = regexp.MustCompile(`[\[{,][^"'\n#]*\w\[\w+:\w+`)
)

// Explain turns an error of the YAML library into a Problem. It finds the line and, where it can, adds the likely
// cause.
func Explain(err error, data []byte) *Problem {
	problem := &Problem{Line: 1, Message: err.Error()}
	if m := errorPrefix.FindStringSubmatch(problem.Message); m != nil {
		line, _ := strconv.Atoi(m[1])
		problem.Line, problem.Message = max(line, 1), problem.Message[len(m[0]):]
	}
	switch anchor := unknownAnchor.FindStringSubmatch(problem.Message); {
	case anchor != nil:
		return &Problem{lineOf(data, "*"+anchor[1]), "this alias has no anchor; a value that starts with * needs quotes"}
	case strings.Contains(problem.Message, "UTF-8") || strings.Contains(problem.Message, "control characters"):
		at := append(unprintable.FindIndex(data), 0)[0]
		return &Problem{lineAt(data, at), "this line has a control character, or the file is not saved as UTF-8"}
	case strings.Contains(problem.Message, "expected ','") && unquotedValue.Match(data):
		problem.Line = lineAt(data, unquotedValue.FindIndex(data)[0])
		problem.Message += `; within [ ] or { }, a ${{ }} needs quotes: "${{ vars.site }}"`
	case strings.Contains(problem.Message, "expected ','") && unquotedRange.Match(data):
		problem.Message += `; within [ ] or { }, a range needs quotes: "cmp[01:09]"`
	case strings.Contains(problem.Message, "cannot start any token") && bytes.Contains(data, []byte("\n\t")):
		problem.Message += "; YAML is indented with spaces, not tabs"
	case bytes.Contains(data, []byte("\u00A0")):
		line := strconv.Itoa(lineOf(data, "\u00A0"))
		problem.Message += "; line " + line + " has a no-break space, which YAML does not treat as a space"
	}
	return problem
}

func lineOf(data []byte, text string) int {
	return lineAt(data, max(bytes.Index(data, []byte(text)), 0))
}

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }

// Key returns the part of a mistyped key that is safe to print. For example, {password:x} lacks a space, so YAML reads
// all of "password:x" as the key. Key returns "password:…".
func Key(key string) string {
	if end := strings.IndexAny(key, ":= "); end >= 0 {
		return key[:end+1] + "…"
	}
	return key
}
