// Package modelplan generates the plan that brings up the site described by a reclass model. It also looks up the
// values that such a plan refers to with {model: ...}.
//
// It reads the parameters of three Salt formulas: maas:region (salt-formula-maas), salt:control (salt-formula-salt) and
// reclass:storage (salt-formula-reclass). A node's resolved parameters are its "pillar" in Salt.
package modelplan

import (
	"fmt"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
)

// Result is a generated plan.
type Result struct {
	Plan []byte // YAML
	// Warnings list the model's settings that the plan does not apply, and anything else that an operator should know
	// before running the plan.
	Warnings []string
}

// Options control the parts of a plan that the model does not determine.
type Options struct {
	// VMsBySalt makes the hypervisors create their VMs with the salt.control state, instead of with vm.present.
	VMsBySalt bool
	// Ungenerated makes the plan include the stage "generate", which writes the missing node files, even if no file is
	// missing. Use it to reproduce the plan of a run in which that stage has already written the files.
	Ungenerated bool
}

// Generate returns a valid plan for the model in dir. The plan holds references to passwords, never the passwords
// themselves. Every node must resolve, because any node might describe machines or VMs.
func Generate(dir string) (*Result, error) { return Options{}.Generate(dir) }

// Generate is like the package's Generate function, but uses these options.
func (o Options) Generate(dir string) (*Result, error) {
	model, err := Open(dir)
	if err != nil {
		return nil, err
	}
	return model.plan(o)
}

// Plan is like Generate, for a model that is already open.
func (m *Model) Plan() (*Result, error) { return m.plan(Options{}) }

func (m *Model) plan(options Options) (*Result, error) {
	nodes, unwritten, err := m.all()
	if err != nil {
		return nil, err
	}
	s := &site{Options: options, nodes: nodes, hosts: map[string]*host{}}
	s.readMachines()
	s.readHypervisors()
	if err := s.errs.err(); err != nil {
		return nil, err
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
		s.configNode = s.firstConfigNode()
	}
	s.addWarnings(unwritten)
	text, err := s.render(m.dir)
	if err != nil {
		return nil, err
	}
	if _, err := plan.Parse(services.Catalog(), "the generated plan", text); err != nil {
		return nil, fmt.Errorf("the plan generated from %s is not valid: %w", m.dir, err)
	}
	return &Result{Plan: text, Warnings: s.warnings.lines()}, nil
}

// addWarnings warns about anything in the site that would surprise someone who runs the plan. unwritten lists the
// declared nodes that have no file yet.
func (s *site) addWarnings(unwritten []string) {
	for _, name := range unwritten {
		s.warnings.add("these nodes are declared in reclass:storage:node but have no file, so Salt has no pillar for them "+
			"until the stage "+stageGenerate+" runs (keep "+s.configNode+" in any --limit)", name)
	}
	for _, h := range s.sortedHosts() {
		if s.node(h.name) == nil {
			s.warnings.add("these hosts have no node in the model, so Salt will have no pillar for them", h.name)
		}
	}
	for _, node := range s.nodes {
		if s.hosts[node.Name] == nil {
			s.warnings.add("these nodes are neither MAAS machines nor VMs, so the plan does not wait for them", node.Name)
		}
		master := s.key(node, "salt", "master")
		if policy := master.at("accept_policy").value; master.exists() && policy != "open_mode" && policy != "auto_accept" {
			s.warnings.add("the plan accepts no minion keys, and these Salt masters do not accept keys automatically "+
				"(accept the keys during the run, or set accept: true on the salt.registered stages)", node.Name)
		}
	}
	for _, h := range s.sortedHosts() {
		if node := s.node(h.name); node != nil {
			for _, class := range node.Skipped {
				s.warnings.add("these missing classes were skipped, as reclass-config.yml allows", class)
			}
		}
	}
}
