package plan

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// ErrNoTargets is the error that Select returns if the pattern picks no target.
var ErrNoTargets = errors.New("the limit picks no target")

// Select returns the targets that an Ansible pattern picks, in plan order. A pattern that picks none is an error.
//
// As in Ansible, a term that matches nothing gives a warning. An exclusion such as !cmp01 is the exception, and gives an
// error: a typing mistake there would change the host that should be skipped.
func (p *Plan) Select(pattern string) (targets []int, warnings []string, err error) {
	f := newFinder(p)
	terms := f.splitTerms(pattern)
	if len(terms) == 0 || len(terms) > maxTargets {
		return nil, nil, fmt.Errorf("a limit needs between 1 and %d names or patterns", maxTargets)
	}
	named, dropped := map[int]bool{}, map[int]bool{}
	within := map[int]int{} // how many of the intersections a target is in
	anyNamed, intersections := false, 0
	for _, term := range terms {
		bare := strings.TrimLeft(term, "&!")
		matches, found, err := f.match(bare)
		switch {
		case err != nil:
			return nil, nil, err
		case !found && term[0] == '!' && !hasWildcard(bare):
			return nil, nil, errors.New(f.notFoundMessage(bare))
		case !found && len(warnings) < maxErrors:
			warnings = append(warnings, f.notFoundMessage(bare))
		}
		switch term[0] {
		case '&':
			intersections++
			for _, i := range matches {
				within[i]++
			}
		case '!':
			mark(dropped, matches)
		default:
			anyNamed = true
			mark(named, matches)
		}
	}
	for i := range p.Targets {
		if (named[i] || !anyNamed) && within[i] == intersections && !dropped[i] {
			targets = append(targets, i)
		}
	}
	if len(targets) == 0 {
		return nil, warnings, fmt.Errorf("%w%s", ErrNoTargets, strings.Join(append([]string{""}, warnings...), ": "))
	}
	return targets, warnings, nil
}

func mark(set map[int]bool, targets []int) {
	for _, i := range targets {
		set[i] = true
	}
}

var colonTerm = regexp.MustCompile(`(?:[^\s:\[]|\[[^\]]*]?)+`)

// splitTerms splits a pattern at commas, and then at the colons and spaces outside brackets. It does not split a
// target's name, or a regular expression in a pattern that has commas.
func (f *finder) splitTerms(pattern string) (terms []string) {
	parts := strings.Split(pattern, ",")
	for _, part := range parts {
		part = strings.TrimSpace(part)
		bare := strings.TrimLeft(part, "&!")
		if _, isName := f.byName[bare]; isName || (len(parts) > 1 && strings.HasPrefix(bare, "~")) {
			terms = append(terms, part)
		} else {
			terms = append(terms, colonTerm.FindAllString(part, -1)...)
		}
	}
	return terms
}
