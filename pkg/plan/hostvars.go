package plan

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

// HostVars gives the variables of one host of an inventory. A variable that the host lacks is nil.
type HostVars interface {
	Get(name string) (any, error)
	// Connection returns the variable that Ansible uses for the key host, user or port. That is ansible_ssh_KEY if it is set,
	// and otherwise ansible_KEY.
	Connection(key string) (name string, value any, err error)
}

// Target makes a target from a host's variables. If the host lacks a variable that a stage parameter needs, the stage's own
// value for the parameter applies. If the stage has no such value, Target fails.
func (q InventoryQuery) Target(host string, vars HostVars, stages []Stage) (api.Found, error) {
	v := hostReader{host: host, vars: vars}
	found := api.Found{Name: host, Labels: map[string]string{}, With: map[string]map[string]any{}}
	if found.Address = v.text(q.AddressVar); q.AddressVar == "" {
		found.Address = v.connection("host")
	}
	found.Parent = v.text(q.ParentVar)
	var err error
	if found.Login, err = login(host, vars, stages); err != nil {
		return found, err
	}
	for _, label := range q.LabelVars {
		if value := v.text(label); value != "" {
			found.Labels[label] = value
		}
	}
	for _, stage := range stages {
		if templates := q.WithVars[stage.Name]; templates != nil {
			found.With[stage.Name] = v.params(stage, templates)
		}
	}
	return found, v.err
}

// UsesHostLogin tells whether a stage takes its SSH user or port from the targets' inventory.
func UsesHostLogin(stages []Stage) bool {
	return leavesToInventory(stages, "user") || leavesToInventory(stages, "port")
}

// leavesToInventory tells whether an ssh.* stage connects to its targets without setting a parameter. Only then is the
// inventory's value read, so that a template in it refuses no plan that would not use it.
func leavesToInventory(stages []Stage, key string) bool {
	return slices.ContainsFunc(stages, func(s Stage) bool {
		return strings.HasPrefix(s.Action, "ssh.") && s.With[key] == nil && s.With["host"] == nil
	})
}

// login returns the user and the port with which Ansible would connect to a host, as far as they are needed.
func login(host string, vars HostVars, stages []Stage) (login api.Login, err error) {
	v := hostReader{host: host, vars: vars}
	if leavesToInventory(stages, "user") {
		login.User = v.connection("user")
	}
	if leavesToInventory(stages, "port") {
		if text := v.connection("port"); text != "" {
			port, err := strconv.ParseUint(text, 10, 16)
			if err != nil || port == 0 {
				return login, fmt.Errorf("ansible_port of %s must be a number from 1 to 65535, not %.40q", host, text)
			}
			login.Port = int(port)
		}
	}
	if v.err != nil {
		return login, fmt.Errorf("%w. Or set `user` and `port` in each ssh.* stage", v.err)
	}
	return login, nil
}

// hostReader looks up one host's variables, and remembers the first error.
type hostReader struct {
	host    string
	vars    HostVars
	missing string // the last variable that was looked up and that the host lacks
	err     error
}

func (v *hostReader) get(name string) any {
	switch name {
	case "":
		return nil
	case "inventory_hostname":
		return v.host
	}
	value, err := v.vars.Get(name)
	v.err = cmp.Or(v.err, err)
	if value == nil {
		v.missing = name
	}
	return value
}

func (v *hostReader) text(name string) string { return v.asText(name, v.get(name)) }

func (v *hostReader) connection(key string) string {
	name, value, err := v.vars.Connection(key)
	v.err = cmp.Or(v.err, err)
	return v.asText(name, value)
}

func (v *hostReader) asText(name string, value any) string {
	switch value := value.(type) {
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
func (v *hostReader) params(stage Stage, templates map[string]any) map[string]any {
	params := map[string]any{}
	for _, key := range sortedKeys(templates) {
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

var hostVariable = regexp.MustCompile(`\$(\$|\w+|\{\w+})`)

// fill replaces each $name and ${name} with the host's variable. If a placeholder is the whole string, the result keeps
// the variable's type, such as number or list.
func (v *hostReader) fill(template any) any {
	switch template := template.(type) {
	case string:
		if name := strings.Trim(template, "${}"); name != "" && hostVariable.FindString(template) == template {
			return v.get(name)
		}
		return hostVariable.ReplaceAllStringFunc(template, func(match string) string {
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
