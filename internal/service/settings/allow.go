package settings

import (
	"strings"

	"github.com/muster-fleet/muster/internal/service/allow"
)

var allowKinds = []string{allow.Actions, allow.Secrets, allow.Model, allow.Images, allow.Networks}

func (s *Settings) allowSettings() (all []setting) {
	for _, kind := range allowKinds {
		all = append(all, setting{key: "allow." + kind, isList: true, set: func(value string) error {
			if strings.EqualFold(value, "none") {
				value = ""
			}
			return s.Allow.Limit(kind, strings.Fields(strings.ReplaceAll(value, ",", " "))...)
		}})
	}
	return all
}

// closeEmptyLists makes a list that is given, but with nothing in it, allow nothing. Counting it as not set would allow
// everything.
func (s *Settings) closeEmptyLists(file, variables source) {
	for _, kind := range allowKinds {
		if key := "allow." + kind; file(key).given || variables(key).given {
			s.Allow.Close(kind)
		}
	}
}
