// Package modelplan generates the plan that brings up the site described by a reclass model. It also looks up the
// values that such a plan refers to with {model: ...}.
//
// It reads the parameters of three Salt formulas: maas:region (salt-formula-maas), salt:control (salt-formula-salt) and
// reclass:storage (salt-formula-reclass). A node's resolved parameters are its "pillar" in Salt.
package modelplan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
)

// Result is a generated plan.
type Result struct {
	Plan []byte // YAML
	// Warnings list the model's settings that the plan does not apply, and anything else that an operator should know
	// before running the plan.
	Warnings []string
	// Incomplete is true if a node that does not resolve may describe machines or VMs, which the plan then lacks.
	Incomplete bool
}

// Options control the parts of a plan that the model does not determine.
type Options struct {
	// Site picks the nodes that have this _param:cluster_name or this domain. Several names, with commas between them, are
	// planned as one site. It may be empty if only one site has machines or hypervisors.
	Site string
	// VMs says who creates the VMs.
	VMs VMMaker
	// Ungenerated makes the plan include the stage "generate", which writes the missing node files, even if no file is
	// missing. Use it to reproduce the plan of a run in which that stage has already written the files.
	Ungenerated bool
}

// VMMaker says whether vm.present creates a model's VMs, or the salt.control state on their hypervisors.
type VMMaker string

// The values of VMMaker.
const (
	VMsAuto      VMMaker = "" // salt.control on the hypervisors that have an image which only Salt can fetch
	VMsByLibvirt VMMaker = "libvirt"
	VMsBySalt    VMMaker = "salt"
)

// ParseVMMaker reads a VMMaker as a user writes it. Its error is meant to follow the name of the flag or field.
func ParseVMMaker(text string) (VMMaker, error) {
	switch maker := VMMaker(strings.ToLower(text)); maker {
	case VMsAuto, "auto":
		return VMsAuto, nil
	case VMsByLibvirt, VMsBySalt:
		return maker, nil
	}
	return "", fmt.Errorf("takes auto, libvirt or salt, not %.40q", text)
}

// Generate returns a valid plan for the model in dir. The plan holds references to passwords, never the passwords
// themselves. A node that does not resolve is an error if it is known to describe hosts of the site, and otherwise a
// warning.
func Generate(dir string) (*Result, error) { return Options{}.Generate(dir) }

// Generate is like the package's Generate function, but uses these options.
func (o Options) Generate(dir string) (*Result, error) {
	model, err := Open(dir)
	if err != nil {
		return nil, err
	}
	return model.Plan(o)
}

// Plan is like Generate, for a model that is already open.
func (m *Model) Plan(options Options) (*Result, error) {
	s := &site{Options: options, others: map[string]*member{}, hosts: map[string]*host{}, listedVMs: map[string][]string{}}
	if err := s.pickSite(m.members()); err != nil {
		return nil, err
	}
	for _, node := range s.nodes {
		if err := m.declared().errs[node.Name]; err != nil {
			s.errs.add(err)
		}
	}
	s.readMachines()
	s.readHypervisors()
	s.requireNeededNodes()
	if err := s.errs.err(); err != nil {
		return nil, err
	}
	if len(s.hosts) == 0 {
		return nil, s.nothingToBringUp(m.dir)
	}
	if s.Ungenerated || slices.ContainsFunc(s.members, func(n *member) bool { return n.unwritten }) {
		s.declarers = distinct(s.members, anyNode, func(n *member) string { return n.declaredBy })
	}
	s.doubtful = s.warnOfUnresolved()
	s.addWarnings()
	s.warnOfOtherSites()
	text, err := s.render(m.dir)
	if err != nil {
		return nil, err
	}
	if _, err := plan.Parse(services.Catalog(), "the generated plan", text); err != nil {
		return nil, fmt.Errorf("the plan generated from %s is not valid: %w", m.dir, err)
	}
	return &Result{Plan: text, Warnings: s.warnings.lines(), Incomplete: s.doubtful != nil}, nil
}

// nothingToBringUp returns the error for a site with no hosts. It includes the errors of the nodes that might have some.
func (s *site) nothingToBringUp(dir string) error {
	var unresolved errorList
	for _, n := range s.members {
		if n.err != nil && n.mayHideHosts() {
			unresolved.all = append(unresolved.all, n.err)
		}
	}
	nodes := fmt.Sprintf("%d nodes in %s", len(s.nodes), dir)
	if s.Site != "" {
		nodes = fmt.Sprintf("%d nodes of %s", len(s.nodes), s.Site)
	}
	if unresolved.all != nil {
		nodes += " that resolve"
	}
	return errors.Join(fmt.Errorf("nothing to bring up: none of the %s has maas:region:machines, or salt:control "+
		"with enabled and virt_enabled", nodes), unresolved.err())
}

// addWarnings warns about anything in the site that would surprise someone who runs the plan.
func (s *site) addWarnings() {
	for _, n := range s.members {
		if n.unwritten {
			s.warnings.add("these nodes are declared in reclass:storage:node but have no file, so Salt has no pillar for them "+
				"until the stage "+stageGenerate+" runs (keep "+s.declarers[0]+" in any --limit)", n.name)
		}
	}
	for _, n := range s.otherMembers() {
		if slices.Contains(s.declarers, n.declaredBy) {
			s.warnings.add("the stage "+stageGenerate+" also writes or updates the generated node files of these other sites",
				n.siteOrDomain())
		}
	}
	for _, h := range s.sortedHosts() {
		if s.member(h.name) == nil && s.others[h.name] == nil {
			s.warnings.add("these hosts have no node in the model, so Salt will have no pillar for them", h.name)
		}
	}
	for _, node := range s.nodes {
		if s.hosts[node.Name] == nil && !s.isBuiltElsewhere(node.Name) {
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
