package plan

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/suggest"
)

const maxTerms = 100_000

// Select returns the targets that an Ansible pattern picks, in plan order. Terms that match nothing are warnings, as
// in Ansible, but for an exclusion by plain name: a slip there would touch the very host to be spared.
// A pattern that picks nobody is an error.
func (p *Plan) Select(pattern string) (targets []int, warnings []string, err error) {
	terms := splitTerms(pattern)
	if len(terms) == 0 || len(terms) > maxTerms {
		return nil, nil, fmt.Errorf("a limit needs from 1 to %d names or patterns", maxTerms)
	}
	byName := make(map[string]int, len(p.Targets))
	for i, t := range p.Targets {
		byName[t.Name] = i
	}
	named, dropped, anyNamed := map[int]bool{}, map[int]bool{}, false
	for _, term := range terms {
		bare := strings.TrimLeft(term, "&!")
		i, found := byName[bare]
		matches := []int{i}
		if _, isGroup := p.Groups[bare]; !found || isGroup {
			if matches, found, err = p.match(bare); err != nil {
				return nil, nil, err
			}
		}
		if !found && term[0] == '!' && !isPattern(bare) {
			return nil, nil, errors.New(p.unknown(bare))
		}
		if !found && len(warnings) < maxFaults {
			warnings = append(warnings, p.unknown(bare))
		}
		switch term[0] {
		case '&':
			mark(dropped, p.except(matches))
		case '!':
			mark(dropped, matches)
		default:
			anyNamed = true
			mark(named, matches)
		}
	}
	targets = slices.DeleteFunc(p.except(nil), func(i int) bool { return dropped[i] || (anyNamed && !named[i]) })
	if len(targets) == 0 {
		return nil, nil, errors.New(strings.Join(append([]string{"the limit picks no target"}, warnings...), ": "))
	}
	return targets, warnings, nil
}

func mark(set map[int]bool, targets []int) {
	for _, i := range targets {
		set[i] = true
	}
}

// except returns every target but the given ones.
func (p *Plan) except(targets []int) []int {
	skip := map[int]bool{}
	mark(skip, targets)
	var rest []int
	for i := range p.Targets {
		if !skip[i] {
			rest = append(rest, i)
		}
	}
	return rest
}

var colonTerm = regexp.MustCompile(`(?:[^\s:\[\]]|\[[^\]]*])+`)

// splitTerms splits at commas if there are any, and otherwise at the colons and spaces outside brackets.
func splitTerms(pattern string) []string {
	if !strings.Contains(pattern, ",") {
		return colonTerm.FindAllString(pattern, -1)
	}
	var terms []string
	for term := range strings.SplitSeq(pattern, ",") {
		if term = strings.TrimSpace(term); term != "" {
			terms = append(terms, term)
		}
	}
	return terms
}

func isPattern(term string) bool {
	return strings.HasPrefix(term, "~") || strings.ContainsAny(term, "*?[")
}

func (p *Plan) unknown(term string) string {
	if isPattern(term) {
		return fmt.Sprintf("%.80q matches no target or group", term)
	}
	names := sortedKeys(p.Groups)
	for _, t := range p.Targets {
		names = append(names, t.Name)
	}
	return fmt.Sprintf("no target or group is named %.80q%s", term, suggest.Nearest(term, names))
}

var subscript = regexp.MustCompile(`^(.+)\[(?:(-?\d{1,9})|(\d{1,9}):(\d{0,9}))]$`)

// match resolves one term: a name, a group, a glob or a ~regex, with an optional [position] or [first:last].
func (p *Plan) match(term string) (targets []int, found bool, err error) {
	if m := subscript.FindStringSubmatch(term); m != nil && term[0] != '~' {
		targets, found, err = p.match(m[1])
		return pick(targets, m[2]+m[3], m[2]+m[4]), found, err
	}
	matches, err := matcher(term)
	if err != nil {
		return nil, false, fmt.Errorf("bad pattern %.80q: %w", term, err)
	}
	for _, name := range sortedKeys(p.Groups) {
		if matches(name) {
			targets, found = append(targets, p.Groups[name]...), true
		}
	}
	everyone := term == "all" && !found
	for i, t := range p.Targets {
		if everyone || matches(t.Name) {
			targets, found = append(targets, i), true
		}
	}
	return unique(targets), found, nil
}

func matcher(term string) (func(string) bool, error) {
	if expression, ok := strings.CutPrefix(term, "~"); ok {
		re, err := regexp.Compile("^(?:" + expression + ")")
		if err != nil {
			return nil, err
		}
		return re.MatchString, nil
	}
	// A slash is no separator in a name, and fnmatch negates a class with !.
	glob := strings.NewReplacer("/", " ", "[!", "[^").Replace(term)
	_, err := path.Match(glob, "")
	return func(name string) bool {
		ok, _ := path.Match(glob, strings.ReplaceAll(name, "/", " "))
		return ok
	}, err
}

// pick takes the positions from first to last, both included. An empty last means the end.
func pick(targets []int, first, last string) []int {
	from, _ := strconv.Atoi(first)
	to, err := strconv.Atoi(last)
	switch {
	case from < 0:
		from, to = from+len(targets), to+len(targets)
	case err != nil:
		to = len(targets)
	}
	if from < 0 || from >= len(targets) || to < from {
		return nil
	}
	return targets[from:min(to+1, len(targets))]
}
