package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// Find returns the targets that a plan's inventory source asks for.
func (inv *Inventory) Find(query plan.InventoryQuery) ([]api.Found, error) {
	names, err := inv.pick(query.Group)
	if err != nil {
		return nil, err
	}
	found := make([]api.Found, len(names))
	for i, name := range names {
		v := view{inv: inv, host: name}
		found[i] = api.Found{Name: name, Address: v.text(query.AddressVar), Parent: v.text(query.ParentVar)}
		found[i].Labels, found[i].With = map[string]string{}, map[string]map[string]any{}
		for _, label := range query.LabelVars {
			if value := v.text(label); value != "" {
				found[i].Labels[label] = value
			}
		}
		for stage, params := range query.WithVars {
			found[i].With[stage] = map[string]any{}
			for key, template := range params {
				if value, complete := v.fill(template); complete {
					found[i].With[stage][key] = value
				}
			}
		}
		if v.err != nil {
			return nil, v.err
		}
	}
	return found, nil
}

// pick returns the hosts of a group, or those that a pattern picks. A term that matches nothing is a slip.
func (inv *Inventory) pick(pattern string) ([]string, error) {
	groups := inv.Groups()
	if hosts, isGroup := groups[pattern]; isGroup {
		return hosts, nil
	}
	whole, index := plan.Plan{Groups: map[string][]int{}}, map[string]int{}
	for i, name := range groups[all] {
		whole.Targets, index[name] = append(whole.Targets, plan.Target{Name: name}), i
	}
	for group, hosts := range groups {
		whole.Groups[group] = []int{}
		for _, name := range hosts {
			whole.Groups[group] = append(whole.Groups[group], index[name])
		}
	}
	picked, unmatched, err := whole.Select(pattern)
	if len(unmatched) > 0 {
		return nil, fmt.Errorf("in the inventory, %s", unmatched[0])
	}
	if errors.Is(err, plan.ErrNobody) {
		return nil, nil
	}
	names := make([]string, len(picked))
	for i, target := range picked {
		names[i] = groups[all][target]
	}
	return names, err
}

// view reads one host's variables, and keeps the first error.
type view struct {
	inv  *Inventory
	host string
	err  error
}

func (v *view) get(name string) any {
	value, err := v.inv.Var(v.host, name)
	v.err = cmp.Or(v.err, err)
	return value
}

func (v *view) text(name string) string {
	switch value := v.get(name).(type) {
	case nil:
	case []any, map[string]any:
		v.err = cmp.Or(v.err, fmt.Errorf("%s of %s must be a single value, not a list or a map", name, v.host))
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	default:
		return fmt.Sprint(value)
	}
	return ""
}

var wholeVariable = regexp.MustCompile(`^\$(?:(\w+)|\{(\w+)})$`)

// fill puts the host's variables in the place of each $name and ${name}, and tells whether it has them all.
func (v *view) fill(template any) (_ any, complete bool) {
	complete = true
	inner := func(template any) any {
		value, ok := v.fill(template)
		complete = complete && ok
		return value
	}
	switch template := template.(type) {
	case string:
		if m := wholeVariable.FindStringSubmatch(template); m != nil {
			value := v.get(m[1] + m[2])
			return value, value != nil
		}
		text := os.Expand(template, func(name string) string {
			if name == "$" {
				return name
			}
			complete = complete && v.get(name) != nil
			return v.text(name)
		})
		return text, complete
	case []any:
		list := make([]any, len(template))
		for i := range list {
			list[i] = inner(template[i])
		}
		return list, complete
	case map[string]any:
		object := map[string]any{}
		for key := range template {
			object[key] = inner(template[key])
		}
		return object, complete
	}
	return template, true
}
