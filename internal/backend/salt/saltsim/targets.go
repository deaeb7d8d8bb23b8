package saltsim

import (
	"path"
	"strings"
)

// matching returns the minions that match the command's target and have an accepted key.
func (s *Master) matching(low lowstate) (minions []*minion) {
	add := func(m *minion) {
		if m != nil && m.keyList == accepted {
			minions = append(minions, m)
		}
	}
	switch target := low.Target.(type) {
	case []any:
		for _, item := range target {
			id, _ := item.(string)
			add(s.minions[id])
		}
	case string:
		for _, m := range s.minions {
			if m.matches(target) {
				add(m)
			}
		}
	}
	return minions
}

// matches evaluates a compound target. It supports only id globs, "I@" followed by the path of a pillar map, "and" and
// "not".
func (m *minion) matches(target string) bool {
	for term := range strings.SplitSeq(target, " and ") {
		term, negated := strings.CutPrefix(term, "not ")
		matched, _ := path.Match(term, m.id)
		if key, byPillar := strings.CutPrefix(term, "I@"); byPillar {
			matched = m.lookUp(key) != ""
		}
		if matched == negated {
			return false
		}
	}
	return true
}

// lookUp returns the pillar value at a path such as salt:control, or "" if the path does not exist.
func (m *minion) lookUp(path string) any {
	var value any = m.pillar
	for key := range strings.SplitSeq(path, ":") {
		parent, _ := value.(object)
		value = parent[key]
		if value == nil {
			return ""
		}
	}
	return value
}
