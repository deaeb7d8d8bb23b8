package saltsim

import (
	"path"
	"strings"
)

// matching returns the minions of a target that have an accepted key.
// A compound target is one term: a glob, or I@ and the path of a map in the pillar.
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
		key, byPillar := strings.CutPrefix(target, "I@")
		for id, m := range s.minions {
			if byName, _ := path.Match(target, id); byName || (byPillar && m.lookUp(key) != "") {
				add(m)
			}
		}
	}
	return minions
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
