package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// Find returns the targets that a plan's inventory source selects. If a host lacks a variable that a stage parameter
// needs, the stage's own value for the parameter applies. If the stage has no such value, Find fails.
func (inv *Inventory) Find(query plan.InventoryQuery, stages []plan.Stage) ([]api.Found, error) {
	names, err := inv.selectHosts(query.Group)
	if err != nil {
		return nil, err
	}
	found, seen := make([]api.Found, len(names)), map[string]bool{"ansible_host": true}
	needsUser, needsPort := leavesToInventory(stages, "user"), leavesToInventory(stages, "port")
	for i, name := range names {
		v := hostVars{inv: inv, host: name, seen: seen}
		addressVar := query.AddressVar
		if addressVar == "" {
			addressVar = inv.defaultAddressVar(name)
		}
		found[i] = api.Found{Name: name, Address: v.text(addressVar), Parent: v.text(query.ParentVar)}
		found[i].Labels, found[i].With = map[string]string{}, map[string]map[string]any{}
		if found[i].Login, err = inv.login(name, needsUser, needsPort); err != nil {
			return nil, err
		}
		for _, label := range query.LabelVars {
			if value := v.text(label); value != "" {
				found[i].Labels[label] = value
			}
		}
		for _, stage := range stages {
			if templates := query.WithVars[stage.Name]; templates != nil {
				found[i].With[stage.Name] = v.params(stage, templates)
			}
		}
		if v.err != nil {
			return nil, v.err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(seen)) {
		if !seen[name] {
			inv.Warnings = append(inv.Warnings, fmt.Sprintf("no host of %.80s has the variable %.80s", query.Group, name))
		}
	}
	return found, nil
}

// selectHosts returns the hosts of a group, or the hosts that match a pattern. A term of the pattern that matches
// nothing is an error, because it is probably a typo.
func (inv *Inventory) selectHosts(pattern string) ([]string, error) {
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
	if errors.Is(err, plan.ErrNoTargets) {
		return nil, nil
	}
	names := make([]string, len(picked))
	for i, target := range picked {
		names[i] = groups[all][target]
	}
	return names, err
}

// hostVars looks up one host's variables, and remembers the first error.
type hostVars struct {
	inv     *Inventory
	host    string
	seen    map[string]bool // for each variable looked up so far, whether any host has it
	missing string          // the last variable that was looked up and that the host lacks
	err     error
}

func (v *hostVars) get(name string) any {
	switch name {
	case "":
		return nil
	case "inventory_hostname":
		return v.host
	}
	value, err := v.inv.Var(v.host, name)
	v.err, v.seen[name] = cmp.Or(v.err, err), v.seen[name] || value != nil
	if value == nil {
		v.missing = name
	}
	return value
}

func (v *hostVars) text(name string) string {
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

// params fills in the templates of a stage's parameters with this host's variables. If a template needs a variable that
// the host lacks, params omits that parameter, so the stage's own value applies.
func (v *hostVars) params(stage plan.Stage, templates map[string]any) map[string]any {
	params := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(templates)) {
		v.missing = ""
		if value := v.fill(templates[key]); v.missing == "" {
			params[key] = value
		} else if _, hasDefault := stage.With[key]; !hasDefault {
			v.err = cmp.Or(v.err, fmt.Errorf("%s has no variable %.80s, and stage %s has no %s to fall back on; "+
				"if the $ is meant as text, write $$", v.host, v.missing, stage.Name, key))
		}
	}
	return params
}

var placeholder = regexp.MustCompile(`\$(\$|\w+|\{\w+})`)

// fill replaces each $name and ${name} with the host's variable. If a placeholder is the whole string, the result keeps
// the variable's type, such as number or list.
func (v *hostVars) fill(template any) any {
	switch template := template.(type) {
	case string:
		if name := strings.Trim(template, "${}"); name != "" && placeholder.FindString(template) == template {
			return v.get(name)
		}
		return placeholder.ReplaceAllStringFunc(template, func(match string) string {
			if match == "$$" {
				return "$"
			}
			return v.text(strings.Trim(match, "${}"))
		})
	case []any:
		list := make([]any, len(template))
		for i := range list {
			list[i] = v.fill(template[i])
		}
		return list
	case map[string]any:
		object := map[string]any{}
		for key := range template {
			object[key] = v.fill(template[key])
		}
		return object
	}
	return template
}
