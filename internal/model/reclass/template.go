package reclass

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
)

// syntax holds the characters with which a model writes references, queries and key prefixes. Settings can change them.
type syntax struct {
	Delimiter      string    `yaml:"delimiter"`
	Escape         string    `yaml:"escape_character"`
	Reference      [2]string `yaml:"reference_sentinels"`
	Query          [2]string `yaml:"export_sentinels"`
	OverridePrefix string    `yaml:"dict_key_override_prefix"`
	ConstantPrefix string    `yaml:"dict_key_constant_prefix"`
}

var defaultSyntax = syntax{":", `\`, [2]string{"${", "}"}, [2]string{"$[", "]"}, "~", "="}

func (s *syntax) check() error {
	if slices.Contains([]string{
		s.Delimiter, s.Escape, s.Reference[0], s.Reference[1], s.Query[0], s.Query[1], s.OverridePrefix, s.ConstantPrefix,
	}, "") {
		return errors.New("the delimiter, the escape character, the sentinels and the key prefixes must not be empty")
	}
	return nil
}

// template is text with references in it.
type template struct {
	parts   []part
	keys    []string // the split path, if the template is a reference's path with no nested reference
	written string   // the original text, if the template is a whole value
}

// part is either literal text or a reference. The path of a reference is itself a template, because references can be
// nested, as in ${a:${b}}.
type part struct {
	text string
	path *template
}

// maxNesting limits how deeply references may be nested in each other.
const maxNesting = 100

// hasSentinel reports whether text contains the start of a reference or of a query.
func (s *syntax) hasSentinel(text string) bool {
	return strings.Contains(text, s.Reference[0]) || strings.Contains(text, s.Query[0])
}

// parse returns a *template if the text has references, a *query if it is an inventory query, and a string otherwise.
func (s *syntax) parse(text string) (any, error) {
	if !s.hasSentinel(text) {
		return text, nil
	}
	p := textParser{syntax: s, rest: python.ExpandTabs(text)} // reclass's parser expands tabs too
	if p.take(s.Query[0]) {
		expression, after, closed := strings.Cut(p.rest, s.Query[1])
		if !closed || after != "" {
			return nil, s.misplacedQuery()
		}
		return s.parseQuery(text, expression)
	}
	t, err := p.template(0)
	if err != nil {
		return nil, err
	}
	if len(t.parts) == 1 && t.parts[0].path == nil {
		return t.parts[0].text, nil
	}
	t.written = text
	return t, nil
}

// split splits a path at each delimiter, except a delimiter after a backslash. That backslash stays in the key.
func (s *syntax) split(path string) (keys []string) {
	start, end := 0, 0
	for piece := range strings.SplitSeq(path, s.Delimiter) {
		end += len(piece)
		if end == len(path) || !strings.HasSuffix(path[start:end], `\`) {
			keys, start = append(keys, path[start:end]), end+len(s.Delimiter)
		}
		end += len(s.Delimiter)
	}
	return keys
}

func (s *syntax) misplacedQuery() error {
	return s.misplaced("an inventory query must be a whole value, up to its closing "+s.Query[1], s.Query[0])
}

// misplaced returns a syntax error about sentinel, which is the ${ or $[ that starts a reference or a query. The error
// also says how to escape those characters, in case they were meant as text.
func (s *syntax) misplaced(what, sentinel string) error {
	return fmt.Errorf("%s; write %s%s for a literal %[3]s", what, s.Escape, sentinel)
}

type textParser struct {
	*syntax
	rest string
}

// template parses the rest of the text. Inside a reference (depth > 0), it stops after the reference's closing brace.
func (p *textParser) template(depth int) (*template, error) {
	t, inside := &template{}, depth > 0
	var literal strings.Builder
	flush := func() {
		if literal.Len() > 0 {
			t.parts = append(t.parts, part{text: literal.String()})
			literal.Reset()
		}
	}
	for afterText := false; p.rest != ""; {
		if text, ok := p.escape(inside, afterText); ok {
			literal.WriteString(text)
			afterText = false
			continue
		}
		afterText = false
		switch {
		case p.take(p.Reference[0]):
			if depth == maxNesting {
				return nil, errors.New("references are nested too deeply")
			}
			path, err := p.template(depth + 1)
			if err != nil {
				return nil, err
			}
			flush()
			t.parts = append(t.parts, part{path: path})
		case inside && p.take(p.Reference[1]):
			flush()
			if len(t.parts) == 0 {
				return nil, p.misplaced("a reference is empty", p.Reference[0])
			}
			if len(t.parts) == 1 && t.parts[0].path == nil {
				t.keys = p.split(t.parts[0].text)
			}
			return t, nil
		case !inside && p.take(p.Query[0]):
			return nil, p.misplacedQuery()
		default:
			literal.WriteByte(p.rest[0])
			p.rest, afterText = p.rest[1:], true
		}
	}
	if inside {
		return nil, p.misplaced("a reference has no closing "+p.Reference[1], p.Reference[0])
	}
	flush()
	return t, nil
}

// escape consumes an escape sequence if one comes next, and returns the literal text that it stands for.
func (p *textParser) escape(inside, afterText bool) (string, bool) {
	if !strings.HasPrefix(p.rest, p.Escape) {
		return "", false
	}
	// Sentinels are the brackets of references and queries, such as ${ and }. The active ones have a meaning at this
	// position, and the inactive ones are plain text.
	active, inactive := [2]string{p.Reference[0], p.Query[0]}, [2]string{p.Reference[1], p.Query[1]}
	if inside {
		active, inactive = p.Reference, p.Query
	}
	double := p.Escape + p.Escape
	for i, sentinel := range active {
		// Two backslashes before an active sentinel stand for one backslash. reclass does the same before an inactive
		// sentinel, unless plain text precedes the backslashes.
		if strings.HasPrefix(p.rest, double+sentinel) || (!afterText && strings.HasPrefix(p.rest, double+inactive[i])) {
			return p.Escape, p.take(double)
		}
		if p.take(p.Escape + sentinel) {
			return sentinel, true
		}
	}
	return "", false
}

func (p *textParser) take(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}
