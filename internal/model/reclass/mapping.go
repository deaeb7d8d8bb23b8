package reclass

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/dlclark/regexp2/v2"
	"github.com/google/shlex"
)

// classMapping is one line of the class_mappings setting. Every node that matches the pattern gets the classes.
type classMapping struct {
	pattern *regexp2.Regexp
	classes []string
}

var (
	slashedPattern = regexp.MustCompile(`^/((?:\\.|[^\\/])*)/(.*)$`)
	backReference  = regexp.MustCompile(`\\\d+|\\g<\w+>`)
	globToken      = regexp.MustCompile(`(?s)\[!?\]?[^\]]*\]|.`)
)

func parseClassMapping(line string) (m classMapping, err error) {
	var pattern string
	slashed := slashedPattern.FindStringSubmatch(line)
	if slashed != nil {
		pattern, line = strings.NewReplacer(`\/`, `/`, `\\`, `\`).Replace(slashed[1]), slashed[2]
	} else if strings.HasPrefix(line, "/") {
		return m, errors.New("the closing slash of the regular expression is missing")
	}
	if m.classes, err = shlex.Split(line); err != nil {
		return m, err
	}
	if slashed == nil {
		if len(m.classes) == 0 {
			return m, errors.New("the line is empty; it needs a pattern, then classes")
		}
		pattern, m.classes = globPattern(m.classes[0]), m.classes[1:]
	}
	m.pattern, err = compileRegexp(pattern)
	return m, err
}

// globPattern converts a glob to a regular expression. As in Python's fnmatch, * also matches slashes.
func globPattern(glob string) string {
	return `\A` + globToken.ReplaceAllStringFunc(glob, func(token string) string {
		switch {
		case token == "*":
			return ".*"
		case token == "?":
			return "."
		case strings.HasPrefix(token, "[!"):
			return "[^" + token[2:]
		case strings.HasPrefix(token, "[^"):
			return `[\^` + token[2:]
		case token[0] == '[' && len(token) > 1:
			return token
		}
		return regexp.QuoteMeta(token)
	}) + `\z`
}

// compileRegexp compiles a pattern in Python's syntax. It cannot use package regexp, because real models use
// look-ahead.
func compileRegexp(pattern string) (*regexp2.Regexp, error) {
	return regexp2.Compile(pattern, regexp2.RE2)
}

// apply returns the classes that the mapping assigns to a node, with back-references such as \1 filled in.
func (m classMapping) apply(node string) (classes []string, err error) {
	match, err := m.pattern.FindStringMatch(node)
	if match == nil {
		return nil, err
	}
	for _, class := range m.classes {
		classes = append(classes, backReference.ReplaceAllStringFunc(class, func(ref string) string {
			name := strings.TrimSuffix(strings.TrimPrefix(ref[1:], "g<"), ">")
			group := match.GroupByName(name)
			if number, err := strconv.Atoi(name); err == nil {
				group = match.GroupByNumber(number)
			}
			if group == nil {
				return ref // no such group; the class will be reported as missing
			}
			return group.String()
		}))
	}
	return classes, nil
}
