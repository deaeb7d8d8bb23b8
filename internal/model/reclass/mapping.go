package reclass

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/dlclark/regexp2/v2"
	"github.com/google/shlex"
)

// classMapping is a line of class_mappings: the nodes that match the pattern get the classes.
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
		return m, errors.New("the closing slash is missing")
	}
	if m.classes, err = shlex.Split(line); err != nil {
		return m, err
	}
	if slashed == nil {
		if len(m.classes) == 0 {
			return m, errors.New("needs a pattern, then classes")
		}
		pattern, m.classes = globPattern(m.classes[0]), m.classes[1:]
	}
	m.pattern, err = compileRegexp(pattern)
	return m, err
}

// globPattern translates a glob in which, as in Python's fnmatch, a star also matches slashes.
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

// compileRegexp takes Python's syntax. Models use look-ahead, which the standard library lacks.
func compileRegexp(pattern string) (*regexp2.Regexp, error) {
	return regexp2.Compile(pattern, regexp2.RE2)
}

// apply returns the classes that the mapping gives a node, with back-references filled in.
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
				return ref // and no class has that name
			}
			return group.String()
		}))
	}
	return classes, nil
}
