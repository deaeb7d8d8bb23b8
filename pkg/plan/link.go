package plan

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/internal/text/hostrange"
	"github.com/muster-fleet/muster/internal/text/suggest"
)

// linkStages resolves the names in each stage to indexes: its targets, and the stages that it follows. It then runs the
// checks that need the targets.
func (p *parser) linkStages() {
	p.finder = newFinder(&p.plan)
	work := 0
	for i, source := range p.stages {
		s := &p.plan.Stages[i]
		if s.Block == "" {
			p.linkFlow(i)
		} else {
			s.Targets = p.plan.Stages[p.plan.topLevel(i)].Targets
		}
		work += len(s.Targets)
		if work > maxWork {
			p.giveUp(source.node, "a plan may have at most %d targets, summed over its stages", maxWork)
		}
	}
	visited := map[int]bool{}
	for i := range p.stages {
		p.checkOrder([]int{i}, visited)
	}
	before := p.failures
	if p.checkPaths(); p.failures > before {
		return
	}
	for i, source := range p.stages {
		s := &p.plan.Stages[i]
		if s.Block != "" {
			block := &p.plan.Stages[p.plan.topLevel(i)]
			s.Ignored, s.NotNeeded, s.Unanswered = block.Ignored, block.NotNeeded, block.Unanswered
		}
		p.leaveOutNotNeeded(i)
		if !s.IsBlock() {
			p.checkParams(s, source)
			p.checkDistinct(s, source)
			p.checkTogether(s, source)
		}
	}
	p.defaultBarriers()
	p.warnAboutSerial()
	p.warnAboutApproval()
}

// linkFlow resolves and checks the flowKeys of a block or a plain stage.
func (p *parser) linkFlow(index int) {
	s, f := &p.plan.Stages[index], p.stages[index].fields
	s.After = p.after(index, f["after"])
	p.members(s, f["targets"])
	s.Ignored = p.ignored(s, f["ignore"])
	for j, n := range items(f["limits"]) {
		p.checkLimit(s, s.Limits[j], n)
		p.takeFromLabel(s, &s.Limits[j], n)
	}
	for j, n := range items(f["concurrency"]) {
		p.checkPer(s, s.Concurrency[j].Per, n)
	}
	for j, n := range items(f["max_unavailable"]) {
		p.checkPer(s, s.MaxUnavailable[j].Per, n)
		p.checkAllHave(s, s.MaxUnavailable[j].Per, n)
	}
}

// checkAllHave warns if only some targets have the label of a max_unavailable window. The others form a group of their own,
// so one of them can be down together with a target of its real group.
func (p *parser) checkAllHave(s *Stage, per string, n *yaml.Node) {
	ignored := map[int]bool{}
	mark(ignored, s.Ignored)
	var lacking []string
	for _, i := range s.Targets {
		if t := &p.plan.Targets[i]; per != "" && !ignored[i] && t.Group(per) == "" {
			lacking = append(lacking, t.Name)
		}
	}
	if len(lacking) > 0 {
		p.warn(n, "max_unavailable counts the targets that have no %.80s as one more group: %s", per, brief.Join(lacking, 5))
	}
}

func (p *parser) spend(n *yaml.Node, steps int) {
	if err := p.finder.spend(steps); err != nil {
		p.giveUp(n, "%v", err)
	}
}

func (p *parser) after(index int, n *yaml.Node) []int {
	if n == nil && index > 0 {
		return []int{p.plan.topLevel(index - 1)}
	}
	var after []int
	for _, name := range items(n) {
		if i, ok := p.stage(name); ok && p.plan.Stages[i].Block != "" {
			p.fail(name, "%s is inside a block; write after: %s", name.Value, p.plan.Stages[i].Block)
		} else if ok {
			after = append(after, i)
		}
	}
	return unique(after)
}

// checkOrder reports a cycle in `after`, by depth-first search. path holds the stages that the search has descended
// through.
func (p *parser) checkOrder(path []int, visited map[int]bool) {
	last := path[len(path)-1]
	if first := slices.Index(path, last); first < len(path)-1 {
		var names []string
		for _, i := range path[first:] {
			names = append(names, p.plan.Stages[i].Name)
		}
		source := p.stages[last]
		p.fail(cmp.Or(source.fields["after"], source.node), "stages wait for each other: %s", strings.Join(names, " after "))
	}
	if !visited[last] {
		visited[last] = true
		for _, earlier := range p.plan.Stages[last].After {
			p.checkOrder(append(path, earlier), visited)
		}
	}
}

