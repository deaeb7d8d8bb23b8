// Package allow holds the limits that a service's settings put on what plans may ask of it.
package allow

import (
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

// The kinds of thing that can be limited. Each is also the key of its setting, under allow.
const (
	Actions  = "actions"  // the name of an action, or SourcePrefix and that of a source
	Secrets  = "secrets"  // the name of a file in the secrets directory
	Model    = "model"    // NODE:path:to:key, or NODE for all of a node
	Images   = "images"   // a URL
	Networks = "networks" // an IP address
)

const (
	// SourcePrefix makes a source's name one of Actions.
	SourcePrefix = "source."
	// WholeModel is the one of Model that is allowed only if every value is.
	WholeModel = "*"
)

// ErrRefused matches every refusal, also one that has come over the bus.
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
	Actions:  {"action", actionRule},
	Secrets:  {"secret", secretRule},
	Model:    {"model value", modelRule},
	Images:   {"image", imageRule},
	Networks: {"address", networkRule},
}

// Policy is a list for each kind that is limited. The zero Policy allows everything.
type Policy struct {
	lists   map[string][]rule
	entries map[string][]string // from which the lists were made
}

// FromLists returns the policy whose Lists these are.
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

// Limit adds entries to a kind's list. From then on, what is not listed is refused, also if there are no entries.
func (p *Policy) Limit(kind string, entries ...string) error {
	if p.lists == nil {
		p.lists, p.entries = map[string][]rule{}, map[string][]string{}
	}
	if kinds[kind].parse == nil {
		return fmt.Errorf("allow.%s is not a list that this program knows; rebuild it with a newer muster", kind)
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

// Close has a kind refused unless it is listed. It leaves a list that exists as it is.
func (p *Policy) Close(kind string) { _ = p.Limit(kind) } // only an entry can be at fault

// Serve makes the policy that of a process which acts on other people's plans: it gives out no secret that is not listed
// and, if the service is the one that keeps the model, no value of that. The other services leave the model to it.
func (p *Policy) Serve(service string) {
	p.Close(Secrets)
	if service == api.ModelService {
		p.Close(Model)
	}
}

// Check returns nil, or a refusal that names the setting. It suits worker.Config.Allow.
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
