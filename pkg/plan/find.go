package plan

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/text/suggest"
)

const (
	maxTerm = 1024 // bytes
	// maxSteps limits the work of matching. One step is one pattern, group or limit tried on one target.
	maxSteps = 10_000_000
	// lettersPerStep is how many character comparisons count as one step.
	lettersPerStep = 64
)

var errTooCostly = errors.New("too many patterns, groups or limits for this many targets")

// finder looks a plan's targets up by name, group or pattern.
type finder struct {
	plan    *Plan
	byName  map[string]int
	groups  []string // sorted
	letters int      // the total length of all names
	steps   int
}

func newFinder(p *Plan) *finder {
	f := &finder{plan: p, byName: make(map[string]int, len(p.Targets)), groups: sortedKeys(p.Groups)}
	for i, t := range p.Targets {
		f.byName[t.Name] = i
		f.letters += len(t.Name)
	}
	for _, name := range f.groups {
		f.letters += len(name)
	}
	return f
}

// spend counts steps of matching, and returns errTooCostly once they exceed maxSteps.
func (f *finder) spend(steps int) error {
	f.steps += steps
	if f.steps > maxSteps {
		return errTooCostly
	}
	return nil
}

func hasWildcard(term string) bool {
	return strings.HasPrefix(term, "~") || strings.ContainsAny(term, "*?")
}

func isPattern(term string) bool { return hasWildcard(term) || strings.Contains(term, "[") }

func (f *finder) notFoundMessage(term string) string {
	if isPattern(term) {
		return fmt.Sprintf("%.80q matches no target or group", term)
	}
	names := slices.Clone(f.groups)
	for _, t := range f.plan.Targets {
		names = append(names, t.Name)
	}
	return fmt.Sprintf("no target or group is named %.80q%s", term, suggest.Nearest(term, names))
}

var subscript = regexp.MustCompile(`^(.+)\[(?:(-?\d{1,9})|(\d{1,9}):(\d{0,9}))]$`)

// match resolves one term: a name, a group, a glob or a ~regex, with an optional [position] or [first:last].
// found is true for a group that exists, even if the group is empty.
func (f *finder) match(term string) (targets []int, found bool, err error) {
	if len(term) > maxTerm {
		return nil, false, fmt.Errorf("a pattern may have at most %d bytes", maxTerm)
	}
	if !isPattern(term) {
		return f.named(term)
	}
	if err := f.spend(len(term)); err != nil {
		return nil, false, err
	}
	if m := subscript.FindStringSubmatch(term); m != nil && term[0] != '~' {
		targets, _, err = f.match(m[1])
		targets = pick(targets, m[2]+m[3], m[2]+m[4])
		return targets, len(targets) > 0, err
	}
	matches, cost, err := matcher(term)
	if err != nil {
		return nil, false, fmt.Errorf("bad pattern %.80q: %w", term, err)
	}
	if err := f.spend(cost + len(f.groups) + len(f.plan.Targets) + f.letters*cost/lettersPerStep); err != nil {
		return nil, false, err
	}
	for _, name := range f.groups {
		if matches(name) {
			targets, found = append(targets, f.plan.Groups[name]...), true
		}
	}
	for i, t := range f.plan.Targets {
		if matches(t.Name) {
			targets, found = append(targets, i), true
		}
	}
	err = f.spend(len(targets))
	return unique(targets), found, err
}

func (f *finder) named(name string) (targets []int, found bool, err error) {
	group, isGroup := f.plan.Groups[name]
	targets = slices.Clone(group)
	i, isTarget := f.byName[name]
	switch {
	case isTarget && !slices.Contains(targets, i):
		targets = append(targets, i)
	case name == "all" && !isGroup:
		for i := range f.plan.Targets {
			targets = append(targets, i)
		}
	}
	return targets, isGroup || len(targets) > 0, f.spend(1 + len(targets))
}

// matcher compiles a glob or a ~regex. cost estimates the comparisons for each character of a name. It can be high even
// for a short pattern, such as ~(.?){999}.
func matcher(term string) (_ func(string) bool, cost int, _ error) {
	if expression, ok := strings.CutPrefix(term, "~"); ok {
		// Parse the expression by itself first. Otherwise a)|(b would be accepted below, and its b would not be anchored.
		parsed, err := syntax.Parse(expression, syntax.Perl)
		if err != nil {
			return nil, 0, err
		}
		program, _ := syntax.Compile(parsed.Simplify()) // it cannot fail on a parsed expression
		re, err := regexp.Compile("^(?:" + expression + ")")
		return re.MatchString, len(program.Inst), err
	}
	// path.Match treats / as a separator, but in a target's name it is an ordinary character, so replace it with a space.
	// Ansible's globs negate a character class with !, where path.Match uses ^.
	glob := strings.NewReplacer("/", " ", "[!", "[^").Replace(term)
	_, err := path.Match(glob, "")
	return func(name string) bool {
		ok, _ := path.Match(glob, strings.ReplaceAll(name, "/", " "))
		return ok
	}, 1 + len(term)/8, err
}

// pick returns the targets at the positions from first to last, inclusive. An empty last means "to the end".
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
