package settings

import (
	"strings"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/muster-fleet/muster/internal/service/allow"
)

var allowKinds = []string{
	allow.Actions, allow.Secrets, allow.Model, allow.Images, allow.Networks, allow.Users, allow.Functions,
	allow.ExtraVars, allow.HostVars,
}

func (s *Settings) allowSettings() (all []setting) {
	for _, kind := range allowKinds {
		all = append(all, setting{key: "allow." + kind, isList: true, set: func(value string) error {
			if strings.EqualFold(value, "none") {
				value = ""
			}
			entries := action.SplitList(value)
			if kind == allow.Actions && !s.partial {
				if err := allow.CheckActions(s.Catalog, entries); err != nil {
					return err
				}
			}
			return s.Allow.Limit(kind, entries...)
		}})
	}
	return all
}

// closeEmptyLists handles the allow lists that the user has set to an empty value. Such a list must allow nothing. Other
// empty settings count as unset, but an unset allow list would allow everything.
func (s *Settings) closeEmptyLists(file, variables source) {
	for _, kind := range allowKinds {
		if key := "allow." + kind; file(key).given || variables(key).given {
			s.Allow.Close(kind)
		}
	}
}
