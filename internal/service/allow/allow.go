// Package allow implements the allow lists: the settings with which an operator limits what plans may ask of a service.
package allow

import (
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

// The kinds of allow list. Each is also the key of its setting, such as allow.actions. The comments say what is checked.
const (
	Actions   = "actions"    // an action's name, or SourcePrefix followed by a source's name
	Secrets   = "secrets"    // the name of a file in the secrets directory
	Model     = "model"      // NODE:path:to:key, or NODE for all of a node
	Images    = "images"     // a URL
	Networks  = "networks"   // an IP address
	Users     = "users"      // the name of an SSH login
	Functions = "functions"  // a Salt function, such as pkg.upgrade
	ExtraVars = "extra_vars" // the name of an Ansible variable that a plan sets
	HostVars  = "host_vars"  // the name of an Ansible variable that a plan reads
)

const (
	// SourcePrefix comes before a source's name in the Actions list, which holds both actions and sources.
	SourcePrefix = "source."
	// WholeModel is the name to check for access to the whole model. It passes only if the Model list allows every value.
	WholeModel = "*"
)

// ErrRefused matches every refusal with errors.Is, including a refusal that another service sent over the bus.
var ErrRefused error = &api.Error{Code: api.CodeNotAllowed}

// Refusal returns an error that matches ErrRefused.
func Refusal(format string, args ...any) error {
	return api.Errorf(api.CodeNotAllowed, format, args...)
}

// rule tells whether one entry of a list allows a name.
type rule func(name string) bool

var kinds = map[string]struct {
	noun  string
	parse func(entry string) (rule, error)
}{
	Actions:   {"action", nameRule},
	Secrets:   {"secret", secretRule},
	Model:     {"model value", modelRule},
	Images:    {"image", imageRule},
	Networks:  {"address", networkRule},
	Users:     {"user", nameRule},
	Functions: {"Salt function", nameRule},
	ExtraVars: {"Ansible variable", nameRule},
	HostVars:  {"Ansible variable", nameRule},
}

// Policy holds a service's allow lists. A kind that has no list is not limited, so the zero Policy allows everything.
type Policy struct {
	lists   map[string][]rule
	entries map[string][]string // the text of each rule in lists
}

// FromLists builds a policy from the result of Policy.Lists.
func FromLists(lists map[string][]string) (*Policy, error) {
	p := &Policy{}
	for kind, entries := range lists {
		if err := p.Limit(kind, entries...); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Lists returns the entries of each kind that is limited.
func (p *Policy) Lists() map[string][]string { return p.entries }

// Limit adds entries to a kind's list, and creates the list if needed. Once a list exists, even an empty list, every
// name that it does not match is refused.
func (p *Policy) Limit(kind string, entries ...string) error {
	if p.lists == nil {
		p.lists, p.entries = map[string][]rule{}, map[string][]string{}
	}
	if kinds[kind].parse == nil {
		return fmt.Errorf("allow.%s is not a list that this program knows; rebuild the program with a newer muster", kind)
	}
	list := p.lists[kind]
	for _, entry := range entries {
		allows, err := kinds[kind].parse(entry)
		if err != nil {
			return err
		}
		list = append(list, allows)
	}
	p.lists[kind], p.entries[kind] = list, append(p.entries[kind], entries...)
	return nil
}

// Close gives a kind an empty list, which refuses everything. If the kind already has a list, Close changes nothing.
func (p *Policy) Close(kind string) { _ = p.Limit(kind) } // for a known kind, only an entry can cause an error

// Serve sets the defaults for a service that runs other people's plans. Such a service refuses every secret, Salt
// function and Ansible variable that is not listed. The reclass service also refuses every model value that is not listed.
// The other services read model values through the reclass service, so they need no such default.
func (p *Policy) Serve(service string) {
	p.Close(Secrets)
	p.Close(Functions)
	p.Close(ExtraVars)
	p.Close(HostVars)
	if service == api.ModelService {
		p.Close(Model)
	}
}

// Check returns nil if the policy allows a name. Otherwise it returns a refusal that names the setting to change. Check
// can be used as worker.Config.Allow.
func (p *Policy) Check(kind, name string) error {
	list, limited := p.lists[kind]
	if !limited {
		return nil
	}
	for _, allows := range list {
		if allows(name) {
			return nil
		}
	}
	if kind == Images {
		name = withoutSecrets(name)
	}
	return Refusal("the %s %.300q is not in allow.%s (MUSTER_ALLOW_%s)", kinds[kind].noun, name, kind, strings.ToUpper(kind))
}
