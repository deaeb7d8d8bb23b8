package reclass

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
)

// query is an inventory query:
//
//	[+AllEnvs] [+IgnoreErrors] [exports:PATH] [if TEST {and|or TEST}]
type query struct {
	written               string
	allEnvs, ignoreErrors bool
	export                []string // the path of the export to return; nil if the result is a list of node names
	tests                 []test
}

// test is one condition of a query. It compares an export with a literal, or with a parameter of the querying node
// (self).
type test struct {
	or, negated bool
	export      []string
	self        []string
	literal     any
}

var (
	queryInteger = regexp.MustCompile(`^-?\d+$`)
	queryFloat   = regexp.MustCompile(`^-?(\d+\.\d*|\.\d+)$`)
)

func (s *syntax) parseQuery(written, expression string) (*query, error) {
	q, words := &query{written: written}, queryWords(strings.Fields(expression))
	for more := true; more; {
		all, lenient := words.take("+AllEnvs"), words.take("+IgnoreErrors")
		q.allEnvs, q.ignoreErrors, more = q.allEnvs || all, q.ignoreErrors || lenient, all || lenient
	}
	if len(words) > 0 && !strings.EqualFold(words[0], "if") {
		// The first key should be "exports", but reclass discards it without checking.
		q.export = s.split(words.next())[1:]
		if len(q.export) == 0 {
			return nil, fmt.Errorf(`an inventory query must start with exports%sKEY or with "if"`, s.Delimiter)
		}
		if len(words) == 0 {
			return q, nil
		}
	}
	for or, more := false, words.take("if"); more; {
		t, err := s.parseTest(&words)
		if err != nil {
			return nil, err
		}
		t.or = or
		q.tests = append(q.tests, t)
		if len(words) == 0 {
			return q, nil
		}
		or = words.take("or")
		more = or || words.take("and")
	}
	return nil, errors.New(`an inventory query needs "if" before its first test, and "and" or "or" between tests`)
}

func (s *syntax) parseTest(words *queryWords) (t test, err error) {
	left := words.next()
	t.negated = words.take("!=")
	if compares := t.negated || words.take("=="); !compares || len(*words) == 0 {
		return t, errors.New("a test in an inventory query must be A == B or A != B, with spaces around the operator")
	}
	for _, operand := range []string{left, words.next()} {
		keys := s.split(operand)
		switch first := strings.ToLower(keys[0]); {
		case first == "exports":
			t.export = keys[1:]
		case first == "self":
			t.self = keys[1:]
		case first == "true" || first == "false":
			t.literal = first == "true"
		case queryInteger.MatchString(operand):
			t.literal = python.Decimal(operand)
		case queryFloat.MatchString(operand):
			t.literal, err = strconv.ParseFloat(operand, 64)
		default:
			t.literal = operand
		}
	}
	if len(t.export) == 0 || (len(t.self) == 0 && t.literal == nil) {
		return t, fmt.Errorf("a test in an inventory query must compare exports%sKEY with a value or with self%[1]sKEY",
			s.Delimiter)
	}
	return t, err
}

type queryWords []string

func (w *queryWords) next() (word string) {
	if len(*w) > 0 {
		word, *w = (*w)[0], (*w)[1:]
	}
	return word
}

// take consumes a keyword if it comes next, ignoring case. As in reclass, the keyword need not be followed by a space.
func (w *queryWords) take(keyword string) bool {
	if len(*w) == 0 || len((*w)[0]) < len(keyword) || !strings.EqualFold((*w)[0][:len(keyword)], keyword) {
		return false
	}
	(*w)[0] = (*w)[0][len(keyword):]
	if (*w)[0] == "" {
		w.next()
	}
	return true
}
