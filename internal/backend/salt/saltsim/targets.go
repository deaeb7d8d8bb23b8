package saltsim

import (
	"path"
	"strings"
)

// matching returns the minions of a target that have an accepted key.
func (s *Master) matching(low lowstate) (minions []*minion) {
	add := func(m *minion) {
		if m != nil && m.key == accepted {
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

// matches reads as much of a compound target as this: globs and I@ with the path of a map, joined by and and not.
func (m *minion) matches(target string) bool {
	for term := range strings.SplitSeq(target, " and ") {
		term, negated := strings.CutPrefix(term, "not ")
		holds, _ := path.Match(term, m.id)
		if key, byPillar := strings.CutPrefix(term, "I@"); byPillar {
			holds = m.lookUp(key) != ""
		}
		if holds == negated {
			return false
		}
	}
	return true
}

// lookUp returns a pillar value by a path such as salt:control, or an empty string.
func (m *minion) lookUp(path string) any {
	var value any = m.pillar
	for key := range strings.SplitSeq(path, ":") {
		parent, _ := value.(object)
		if value = parent[key]; value == nil {
			return ""
		}
	}
	return value
}
