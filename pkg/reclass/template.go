package reclass

import (
	"errors"
	"strings"
)

// template is text with references in it.
type template struct{ parts []part }

// part is literal text, or a reference. The path of a reference is a template, since it may hold references itself.
type part struct {
	text string
	path *template
}

// maxNesting bounds references inside references.
const maxNesting = 100

// parseText returns a *template or, if there is no reference in the text, a string.
func parseText(text string) (any, error) {
	if !strings.Contains(text, "${") && !strings.Contains(text, "$[") {
		return text, nil
	}
	p := textParser{rest: expandTabs(text)}
	t, err := p.template(0)
	if err != nil {
		return nil, err
	}
	if len(t.parts) == 1 && t.parts[0].path == nil {
		return t.parts[0].text, nil
	}
	return t, nil
}

type textParser struct{ rest string }

// template reads to the end of the text or, inside a reference, past its closing brace.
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
		switch afterText = false; {
		case p.take("${"):
			if depth == maxNesting {
				return nil, errors.New("references are nested too deeply")
			}
			path, err := p.template(depth + 1)
			if err != nil {
				return nil, err
			}
			flush()
			t.parts = append(t.parts, part{path: path})
		case inside && p.take("}"):
			if flush(); len(t.parts) == 0 {
				return nil, errors.New(`a reference is empty; write \${ for a literal ${`)
			}
			return t, nil
		case !inside && p.take("$["):
			return nil, errors.New(`inventory queries are not supported; write \$[ for a literal $[`)
		default:
			literal.WriteByte(p.rest[0])
			p.rest, afterText = p.rest[1:], true
		}
	}
	if inside {
		return nil, errors.New(`a reference has no closing brace; write \${ for a literal ${`)
	}
	flush()
	return t, nil
}

// escape reads an escape, if one comes next, and returns the text that it stands for.
func (p *textParser) escape(inside, afterText bool) (string, bool) {
	if p.rest[0] != '\\' {
		return "", false
	}
	live, idle := []string{"${", "$["}, []string{"}", "]"}
	if inside {
		live, idle = []string{"${", "}"}, []string{"$[", "]"}
	}
	for i, mark := range live {
		// reclass also halves two backslashes before a mark that means nothing here, unless plain text precedes them.
		if strings.HasPrefix(p.rest, `\\`+mark) || (!afterText && strings.HasPrefix(p.rest, `\\`+idle[i])) {
			return `\`, p.take(`\\`)
		}
		if p.take(`\` + mark) {
			return mark, true
		}
	}
	return "", false
}

func (p *textParser) take(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}
