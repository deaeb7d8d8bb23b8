// Package promql finds out which samples a PromQL query reads. It does not validate the query: Prometheus does that.
package promql

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Reads describes the samples that a query reads. A selector or subquery with offset or @ asks for the past on purpose,
// so it only sets Past.
type Reads struct {
	// Selectors are the selectors without a range, such as up{job="web"}. Each reads the latest sample of its series,
	// which may be minutes old.
	Selectors []string
	// Range is the longest range of a selector, such as the 5m of errors[5m].
	Range time.Duration
	// Subqueries is how much further back subqueries reach, such as the 1h of rate(errors[5m])[1h:].
	Subqueries time.Duration
	Past       bool
}

var (
	// token matches a comment, a string, a range, a word or number, or else one character.
	token = regexp.MustCompile(`#.*|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'|` + "`[^`]*`" +
		`|\[[^\]]*\]|\d[\d.]*[eE][+-]\d+|[\w:.]+|\S`)
	name = regexp.MustCompile(`^[a-zA-Z_:][\w:]*$`)

	// grouping are the keywords that a list of labels may follow.
	grouping = []string{"by", "without", "on", "ignoring", "group_left", "group_right"}
	// notMetrics are the other words that can stand where a metric's name could.
	notMetrics = []string{"and", "or", "unless", "atan2", "bool", "inf", "nan"}

	errUnbalanced = errors.New("has a bracket or a quote that is not closed, or not opened")
)

// maxQuery limits a query's length in bytes, and with it the depth of the scanner's recursion.
const maxQuery = 16 << 10

// Scan returns what a query reads.
func Scan(query string) (Reads, error) {
	if len(query) > maxQuery {
		return Reads{}, fmt.Errorf("may have at most %d KiB", maxQuery>>10)
	}
	s := &scanner{slices.DeleteFunc(token.FindAllString(query, -1), func(t string) bool { return t[0] == '#' })}
	return s.expression("")
}

type scanner struct{ tokens []string }

// peek returns the next token in lower case, or "" at the end.
func (s *scanner) peek() string {
	if len(s.tokens) == 0 {
		return ""
	}
	return strings.ToLower(s.tokens[0])
}

func (s *scanner) next() (token string) {
	if len(s.tokens) > 0 {
		token, s.tokens = s.tokens[0], s.tokens[1:]
	}
	return token
}

// through takes the tokens up to and including end, and returns their text.
func (s *scanner) through(end string) (string, error) {
	n := slices.Index(s.tokens, end) + 1
	if n == 0 {
		return "", errUnbalanced
	}
	text := strings.Join(s.tokens[:n], "")
	s.tokens = s.tokens[n:]
	return text, nil
}

// expression takes the tokens up to and including end.
func (s *scanner) expression(end string) (all Reads, err error) {
	for s.peek() != end {
		var operand Reads
		if operand, err = s.operand(); err == nil {
			operand, err = s.modifiers(operand)
		}
		if err != nil {
			return Reads{}, err
		}
		all.Selectors = append(all.Selectors, operand.Selectors...)
		all.Range, all.Subqueries = max(all.Range, operand.Range), max(all.Subqueries, operand.Subqueries)
		all.Past = all.Past || operand.Past
	}
	s.next()
	return all, nil
}

// operand takes a selector or an expression in parentheses. Otherwise it skips something that reads no samples.
func (s *scanner) operand() (_ Reads, err error) {
	word, selector := s.peek(), ""
	if word != "{" {
		selector = s.next()
	}
	switch {
	case slices.Contains([]string{"", ")", "}", "[", "]", `"`, "'", "`"}, word):
		return Reads{}, errUnbalanced
	case word == "(":
		return s.expression(")")
	case slices.Contains(grouping, word):
		if s.peek() == "(" {
			_, err = s.through(")")
		}
		return Reads{}, err
	case word != "{" && !name.MatchString(word), slices.Contains(notMetrics, word):
		return Reads{}, nil
	case s.peek() == "(", s.peek() == "by", s.peek() == "without": // a function, or an aggregation
		return Reads{}, nil
	case s.peek() == "{":
		var matchers string
		matchers, err = s.through("}")
		selector += matchers
	}
	return Reads{Selectors: []string{selector}}, err
}

// modifiers takes the ranges, offsets and @ that follow an operand, and applies them to what the operand reads.
func (s *scanner) modifiers(reads Reads) (Reads, error) {
	for {
		switch word := s.peek(); {
		case word == "offset", word == "@":
			s.next()
			s.skipTime()
			reads = Reads{Past: true}
		case len(word) > 1 && word[0] == '[':
			text, _, isSubquery := strings.Cut(strings.Trim(s.next(), "[]"), ":")
			length, err := parseDuration(strings.TrimSpace(text))
			if err != nil {
				return Reads{}, err
			}
			if isSubquery {
				reads.Subqueries += length
			} else {
				reads = Reads{Range: length}
			}
			if reads.Subqueries > units["y"] {
				return Reads{}, errors.New("has subqueries that together reach back more than a year")
			}
		default:
			return reads, nil
		}
	}
}

// skipTime takes the value after offset or @, such as -5m or start().
func (s *scanner) skipTime() {
	if s.peek() == "-" || s.peek() == "+" {
		s.next()
	}
	if s.peek() != "(" {
		s.next()
	}
	if s.peek() == "(" {
		_, _ = s.through(")") // the caller meets a parenthesis that is not closed again, and reports it
	}
}

var (
	durationPart = regexp.MustCompile(`(\d+(?:\.\d+)?)(ms|[smhdwy]|$)`)
	units        = map[string]time.Duration{
		"ms": time.Millisecond, "": time.Second, "s": time.Second, "m": time.Minute, "h": time.Hour,
		"d": 24 * time.Hour, "w": 7 * 24 * time.Hour, "y": 365 * 24 * time.Hour,
	}
)

// parseDuration reads a range such as 1h30m, or a number of seconds.
func parseDuration(text string) (time.Duration, error) {
	var total float64
	for _, part := range durationPart.FindAllStringSubmatch(text, -1) {
		count, _ := strconv.ParseFloat(part[1], 64) // a number that is too large gives +Inf
		total += count * float64(units[part[2]])
	}
	if total < 1 || total > float64(units["y"]) || durationPart.ReplaceAllString(text, "") != "" {
		return 0, fmt.Errorf("the range %.40q must be a duration such as 5m or 1h30m, of at most a year", text)
	}
	return time.Duration(total), nil
}
