package settings

import (
	"strings"

	"github.com/muster-fleet/muster/internal/allow"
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

// closeEmptyLists makes a list that the file has, but with nothing in it, allow nothing. Any other setting that is empty
// counts as not set, which here would allow everything.
func (s *Settings) closeEmptyLists(f *file) {
	for _, kind := range allowKinds {
		if _, written := f.values["allow."+kind]; written {
			s.Allow.Close(kind)
		}
	}
}