func (p *parser) members(s *Stage, n *yaml.Node) {
	var members []int
	for _, name := range items(n) {
		group, ok := p.plan.Groups[p.text(name, "a stage's targets")]
		if !ok {
			p.fail(name, "no group is named %.80q under targets%s", name.Value, suggest.Nearest(name.Value, p.finder.groups))
		}
		p.spend(name, len(group)+len(p.plan.Unanswered))
		members = append(members, group...)
		if slices.ContainsFunc(p.plan.Unanswered, func(source Source) bool { return source.Group == name.Value }) {
			s.Unanswered = append(s.Unanswered, name.Value)
		}
	}
	s.Targets = slices.Clip(unique(members))
}

func unique(list []int) []int {
	seen := make(map[int]bool, len(list))
	return slices.DeleteFunc(list, func(i int) bool {
		repeated := seen[i]
		seen[i] = true
		return repeated
	})
}

// ignored returns the targets that a stage's `ignore` names. A name that matches nothing is an error, because a typing
// mistake would let the stage act on the host that it should skip. cmp[01:03] is a range of names here, as under
// `targets`. It never means positions in a group.
func (p *parser) ignored(s *Stage, n *yaml.Node) []int {
	ignored := map[int]bool{}
	for _, item := range items(n) {
		names, err := hostrange.Expand(p.text(item, "ignore"))
		if err != nil {
			if m := subscript.FindStringSubmatch(item.Value); m != nil && m[4] != "" && item.Value[0] != '~' {
				p.fail(item, "ignore: %v", err)
				continue
			}
			names = []string{item.Value} // a pattern
		}
		for _, name := range names {
			matches, found, err := p.finder.match(name)
			if err != nil {
				p.giveUp(item, "ignore: %v", err)
			}
			if !found && !hasWildcard(name) && len(p.plan.Unanswered) == 0 {
				p.fail(item, "ignore: %s", p.finder.notFoundMessage(name))
				break
			}
			mark(ignored, matches)
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Targets), func(i int) bool { return !ignored[i] })
}

// checkLimit refuses a limit that uses a label which none of the stage's targets has. Such a limit could never be breached.
func (p *parser) checkLimit(s *Stage, l Limit, n *yaml.Node) {
	p.spend(n, len(s.Targets)*len(l.Where))
	if !p.anyTarget(s, l.Covers) {
		p.fail(n, "where: no target of stage %s has these labels", s.Name)
	}
	if l.CountParents {
		p.checkPer(s, "parent", n)
	}
	p.checkPer(s, l.Per, n)
}

// takeFromLabel fills in a limit's max_fail_percentage: {label: NAME}. The targets that the limit counts must agree on it.
func (p *parser) takeFromLabel(s *Stage, l *Limit, n *yaml.Node) {
	if l.MaxFailLabel == "" {
		return
	}
	l.MaxFail = "100" // for a stage without targets
	var first *Target
	for _, i := range s.Targets {
		t := &p.plan.Targets[i]
		if !l.Covers(t) {
			continue
		}
		percent, ok := parsePercent(t.Labels[l.MaxFailLabel])
		switch {
		case !ok:
			p.fail(n, "max_fail_percentage: %s needs a label %.80s with a number from 0 to 100", t.Name, l.MaxFailLabel)
			return
		case first != nil && percent != l.MaxFail:
			p.fail(n, "max_fail_percentage: %s and %s differ in the label %.80s", first.Name, t.Name, l.MaxFailLabel)
			return
		}
		first, l.MaxFail = t, percent
	}
}

func (p *parser) checkPer(s *Stage, per string, n *yaml.Node) {
	if per != "" && !p.anyTarget(s, func(t *Target) bool { return t.Group(per) != "" }) {
		p.fail(n, "no target of stage %s has a %.80q to group by", s.Name, per)
	}
}

// anyTarget tells whether any target passes the test. It also returns true if the stage has no targets, or is still
// waiting for a source.
func (p *parser) anyTarget(s *Stage, test func(*Target) bool) bool {
	return len(s.Targets) == 0 || len(s.Unanswered) > 0 ||
		slices.ContainsFunc(s.Targets, func(i int) bool { return test(&p.plan.Targets[i]) })
}
