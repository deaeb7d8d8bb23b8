// Package modelplan reads a site from its reclass model: the plan that brings it up, and the values that such a plan
// refers to.
package modelplan

import (
	"fmt"

	"github.com/muster-fleet/muster/services"

	"github.com/muster-fleet/muster/pkg/plan"
)

// Result is a generated plan.
type Result struct {
	Plan []byte // YAML
	// Warnings say what the model asks for that the plan does not do, and what else an operator should know first.
	Warnings []string
}

// Options are the choices that a model leaves open.
type Options struct {
	// VMsBySalt has the hypervisors make their VMs with the salt.control state, in place of vm.present.
	VMsBySalt bool
	// Ungenerated gives the plan as it was before its own first stage wrote the missing node files.
	Ungenerated bool
}

// Generate returns the plan that the model in dir implies. The plan is valid, and holds references in place of
// passwords. Every node must resolve, since any of them might describe machines or VMs.
func Generate(dir string) (*Result, error) { return Options{}.Generate(dir) }

// Generate is the function of that name, with these options.
func (o Options) Generate(dir string) (*Result, error) {
	model, err := Open(dir)
	if err != nil {
		return nil, err
	}
	return model.plan(o)
}

// Plan is Generate for a model that is open.
func (m *Model) Plan() (*Result, error) { return m.plan(Options{}) }

func (m *Model) plan(options Options) (*Result, error) {
	nodes, unwritten, err := m.all()
	if err != nil {
		return nil, err
	}
	s := &site{Options: options, nodes: nodes, hosts: map[string]*host{}}
	s.readMachines()
	s.readHypervisors()
	if s.faults.any() {
		return nil, s.faults.err()
	}
	if len(s.hosts) == 0 {
		return nil, fmt.Errorf("nothing to bring up: none of the %d nodes in %s has maas:region:machines, or salt:control "+
			"with enabled and virt_enabled", len(nodes), m.dir)
	}
	if s.VMsBySalt {
		for _, h := range s.hosts {
			delete(h.with, stageVMs)
		}
	}
	if len(unwritten) > 0 || s.Ungenerated {
		s.configNode = s.declarer()
	}
	s.review(unwritten)
	text, err := s.render(m.dir)
	if err != nil {
		return nil, err
	}
	if _, err := plan.Parse(services.Catalog(), "the generated plan", text); err != nil {
		return nil, fmt.Errorf("%s does not give a valid plan: %w", m.dir, err)
	}
	return &Result{Plan: text, Warnings: s.warnings.lines()}, nil
}

// review warns of what would surprise someone who runs the plan.
func (s *site) review(unwritten []string) {
	for _, name := range unwritten {
		s.warnings.add("declared in reclass:storage:node but without a node file; the stage "+stageGenerate+" writes them, "+
			"so keep "+s.configNode+" in any --limit, or Salt will have no pillar for", name)
	}
	for _, h := range s.sortedHosts() {
		if s.node(h.name) == nil {
			s.warnings.add("no node in the model, so Salt will have no pillar for", h.name)
		}
	}
	for _, node := range s.nodes {
		if s.hosts[node.Name] == nil {
			s.warnings.add("neither MAAS machines nor VMs, so not awaited", node.Name)
		}
		master := s.key(node, "salt", "master")
		if policy := master.at("accept_policy").value; master.exists() && policy != "open_mode" && policy != "auto_accept" {
			s.warnings.add("the plan accepts no minion keys; accept them during the run, or set accept: true on its "+
				"salt.registered stages, since they are not accepted automatically by", node.Name)
		}
	}
	for _, h := range s.sortedHosts() {
		if node := s.node(h.name); node != nil {
			for _, class := range node.Skipped {
				s.warnings.add("missing classes were skipped, as reclass-config.yml allows", class)
			}
		}
	}
}
